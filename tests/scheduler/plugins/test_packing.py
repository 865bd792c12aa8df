"""The `pack` strategy keeps room for the kinds of pod that the cluster is known to have."""

import random
from collections import Counter

import pytest

from dra import DevicePolicy
from dra.api import kinds
from dra.api.convert import decode_object
from dra.scheduler.offline import simulation
from dra.scheduler.offline.planner import Planner
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.support import decision_of, model, profile_for
from tests.support.device_bench import device, exact, node_slice, shared
from tests.support.hard_claims import partitioned_gpus
from tests.support.random_devices import GPU, NIC

EXTENDED = "example.com/gpu"


class Cluster:
    """Pods are known from the moment that they are added, and placed only when asked."""

    def __init__(self, **options):
        classes = {"gpu": (GPU, {"extendedResourceName": EXTENDED}), "nic": (NIC, {})}
        self.snapshot = Snapshot(
            model("DeviceClass", name, spec={"selectors": [selector(driver)], **more})
            for name, (driver, more) in classes.items()
        )
        self.planner = Planner(self.snapshot, **options)
        self.added = 0

    def node(self, name, *slices, cpu=64, labels=None):
        size = {"cpu": cpu, "memory": "512Gi", "pods": 110}
        self.snapshot.put(model("Node", name, {"labels": labels}, status={"allocatable": size}))
        for each in slices:
            self.snapshot.put(decode_object(each))

    def gpu_node(self, name, count, attributes=None, **rest):
        devices = [device(f"gpu-{n}", **(attributes or {})) for n in range(count)]
        self.node(name, node_slice(name, devices), **rest)

    def add(self, *requests, cpu=0, resources=None, **spec):
        self.added += 1
        name, metadata = f"p{self.added}", {"namespace": "ns"}
        if requests:
            named = [
                {"name": f"r{n}", "exactly" if isinstance(each, dict) else "firstAvailable": each}
                for n, each in enumerate(requests)
            ]
            self.snapshot.put(
                model("ResourceClaim", name, metadata, spec={"devices": {"requests": named}})
            )
            spec["resourceClaims"] = [{"name": "c", "resourceClaimName": name}]
        asked = {"requests": {"cpu": cpu, **(resources or {})}}
        spec |= {
            "schedulerName": "dra-scheduler",
            "containers": [{"name": "c", "resources": asked}],
        }
        self.snapshot.put(pod := model("Pod", name, metadata, spec=spec))
        return pod

    def run(self, pod):
        """Its node, and its devices."""
        [outcome] = self.planner.plan(0, [pod])
        return outcome.node, [each.device for own in outcome.claims.values() for each in own]

    def place(self, *requests, **rest):
        return self.run(self.add(*requests, **rest))[0]


def selector(driver):
    return {"cel": {"expression": f'device.driver == "{driver}"'}}


def share(amount):
    return exact(capacity={"requests": {"memory": str(amount)}})


def shared_gpus(node, count):
    return node_slice(node, [shared(f"gpu-{n}", memory="10") for n in range(count)])


def two_models(**options):
    """Without any history, a pod that takes either goes to `a`."""
    cluster = Cluster(**options)
    for name in "ab":
        cluster.gpu_node(name, 1, {"model": name}, labels={"name": name})
    return cluster


def wanting(model_name):
    return exact(1, f'model == "{model_name}"')


@pytest.mark.parametrize("cpus", [[0], [8], [1, 2, 4, 12], [1, 3, 5, 7, 11]])
def test_40_one_gpu_pods_leave_15_of_20_nodes_whole(cpus):
    cluster = Cluster()
    for number in range(20):
        cluster.gpu_node(f"n{number}", 8)
    assert len({cluster.place(exact(), cpu=cpus[n % len(cpus)]) for n in range(40)}) == 5


def test_pods_that_are_all_alike_fill_one_node_after_the_other_however_many_are_known():
    cluster = Cluster()
    for number in range(4):
        cluster.gpu_node(f"n{number}", 8)
    pods = [cluster.add(exact(), cpu=10) for _ in range(300)]
    assert Counter(cluster.run(pod)[0] for pod in pods[:12]) == {"n0": 6, "n1": 6}


