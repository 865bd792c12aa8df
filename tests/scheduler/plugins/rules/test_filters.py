"""Each rule on four nodes: a1 and a2 in zone a, b1 in zone b, and x in none."""

import pytest

from dra.api.storage import OLD_ZONE, SELECTED_NODE
from dra.scheduler.framework import Code, kinds
from dra.scheduler.snapshot.requests import pod_requests
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.rules.bench import ALL, NODES, Bench, model
from tests.scheduler.plugins.rules.shapes import (
    DRIVER,
    HOST,
    PREFERRED,
    ZONE,
    apart,
    attachment,
    bound,
    capacity,
    claim,
    container,
    csi_driver,
    csi_node,
    listening,
    mounting,
    near,
    node,
    only_on,
    pod,
    port,
    spread,
    storage_class,
    term,
    volume,
)
from tests.scheduler.support import decision_of, profile_for
from tests.support.documents import document, loaded

WEB, DB = {"app": "web"}, {"app": "db"}
ELSEWHERE = {"namespace": "other"}
BLUE = document("Namespace", "other", {"labels": {"team": "blue"}})
TERMINATING = {"deletionTimestamp": "2020-01-01T00:00:00Z"}
LOCAL = storage_class("local")
EBS_DISK = {"awsElasticBlockStore": {"volumeID": "aws://a/vol-1"}}


def web(on, **fields):
    return pod(f"web-{on}", on, WEB, **fields)


def gce(read_only):
    return {"gcePersistentDisk": {"pdName": "disk", "readOnly": read_only}}


def on_a1(**spec):
    return pod("there", "a1", **spec)


