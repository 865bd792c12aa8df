"""Every remedy would help: apply it, plan again, and the blocker that it was given for is gone.

A remedy is applied from its data. Nothing here reads the words of a reason.
"""

import copy
import itertools
import random
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from dra.devices.explain.reasons import SHORTAGES, Check, Remedy
from dra.scheduler.framework import Code
from dra.scheduler.offline.explanation import explain
from dra.scheduler.offline.planner import Planner
from dra.scheduler.offline.simulation import snapshot_of
from tests.scheduler.gangs import racks
from tests.scheduler.plugins.preemption.scenes import Scene, reserved, uid
from tests.support.device_bench import NOW, Bench, claim, exact, gpus, holding, model, node_slice
from tests.support.random_devices import FEATURES_1_37, Generator, World

FEATURES = FEATURES_1_37 - {"binding", "config", "generations"}


@dataclass
class Cluster:
    """The pod `p` waits with `claims`. Each of `held` belongs to a pod that cannot be evicted."""

    world: World
    held: list
    claims: list

    def explained(self):
        scene = Scene(*self.world.classes, *self.world.slices, *self.world.rules, *self.claims)
        for name, labels in self.world.nodes.items():
            scene.node(name, labels=labels)
        for raw in self.held:
            scene.add(reserved(raw, ["holder"]))
        scene.pod("p", 0, claims=[name_of(raw) for raw in self.claims])
        return explained(scene)

    def refusal(self, node):
        """None if the pod fits on that node, were it the only one."""
        world = replace(self.world, nodes={node: self.world.nodes[node]})
        decision = replace(self, world=world).explained().outcome.decision
        return None if decision.node else decision.causes[0]

    def options(self):
        """Each `exactly` and each alternative, with its request's name and its own."""
        for raw in self.claims:
            for request in raw["spec"]["devices"]["requests"]:
                for option in request.get("firstAvailable") or [request["exactly"]]:
                    own = "/".join(filter(None, [request["name"], option.get("name")]))
                    yield request["name"], own, option

    def only(self, names):
        """A copy whose claims have just these requests or alternatives."""
        cluster = replace(self, claims=copy.deepcopy(self.claims))
        kept = {n for *both, _ in cluster.options() if set(both) & set(names) for n in both}
        for devices in (raw["spec"]["devices"] for raw in cluster.claims):
            devices["requests"] = [r for r in devices["requests"] if r["name"] in kept]
            for own in (r for r in devices["requests"] if "firstAvailable" in r):
                listed = own["firstAvailable"]
                listed[:] = [o for o in listed if f"{own['name']}/{o['name']}" in kept]
            devices["constraints"] = [
                each | {"requests": scope}
                for each in devices["constraints"]
                if (scope := [n for n in each.get("requests", ()) if n in kept])
                or not each.get("requests")
            ]
        cluster.claims = [raw for raw in cluster.claims if raw["spec"]["devices"]["requests"]]
        return cluster

    def without(self, holders):
        names = {holder.name for holder in holders}
        return replace(self, held=[raw for raw in self.held if name_of(raw) not in names])

    def drop_constraints(self, test=lambda kind, attribute: True):
        for devices in (raw["spec"]["devices"] for raw in self.claims):
            devices["constraints"] = [
                each
                for each in devices["constraints"]
                if not any(test(*item) for item in each.items() if item[0] != "requests")
            ]


def name_of(raw):
    return raw["metadata"]["name"]


def explained(scene):
    snapshot = snapshot_of([model(raw) for raw in scene.objects])
    return explain(Planner(snapshot), snapshot.pods[uid("p")].pod, NOW, live=False)


def random_cluster(seed):
    generator = Generator(seed, FEATURES, most_devices=6)
    bench, held = Bench(generator.world()), []
    for _ in range(generator.random.randint(0, 8)):
        if bench.place(generator.claim()):
            held += bench.placed
    claims = generator.pod_claims()
    for number, devices in enumerate(raw["spec"]["devices"] for raw in claims):
        for request in devices["requests"]:  # So that a request's name tells its claim.
            request["name"] = f"c{number}{request['name']}"
        for each in devices["constraints"]:
            each["requests"] = [f"c{number}{name}" for name in each["requests"]]
    return Cluster(bench.world, held, claims)


