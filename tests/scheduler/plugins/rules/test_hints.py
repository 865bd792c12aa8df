"""Which changes wake a pod that a rule has refused, and which leave it alone."""

import pytest

from tests.scheduler.plugins.rules import shapes
from tests.scheduler.plugins.rules.bench import Bench, gone
from tests.scheduler.plugins.rules.shapes import (
    DRIVER,
    HOST,
    ZONE,
    mounting,
    node,
    pod,
    term,
    volume,
)
from tests.support.documents import document

WEB, DB = {"app": "web"}, {"app": "db"}
NEW_NODE = node("new", {ZONE: "b"})
REPAINTED = node("n", {ZONE: "a", "colour": "red"})
STRANGER = pod("stranger", "n", DB)


def there(labels=WEB, **spec):
    return pod("there", "n", labels, **spec)


def namespace(name, **labels):
    return document("Namespace", name, {"labels": labels})


LISTENER = there(**shapes.listening(shapes.port(80)))
HERMIT = there(**shapes.apart(term("web")))
MOUNTER = there(**mounting("d"))
PEER = there(metadata={"namespace": "other"})
METERED = shapes.csi_driver(DRIVER, storageCapacity=True)
FULL = [*shapes.bound("c"), *shapes.bound("d"), shapes.csi_node("n", {DRIVER: 1})]

# On one node n in zone a: what is there, the spec of a pod labelled app=web, the changes that wake
# it, and those that do not.
CASES = {
    "ports": (
        [LISTENER],
        shapes.listening(shapes.port(80)),
        [gone(LISTENER), NEW_NODE],
        [REPAINTED],
    ),
    "affinity": (
        [],
        shapes.near(term("cache", ZONE)),
        [there({"app": "cache"}), NEW_NODE],
        [there(), REPAINTED, namespace("other", team="red")],
    ),
    "anti-affinity": (
        [there()],
        shapes.apart(term("web", ZONE)),
        [gone(there()), there(DB), NEW_NODE, node("n", {ZONE: "b"})],
        [pod("second", "n", WEB), there(WEB | {"more": "labels"}), REPAINTED],
    ),
    "namespace selector": (
        [PEER, namespace("other", team="red")],
        shapes.apart(term("web", namespaceSelector={"matchLabels": {"team": "red"}})),
        [namespace("other", team="blue")],
        [namespace("other", team="red")],
    ),
    "another's anti-affinity": ([HERMIT], {}, [gone(HERMIT), NEW_NODE], [REPAINTED]),
    "spread": (
        [there()],
        shapes.spread("web", ZONE, minDomains=2),
        [gone(there()), there(metadata={"deletionTimestamp": "2020-01-01T00:00:00Z"}), NEW_NODE],
        [node("unzoned"), REPAINTED, PEER],
    ),
    "missing claim": ([], mounting("c"), [shapes.claim("c")], [shapes.claim("d"), volume("v")]),
    "no volume": (
        [shapes.storage_class("s"), shapes.claim("c", "s", 2)],
        mounting("c"),
        [volume("v", "s", 2), NEW_NODE],
        [volume("v", "s", 1), volume("v", "t", 2), shapes.storage_class("t")],
    ),
    "no class": ([shapes.claim("c", "s")], mounting("c"), [shapes.storage_class("s")], []),
    "no capacity": (
        [shapes.storage_class("s", DRIVER), METERED, shapes.claim("c", "s", 2)],
        mounting("c"),
        [shapes.capacity("k", "s", {}, 2), shapes.csi_driver(DRIVER), gone(METERED)],
        [shapes.capacity("k", "s", {}, 1), shapes.capacity("k", "t", {}, 2), METERED],
    ),
    "zone": (
        shapes.bound("c", labels={ZONE: "b"}),
        mounting("c"),
        [NEW_NODE, node("n", {ZONE: "b"}), shapes.bound("c")[0]],
        [node("new", {ZONE: "c"}), REPAINTED, volume("v")],
    ),
    "one pod only": (
        [*shapes.bound("d", mode="ReadWriteOncePod"), MOUNTER],
        mounting("d"),
        [gone(MOUNTER)],
        [NEW_NODE],
    ),
    "attach limit": (
        [*FULL, MOUNTER],
        mounting("c"),
        [gone(MOUNTER), shapes.csi_node("n", {DRIVER: 2}), NEW_NODE],
        [shapes.csi_node("n", {DRIVER: 1, "other": 5}), volume("v"), shapes.claim("e")],
    ),
    "attachment": (
        [*FULL, shapes.attachment("d", "n")],
        mounting("c"),
        [gone(shapes.attachment("d", "n"))],
        [shapes.attachment("c", "n")],
    ),
    "resources": (
        [there(containers=[shapes.container(requests={"cpu": 3})])],
        {"containers": [shapes.container(requests={"cpu": 2})]},
        [gone(there()), there(containers=[shapes.container(requests={"cpu": 2})]), NEW_NODE],
        [node("small", allocatable={"cpu": 1}), REPAINTED],
    ),
    "selector": ([], {"nodeSelector": {HOST: "new"}}, [NEW_NODE], [node("other"), REPAINTED]),
}


@pytest.mark.parametrize(("objects", "spec", "helpful", "useless"), CASES.values(), ids=CASES)
def test_only_a_change_that_can_help_wakes_the_pod(objects, spec, helpful, useless):
    for change in [*helpful, *useless, gone(STRANGER), pod("bystander", "n")]:
        bench = Bench(STRANGER, *objects, nodes=[node("n", {ZONE: "a"})])
        decision = bench.decide(pod(labels=WEB, **spec))
        assert not decision.node
        bench.park(decision)
        bench.apply(change)
        assert bench.parked(decision.pod) == (change not in helpful), change