# What is there, the spec of a pod labelled app=web, and the nodes that it may go to.
CASES = {
    "same port": ([on_a1(**listening(port(80)))], listening(port(80)), "a2 b1 x"),
    "other protocol": ([on_a1(**listening(port(80)))], listening(port(80, "UDP")), ALL),
    "other address": (
        [on_a1(**listening(port(80, address="::1")))],
        listening(port(80, address="127.0.0.1")),
        ALL,
    ),
    "all addresses": (
        [on_a1(**listening(port(80, address="::1")))],
        listening(port(80)),
        "a2 b1 x",
    ),
    "near": ([pod("db", "a1", DB)], near(term("db", ZONE)), "a1 a2"),
    "near nobody": ([], near(term("db", ZONE)), ""),
    "first of its group": ([], near(term("web", ZONE)), "a1 a2 b1"),
    "one pod must match every term": (
        [pod("db", "a1", DB), web("a1")],
        near(term("db"), term("web")),
        "",
    ),
    "apart": ([web("a1")], apart(term("web", ZONE)), "b1 x"),
    "own namespace only": ([web("a1", metadata=ELSEWHERE)], apart(term("web")), ALL),
    "namespace by label": (
        [BLUE, web("a1", metadata=ELSEWHERE), web("b1")],
        apart(term("web", namespaceSelector={"matchLabels": {"team": "blue"}})),
        "a2 b1 x",
    ),
    "barred by a placed pod": ([on_a1(**apart(term("web", ZONE)))], {}, "b1 x"),
    "on a node that is gone": ([web("gone")], near(term("web", ZONE)), "a1 a2 b1"),
    "skew": ([web("a1")], spread("web", ZONE), "b1"),
    "even": ([web("a1"), web("b1")], spread("web", ZONE), "a1 a2 b1"),
    "too few domains": ([web("a1"), web("b1")], spread("web", ZONE, minDomains=3), ""),
    "terminating peer": ([web("a1", metadata=TERMINATING)], spread("web"), ALL),
    "selector honoured": (
        [web("a1")],
        spread("web", ZONE) | {"nodeSelector": {ZONE: "a"}},
        "a1 a2",
    ),
    "selector ignored": (
        [web("a1")],
        spread("web", ZONE, nodeAffinityPolicy="Ignore") | {"nodeSelector": {ZONE: "a"}},
        "",
    ),
    "taint honoured": (
        [web("a1"), node("b1", {ZONE: "b"}, taints=[{"key": "k", "effect": "NoSchedule"}])],
        spread("web", ZONE, nodeTaintsPolicy="Honor"),
        "a1 a2",
    ),
    "bound volume": (bound("c", on=only_on(ZONE, "b")), mounting("c"), "b1"),
    "zone label": (bound("c", labels={OLD_ZONE: "b__c"}), mounting("c"), "b1 x"),
    "migrated volume needs the driver's label": (
        [
            *bound("c", on=only_on(ZONE, "a"), source=EBS_DISK),
            csi_node("a1", {}, "kubernetes.io/aws-ebs"),
        ],
        mounting("c"),
        "a2",
    ),
    "free volumes": (
        [
            LOCAL,
            claim("c", "local", 2),
            volume("small", "local", 1),
            volume("v", "local", 2, on=only_on(HOST, "x")),
        ],
        mounting("c"),
        "x",
    ),
    "two claims, one volume": (
        [LOCAL, claim("c", "local"), claim("d", "local"), volume("v", "local")],
        mounting("c", "d"),
        "",
    ),
    "one claim twice": (
        [LOCAL, claim("c", "local"), volume("v", "local")],
        mounting("c", "c"),
        ALL,
    ),
    "allowed topologies": (
        [storage_class("s", DRIVER, ["a"]), claim("c", "s")],
        mounting("c"),
        "a1 a2",
    ),
    "being provisioned": (
        [
            storage_class("s", DRIVER),
            claim("c", "s", metadata={"annotations": {SELECTED_NODE: "x"}}),
        ],
        mounting("c"),
        "x",
    ),
    "capacity": (
        [
            storage_class("s", DRIVER),
            csi_driver(DRIVER, storageCapacity=True),
            capacity("a", "s", {ZONE: "a"}, 9, maximumVolumeSize="4Mi"),
            capacity("b", "s", {ZONE: "b"}, 5),
            claim("c", "s", 5),
        ],
        mounting("c"),
        "b1",
    ),
    "one pod only": (
        [*bound("c", mode="ReadWriteOncePod"), on_a1(**mounting("c"))],
        mounting("c"),
        "",
    ),
    "disk being written": ([on_a1(**mounting(gce(False)))], mounting(gce(True)), "a2 b1 x"),
    "disk being read": ([on_a1(**mounting(gce(True)))], mounting(gce(True)), ALL),
    "attach limit": (
        [*bound("c"), *bound("d"), csi_node("a1", {DRIVER: 1}), on_a1(**mounting("d"))],
        mounting("c"),
        "a2 b1 x",
    ),
    "mounted already": (
        [*bound("c"), csi_node("a1", {DRIVER: 1}), on_a1(**mounting("c"))],
        mounting("c"),
        ALL,
    ),
    "still attached": (
        [*bound("c"), volume("d"), csi_node("a1", {DRIVER: 1}), attachment("d", "a1")],
        mounting("c"),
        "a2 b1 x",
    ),
    "migrated disk counts": (
        [
            *bound("c", source={"csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-2"}}),
            csi_node("a1", {"ebs.csi.aws.com": 1}),
            on_a1(**mounting(EBS_DISK)),
        ],
        mounting("c"),
        "a2 b1 x",
    ),
    "driver required": (
        [
            *bound("c"),
            csi_driver(DRIVER, preventPodSchedulingIfMissing=True),
            csi_node("x", {DRIVER: None}),
        ],
        mounting("c"),
        "x",
    ),
}


@pytest.mark.parametrize(("objects", "spec", "allowed"), CASES.values(), ids=CASES)
def test_allowed_nodes(objects, spec, allowed):
    assert Bench(*objects).allowed(pod(labels=WEB, **spec)) == allowed