def changed(cluster, reason, remedy):
    """The ways in which a user could follow it. One of them must do."""
    cluster = cluster.only(reason.requests)
    options = [option for *_, option in cluster.options()]
    match remedy:
        case Remedy.RELEASE:
            assert reason.holders
            yield cluster.without(reason.holders)
        case Remedy.ADD_NODE:
            yield replace(cluster, held=[])
        case Remedy.FEWER:
            for option in options:
                option |= {"allocationMode": "ExactCount", "count": 1}
            for size in range(len(reason.requests), 0, -1):
                yield from map(cluster.only, itertools.combinations(reason.requests, size))
        case Remedy.SMALLER_SHARE:
            for option in options:
                option["capacity"] = {"requests": {reason.detail: "1m"}}
            yield cluster
        case Remedy.DROP_CONSTRAINT if reason.test is Check.TOGETHER:
            cluster.drop_constraints()
            yield cluster
        case Remedy.DROP_CONSTRAINT:
            named = f"{reason.test}Attribute", reason.detail
            cluster.drop_constraints(lambda kind, name: (kind, name.rpartition("/")[2]) == named)
            yield cluster


def check_shortage(cluster, reason):
    """Afterwards, the requests that it names are met."""
    assert reason.remedies
    if not reason.resolvable:
        cluster = replace(cluster, held=[])
        assert cluster.only(reason.requests).refusal(reason.node), "they need no larger node"
    for remedy in set(reason.remedies) - {Remedy.ADD_LARGER_NODE, Remedy.WIDEN}:
        ways = changed(cluster, reason, remedy)
        assert any(way.refusal(reason.node) is None for way in ways), remedy


def check_lasting(cluster, reason):
    """Afterwards, the node is no longer refused for this."""
    cluster = copy.deepcopy(cluster).only(reason.requests)
    options = [option for *_, option in cluster.options()]
    match reason.test:
        case Check.TAINT:
            for option in options:
                option["tolerations"] = [
                    *option.get("tolerations", ()),
                    {"key": reason.detail, "operator": "Exists"},
                ]
        case Check.ATTRIBUTE:
            cluster.drop_constraints(lambda _, name: name == reason.detail)
        case Check.SELECTORS:
            for option in options:
                option |= {"deviceClassName": "any", "selectors": [], "capacity": {}}
                option |= {} if reason.free else {"allocationMode": "ExactCount", "count": 1}
        case Check.POOL:
            for spec in (raw["spec"] for raw in cluster.world.slices):
                same = [s for s in cluster.world.slices if pool_of(s["spec"]) == pool_of(spec)]
                spec["pool"] = spec["pool"] | {"resourceSliceCount": len(same)}
                for number, device in enumerate(spec.get("devices", ())):
                    spec["devices"][number] = device | {"name": f"d{id(spec)}-{number}"}
            cluster.held = []
    after = cluster.refusal(reason.node)
    assert after is None or (after.test, after.detail) != (reason.test, reason.detail)


def pool_of(spec):
    return spec["driver"], spec["pool"]["name"]


def check_advice(seed, seen):
    cluster = random_cluster(seed)
    for node in cluster.world.nodes:
        reason = cluster.refusal(node)
        if reason is None or reason.undecided:
            continue
        seen.update([reason.test, *reason.remedies])
        try:
            if reason.remedies:
                check_shortage(cluster, reason)
            if reason.test not in SHORTAGES and (
                Remedy.WIDEN in reason.remedies or not reason.remedies
            ):
                check_lasting(cluster, reason)
            # To keep releasing whom the reasons name ends with a fit.
            rest, last = cluster, reason
            while last and last.resolvable:
                assert last.holders, last
                rest = rest.without(last.holders)
                last = rest.refusal(node)
            seen["released in vain"] += bool(reason.resolvable and last)
        except AssertionError as error:
            error.add_note(f"seed {seed}: {reason.describe(None)}. {reason.remedy}")
            raise