@pytest.mark.parametrize("nodes", [1, 2, 8])
@pytest.mark.parametrize(("known", "placed"), [(0, 12), (1, 16), (8, 16)])
def test_3g_partitions_leave_room_for_4g_ones_once_such_a_pod_is_known(nodes, known, placed):
    cluster = Cluster()
    for number in range(nodes):
        cluster.node(f"n{number}", partitioned_gpus(f"n{number}", 8 // nodes))
    large = [cluster.add(exact(1, "compute == 4")) for _ in range(known)]
    found = [cluster.place(exact(1, "compute == 3")) for _ in range(8)]
    large += [cluster.add(exact(1, "compute == 4")) for _ in range(8 - known)]
    found += [cluster.run(pod)[0] for pod in large]
    assert sum(map(bool, found)) == placed


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_share_leaves_remainders_that_known_pods_can_use(nodes):
    cluster = Cluster()
    for number in range(nodes):
        cluster.node(f"n{number}", shared_gpus(f"n{number}", 2 // nodes))
    large = [cluster.add(share(6)) for _ in range(2)]
    assert cluster.run(cluster.add(share(4))) != cluster.run(cluster.add(share(4)))
    assert all(cluster.run(pod)[0] for pod in large)


@pytest.mark.parametrize(("wanted", "taken"), [("a", "b"), ("b", "a")])
def test_a_pod_that_takes_any_model_leaves_the_one_that_others_need(wanted, taken):
    cluster = two_models()
    cluster.add(wanting(wanted))
    assert cluster.place(exact()) == taken


def test_that_holds_within_a_node_and_against_scarcity():
    cluster = Cluster()
    cluster.node("n", node_slice("n", [device(f"d{n}", model="aab"[n]) for n in range(3)]))
    cluster.add(wanting("a"))
    assert cluster.run(cluster.add(exact())) == ("n", ["d2"])


def test_a_pod_of_two_drivers_counts_only_where_both_have_devices():
    cluster = Cluster()
    cluster.node("a", node_slice("a", [device("gpu")]), node_slice("a", [device("n")], driver=NIC))
    cluster.node("b", node_slice("b", [device("gpu")]))
    cluster.add(exact(), exact(deviceClassName="nic"))
    assert cluster.place(exact()) == "b"


def test_extended_resources_are_learnt_from_and_steered():
    cluster = Cluster()
    cluster.gpu_node("a", 2)
    cluster.gpu_node("b", 3)
    pairs = [cluster.add(resources={EXTENDED: 2}) for _ in range(2)]
    assert cluster.place(resources={EXTENDED: 1}) == "b"
    assert all(cluster.run(pod)[0] for pod in pairs)


def test_pods_without_devices_leave_a_gpu_node_the_cpu_that_its_gpus_need():
    cluster = Cluster()
    cluster.gpu_node("gpus", 8, cpu=96)
    for name in "ab":
        cluster.node(name, cpu=16)
    assert cluster.place(exact(), cpu=12) == "gpus"
    assert Counter(cluster.place(cpu=4) for _ in range(6)) == {"a": 3, "b": 3}
    assert [cluster.place(cpu=4) for _ in range(3)][-1] == "gpus"


def test_they_spread_as_usual_over_cpu_that_no_gpu_needs():
    cluster = Cluster()
    for name in "ab":
        cluster.gpu_node(name, 2)
    cluster.add(exact(), cpu=1)
    assert Counter(cluster.place(cpu=4) for _ in range(6)) == {"a": 3, "b": 3}


@pytest.mark.parametrize("hopeless", [(0, 0), (10**6, 1), (1, 10**6)])
def test_pods_that_need_much_cpu_are_paired_with_those_that_need_little(hopeless):
    cluster, (count, cpu) = Cluster(), hopeless
    if count:
        cluster.add(exact(count), cpu=cpu)
    for number in range(12):
        cluster.gpu_node(f"n{number}", 4, cpu=32)
    pods = [cluster.add(exact(), cpu=cpu) for cpu in (2, 14) for _ in range(24)]
    # One node after the other would place 36.
    assert sum(bool(cluster.run(pod)[0]) for pod in pods) >= 44


def test_a_preferred_node_outranks_the_room():
    cluster = two_models()
    cluster.add(wanting("a"))
    term = {"matchExpressions": [{"key": "name", "operator": "In", "values": ["a"]}]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    assert cluster.place(exact(), affinity={"nodeAffinity": wish}) == "a"


def test_a_wish_to_spread_outranks_the_room():
    cluster = Cluster()
    for name in "ab":
        cluster.gpu_node(name, 8, labels={"name": name})
    cluster.add(exact(8))
    spread = {"topologyKey": "name", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    wish = [spread | {"labelSelector": {"matchLabels": {"app": "x"}}}]
    pods = [cluster.add(exact(), topologySpreadConstraints=wish) for _ in range(4)]
    pods = [pod.replace(metadata=pod.metadata.replace(labels={"app": "x"})) for pod in pods]
    for pod in pods:
        cluster.snapshot.put(pod)
    assert Counter(cluster.run(pod)[0] for pod in pods) == {"a": 2, "b": 2}


def test_an_earlier_alternative_outranks_the_room():
    cluster = two_models()
    for _ in range(5):
        cluster.add(wanting("a"))
    assert cluster.place([wanting(name) | {"name": name} for name in "ab"]) == "a"


def test_a_policys_score_outranks_the_room():
    class LikesA(DevicePolicy):
        driver = GPU

        def score(self, request, chosen):
            return int(request.node.name == "a")

    cluster = two_models(policies=[LikesA()])
    cluster.add(wanting("a"))
    assert cluster.place(exact()) == "a"


def test_what_was_learnt_from_a_pod_goes_with_it():
    cluster = two_models()
    choosy, easy = cluster.add(wanting("a")), cluster.add(exact())
    profile = profile_for(cluster.snapshot)
    assert decision_of(profile, easy, 0).node == "b"
    with cluster.snapshot.transaction():
        cluster.snapshot.remove(choosy)
        assert decision_of(profile, easy, 0).node == "a"
    assert decision_of(profile, easy, 0).node == "b"
    claim = cluster.snapshot.claims.stored[choosy.key]
    cluster.snapshot.store(kinds.CLAIM, claim.key, None)
    assert decision_of(profile, easy, 0).node == "a"
    cluster.snapshot.put(claim)
    assert decision_of(profile, easy, 0).node == "b"


@pytest.mark.parametrize(
    ("bad", "cpu"),
    [
        (exact(selectors=[{"cel": {"expression": "1 +"}}]), 1),
        (exact(selectors=[{}]), 1),
        (exact(1, "missing == 1"), 1),
        (exact(deviceClassName="missing"), 1),
        (exact(-1), 1),
        (exact(10**18), 1),
        (exact(allocationMode="All"), 1),
        (share(-1), 1),
        (exact(), 10**15),
    ],
)
def test_a_pod_that_can_never_run_changes_nothing_for_the_others(bad, cpu):
    cluster = two_models()
    cluster.add(bad, cpu=cpu)
    cluster.add(wanting("a"), cpu=1)
    assert cluster.place(exact(), cpu=1) == "b"


def test_a_pod_that_names_one_device_of_a_large_cluster_does_not_end_the_learning():
    cluster = Cluster()
    for number in range(300):
        cluster.gpu_node(f"n{number}", 1, {"model": "ab"[number % 2], "uuid": f"u{number}"})
    assert cluster.place(exact(1, 'uuid == "u8"')) == "n8"
    cluster.add(wanting("a"))
    assert cluster.place(exact()) == "n1"


@pytest.mark.parametrize("seed", range(3))
def test_a_scheduler_that_has_just_started_decides_as_one_that_has_seen_it_all(seed):
    rng, cluster, running = random.Random(seed), Cluster(), []

    def add_node(name):
        models = [device(f"d{n}", model=rng.choice("ab")) for n in range(4)]
        slices = shared_gpus(name, 3), partitioned_gpus(name, 2), node_slice(name, models)
        cluster.node(name, rng.choice(slices), cpu=rng.choice([16, 32]))

    def request():
        partition = exact(rng.choice([1, 1, 2]), f"?compute.orValue(0) == {rng.choice([1, 3, 4])}")
        choosy = exact(1, f'?model.orValue("") == "{rng.choice("ab")}"')
        return rng.choice([[], [share(rng.randrange(1, 9))], [partition], [choosy], [exact(2)]])

    for step in range(60):
        if step < 6 or step % 15 == 0:
            add_node(f"n{step}")
        if running and rng.random() < 0.3:
            simulation.delete(cluster.snapshot, running.pop(rng.randrange(len(running))))
        pod = cluster.add(*request(), cpu=rng.randrange(8))
        stored = (kinds.NODE, kinds.DEVICE_CLASS, kinds.SLICE, kinds.CLAIM, kinds.POD)
        fresh = Snapshot(obj for kind in stored for obj in cluster.snapshot.objects(kind).values())
        [expected] = Planner(fresh).plan(0, [pod])
        [outcome] = cluster.planner.plan(0, [pod])
        assert (outcome.node, outcome.claims) == (expected.node, expected.claims)
        running.append(pod)
    assert sum(bool(info.pod.spec.node_name) for info in cluster.snapshot.pods.values()) > 20