@pytest.mark.parametrize(
    ("case", "code"),
    [
        *((case, Code.UNSCHEDULABLE) for case in ("same port", "apart", "barred by a placed pod")),
        *((case, Code.UNSCHEDULABLE) for case in ("skew", "one pod only", "attach limit")),
        *((case, Code.UNRESOLVABLE) for case in ("near nobody", "bound volume", "zone label")),
        *((case, Code.UNRESOLVABLE) for case in ("free volumes", "capacity", "driver required")),
    ],
)
def test_only_what_evicting_cures_is_resolvable(case, code):
    objects, spec, _ = CASES[case]
    bench = Bench(*objects)
    decision = bench.decide(pod(labels=WEB, **spec))
    a1 = bench.snapshot.index.bit("a1")
    assert [status.code for mask, status in decision.rejections if mask & a1] == [code]
    with bench.profile.trial(decision.state, decision.pod) as trial:
        for info in list(bench.snapshot.nodes["a1"].pods.values()):
            trial.remove(info.pod)
        assert bool(trial.rejections(a1)) == (code is Code.UNRESOLVABLE)


@pytest.mark.parametrize(
    ("objects", "source", "reason"),
    [
        ([], "c", "volume claim c does not exist"),
        ([claim("c")], "c", "is not bound yet"),
        ([claim("c", "fast")], "c", "StorageClass fast does not exist"),
        ([claim("c", metadata=TERMINATING)], "c", "is being deleted"),
        ([claim("c", volumeName="v")], "c", "has lost its volume"),
        (bound("c", nodeAffinity={"novel": 1}), "c", "spec.nodeAffinity.novel"),
        ([], {"ephemeral": {}}, "volume claim p-v0 has yet to be made"),
        ([LOCAL, claim("p-v0", "local")], {"ephemeral": {}}, "was not made for this pod"),
    ],
)
def test_a_claim_that_cannot_be_used_is_named(objects, source, reason):
    decision = Bench(*objects).decide(pod(**mounting(source)))
    assert decision.code is Code.UNRESOLVABLE
    assert reason in decision.message("default")


@pytest.mark.parametrize(
    ("held", "spec"),
    [
        (apart(term("web")), {}),
        (listening(port(80)), listening(port(80))),
        ({}, apart(term("db"))),
        ({}, spread("db") | {"labels": DB}),
    ],
)
def test_a_nominated_pod_counts_on_its_node(held, spec):
    nominee = pod("nominee", labels=DB, **held) | {"status": {"nominatedNodeName": "a1"}}
    assert Bench(nominee).allowed(pod(**{"labels": WEB} | spec)) == "a2 b1 x"


def test_a_plain_pod_runs_none_of_these_filters():
    bench = Bench(on_a1(**apart(term("db")), **listening(port(80))))
    skipped = bench.decide(pod(labels=WEB, **mounting({"emptyDir": {}}))).state.skipped_filters
    assert skipped >= {"NodePorts", "InterPodAffinity", "PodTopologySpread", "NodeVolumeLimits"}
    assert skipped >= {"VolumeBinding", "VolumeZone", "VolumeRestrictions"}


def test_reserving_gives_each_volume_once_and_the_smallest_first():
    sizes = {"a1": 3, "b1": 2}
    volumes = [volume(name, "local", size, on=only_on(HOST, name)) for name, size in sizes.items()]
    spare = volume("large", "local", 9, on=only_on(HOST, "b1"))
    bench = Bench(LOCAL, *volumes, spare, *(claim(name, "local") for name in "cdef"))
    assert bench.place(pod("first", nodeSelector={HOST: "b1"}, **mounting("c"))) == "b1"
    assert bench.snapshot.objects(kinds.VOLUME)["b1"].spec.claim_ref.name == "c"
    assert bench.allowed(pod("sharing", **mounting("c"))) == "b1"
    assert sorted(bench.place(pod(name, **mounting(name))) for name in "def") == ["", "a1", "b1"]


def test_pods_that_share_a_claim_follow_the_first():
    bench = Bench(storage_class("s", DRIVER), claim("c", "s"))
    first = bench.place(pod("first", **mounting("c")))
    assert bench.allowed(pod(**mounting("c"))) == first