def test_each_remedy_for_devices_ends_its_blocker():
    seen = Counter()
    for seed in (*range(20), 70, 602):
        check_advice(seed, seen)
    assert seen[Remedy.RELEASE] > 2


@pytest.mark.slow
def test_every_kind_of_remedy_for_devices_ends_its_blocker():
    seen = Counter()
    for seed in range(100, 350):
        check_advice(seed, seen)
    lasting = {Check.SELECTORS, Check.TAINT, Check.ATTRIBUTE, Check.POOL}
    assert seen.keys() >= {*Remedy, *SHORTAGES, *lasting}
    # Twice the search runs out of budget before it shows that the empty node would not do.
    assert seen["released in vain"] <= 2


def crowded_nodes(seed):
    """Three nodes of 8 GPUs, each held one by a claim of its own, and requests for them."""
    rand = random.Random(seed)
    names = "abc"
    held = [
        holding(f"{node}{number}", node, f"gpu-{number}")
        for node in names
        for number in rand.sample(range(8), rand.randint(2, 8))
    ]
    where = rand.choice([[None], [None], [None, "numa == 0"], ["numa == 0", "numa == 1"]])
    requests = {f"r{n}": exact(rand.randint(1, 3), rand.choice(where)) for n in range(3)}
    requests = dict(list(requests.items())[: rand.randint(1, 3)])
    bench = Bench.of(*(node_slice(node, gpus(8)) for node in names), held=held)
    return bench, held, claim(match=rand.choice([None, "numa"]), **requests)


def fewest_releases(bench, held, wanted, node):
    """By trying every set of the node's held devices. None if not even all would do."""
    own = [raw for raw in held if name_of(raw).startswith(node)]
    for size in range(len(own) + 1):
        for kept in itertools.combinations(own, len(own) - size):
            if Bench.of(node_slice(node, gpus(8)), held=kept).fits(wanted):
                return size
        if not size and not Bench.of(node_slice(node, gpus(8))).fits(wanted):
            return None
    raise AssertionError


@pytest.mark.slow
def test_the_nearest_miss_is_the_node_that_needs_the_fewest_releases():
    checked = 0
    for seed in range(100):
        bench, held, wanted = crowded_nodes(seed)
        if bench.fits(wanted) or not (reason := bench.explain(wanted)).resolvable:
            continue
        fewest = {node: fewest_releases(bench, held, wanted, node) for node in "abc"}
        assert fewest[reason.node] == min(fewest.values()), (seed, reason.describe(None))
        if len(reason.requests) == len(wanted["spec"]["devices"]["requests"]):
            assert reason.needed - reason.free == fewest[reason.node], (seed, reason.describe(None))
        checked += 1
    assert checked > 20


PORT = {"ports": [{"containerPort": 80, "hostPort": 80}]}
TERM = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "a"}}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def crowded_node(seed):
    """A node with another pod on it, and a pod that any of the rules may keep off."""
    rand, scene = random.Random(seed), Scene()

    def maybe(**fields):
        return {key: value for key, value in fields.items() if rand.random() < 0.4}

    scene.node("n", cpu=4)
    node = scene.objects[-1]
    node["spec"] = maybe(unschedulable=True, taints=[{"key": "k", "effect": "NoSchedule"}])
    other = scene.pod("other", 0, "n", cpu=rand.randint(0, 4), metadata={"labels": {"app": "a"}})
    affinity = maybe(podAntiAffinity={REQUIRED: [TERM]})
    own = scene.pod(
        "p", 0, cpu=rand.randint(1, 5), affinity=affinity, **maybe(nodeSelector={"a": "b"})
    )
    for each in (other, own):
        each["spec"]["containers"][0] |= maybe(**PORT)
    return scene, node, other, own


def rule_remedies(status, node, other, own):
    """As edits: a part of an object, and its new fields."""
    less = own["spec"]["containers"][0], {"resources": {}}
    stop = other["status"], {"phase": "Succeeded"}
    larger = node["status"]["allocatable"], {"cpu": "64"}
    return {
        "NodeUnschedulable": [(node["spec"], {"unschedulable": False})],
        "TaintToleration": [
            (own["spec"], {"tolerations": [{"key": "k", "operator": "Exists"}]}),
            (node["spec"], {"taints": []}),
        ],
        "NodeAffinity": [(node["metadata"]["labels"], {"a": "b"})],
        "NodePorts": [(own["spec"]["containers"][0], {"ports": []}), stop],
        "InterPodAffinity": [(own["spec"], {"affinity": {}})],
        "NodeResourcesFit": [less, stop if status.code is Code.UNSCHEDULABLE else larger],
    }[status.plugin]


def refusal_of(scene):
    rejections = explained(scene).outcome.decision.rejections
    return next((status for nodes, status in rejections if nodes), None)


@pytest.mark.parametrize("seed", range(15))
def test_each_remedy_for_a_rule_ends_its_blocker(seed):
    scene, *objects = crowded_node(seed)
    while status := refusal_of(scene):
        for number in range(len(rule_remedies(status, *objects))):
            changed, *own = copy.deepcopy((scene, *objects))
            part, fields = rule_remedies(status, *own)[number]
            part |= fields
            assert refusal_of(changed) != status
        scene, objects = changed, own


@pytest.mark.parametrize("seed", range(15))
def test_a_gang_starts_with_the_room_or_at_the_size_that_is_advised(seed):
    rand = random.Random(seed)
    free = {rack: [rand.randint(1, 8) for _ in range(rand.randint(1, 3))] for rack in ("r1", "r2")}
    each, within = rand.choice([2, 4, 8]), rand.choice(["", "rack"])
    size = sum(count // each for counts in free.values() for count in counts) + rand.randint(2, 4)

    def plan(size, more=0):
        rack = shortage.domain or "r1" if more else "r1"
        nodes = racks.racks(**free | {rack: free[rack] + [each] * more})
        return racks.planned(nodes, racks.members("g", size, each, within))

    shortage = plan(size)["g-0"].decision.failure.cause
    lacking = shortage.needed - shortage.found
    assert len(racks.nodes_of(plan(size, lacking))) == size
    assert not racks.nodes_of(plan(size, lacking - 1))
    assert len(racks.nodes_of(plan(shortage.found))) == shortage.found


def test_nodes_that_lack_devices_alike_are_one_blocker_with_one_remedy():
    scene = Scene()
    for node, held in {"a": range(1, 8), "b": [1, 2, 3, 5, 6, 7]}.items():
        scene.node(node, gpus(8))
        scene.holder(f"on-{node}", 0, node, *held)
    scene.wanting("p", 0, 2, "numa")
    found = explained(scene)
    assert [each.nodes for each in found.blockers] == [("a", "b")]
    assert found.remedies == [found.outcome.decision.causes[0].remedy]


@pytest.mark.parametrize(("held", "begins"), [([], "Tolerate the taint"), ([1], "On a node with")])
def test_tolerating_a_taint_is_advised_alone_only_where_that_is_enough(held, begins):
    scene, devices = Scene(), gpus(2)
    devices[0]["taints"] = [{"key": "xid", "effect": "NoSchedule"}]
    scene.node("a", devices)
    for number in held:
        scene.holder("on-a", 0, "a", number)
    scene.wanting("p", 0, 2)
    [remedy] = explained(scene).remedies
    assert remedy.startswith(begins)


def test_nodes_without_such_devices_add_no_advice_while_others_are_only_busy():
    scene = Scene()
    scene.node("a", gpus(2))
    scene.node("cpu-only")
    scene.holder("on-a", 0, "a", 0)
    scene.wanting("p", 0, 2)
    found = explained(scene)
    assert len(found.blockers) == 2
    assert found.remedies == [found.chief.remedy]