@pytest.mark.parametrize(
    ("keys", "node_name"), [("matchLabelKeys", "a1"), ("mismatchLabelKeys", "b1")]
)
def test_label_keys_in_files_narrow_a_term(keys, node_name):
    placed = [pod(on, on, WEB | {"version": on}) for on in ("a1", "b1")]
    new = pod(labels={"version": "a1"}, **near(term("web", **{keys: ["version"]})))
    snapshot = Snapshot(loaded(*NODES, *placed, new).objects)
    pending = next(info.pod for info in snapshot.pods.values() if info.pod.name == "p")
    feasible = decision_of(profile_for(snapshot), pending, 0).state.feasible
    assert list(snapshot.index.names(feasible)) == [node_name]


def wish(kind, *weighted):
    terms = [{"weight": weight, "podAffinityTerm": each} for weight, each in weighted]
    return {"affinity": {kind: {PREFERRED: terms}}}


SOFT_TAINT = [{"key": "k", "effect": "PreferNoSchedule"}]
LIKES_B = [{"weight": 1, "preference": only_on(ZONE, "b")["nodeSelectorTerms"][0]}]


@pytest.mark.parametrize(
    ("objects", "spec", "best"),
    [
        (
            [web("b1"), pod("db", "x", DB)],
            wish("podAffinity", (1, term("web")), (2, term("db"))),
            "x",
        ),
        (
            [web("a1"), web("x")],
            wish("podAntiAffinity", (1, term("web", ZONE)), (1, term("web"))),
            "b1",
        ),
        ([pod("fan", "b1", **wish("podAffinity", (1, term("web"))))], {}, "b1"),
        ([pod("needy", "b1", **near(term("web")))], {}, "b1"),
        ([on_a1(**wish("podAntiAffinity", (1, term("web", ZONE))))], {}, "b1"),
        ([web("a1")], spread("web", ZONE, whenUnsatisfiable="ScheduleAnyway"), "b1"),
        (
            [web("a1"), web("a2"), web("b1")],
            spread("web", ZONE, whenUnsatisfiable="ScheduleAnyway"),
            "b1",
        ),
        ([node(name, taints=SOFT_TAINT) for name in ("a1", "a2", "b1")], {}, "x"),
        ([], {"affinity": {"nodeAffinity": {PREFERRED: LIKES_B}}}, "b1"),
    ],
)
def test_soft_rules_choose_the_node(objects, spec, best):
    bench = Bench(*objects)
    decision = bench.decide(pod(labels=WEB, **spec))
    assert (bench.names(decision.state.feasible), decision.node) == (ALL, best)


def cpu(amount, name="main", **fields):
    return container(name, {"cpu": amount}, **fields)


def resizing(has, reason=""):
    statuses = [{"name": "main", "resources": {"requests": {"cpu": has}}}]
    conditions = [{"type": "PodResizePending", "reason": reason}] if reason else []
    return {"containerStatuses": statuses, "conditions": conditions}


@pytest.mark.parametrize(
    ("spec", "status", "cores"),
    [
        ({"initContainers": [cpu(3, "i")]}, {}, 3),
        ({"initContainers": [cpu(1, "s", restartPolicy="Always"), cpu(3, "i")]}, {}, 4),
        ({"initContainers": [cpu(3, "i"), cpu(1, "s", restartPolicy="Always")]}, {}, 3),
        ({"overhead": {"cpu": 1}, "resources": {"requests": {"cpu": 5}}}, {}, 6),
        ({}, resizing(3), 3),
        ({}, resizing(1, "Deferred"), 2),
        ({}, resizing(1, "Infeasible"), 1),
    ],
)
def test_what_a_pod_with_a_two_core_container_takes(spec, status, cores):
    requests = pod_requests(model(pod(containers=[cpu(2)], **spec) | {"status": status}))
    assert requests == {"cpu": cores * 1000, "pods": 1}
