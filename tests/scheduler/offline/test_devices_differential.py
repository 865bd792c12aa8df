"""Random claims, given to the planner and to the real kube-scheduler: we fit whatever it fits.

The exception is an allocation of its that the independent checker refuses for a known fault, and
then brute force must find no valid one either.

Each seed is a world of its own, with two nodes, some devices held, and one pod. All share one
control plane. DRA_DIFFERENTIAL_FIRST_SEED moves on to other worlds.
"""

import asyncio
import json
import os
import random
import re
from collections import Counter
from dataclasses import dataclass

import pytest

from dra.api.convert import decode_object
from dra.api.extended_resources import extended_owner
from dra.kube.listing import list_cluster
from dra.scheduler.claims.needs import ClaimNeeds
from dra.scheduler.offline.planner import Planner, Verdict
from dra.scheduler.offline.simulation import snapshot_of
from tests.support.allocation_checker import Checker, results
from tests.support.brute_force import first_fit
from tests.support.random_devices import DOMAIN, FEATURES_1_34, Generator, World, cel

WORLDS = 80
EXTENDED_WORLDS = 50
MOST_DEVICES_OF_A_NODE = 10
FIRST_SEED = int(os.environ.get("DRA_DIFFERENTIAL_FIRST_SEED", "0"))
# How kube-scheduler 1.34 fits what should not fit, by what the checker says of its allocation.
STOCK_FAULTS = {
    "distinctAttribute.* is not met": "against distinctAttribute",
    "does not have all devices": "with part of All",
    "wrong number of different devices": "with a wrong count",
}


@dataclass
class Case:
    name: str
    world: World
    # Allocated before the pod comes, where they fit.
    earlier: list
    claims: list

    @property
    def held(self):
        return [claim for claim in self.earlier if "status" in claim]

    @property
    def checker(self):
        world = self.world
        return Checker(world.nodes, world.slices, world.classes, world.rules)


def pad(world):
    """Fill each slice up with devices that no class selects.

    With consumable capacity on, kube-scheduler 1.34 looks a request's nth device up as the nth of
    its slice, and panics if the slice is shorter.
    """
    for own in world.classes:
        own["spec"]["selectors"].append(cel(f'device.attributes["{DOMAIN}"].size > 0'))
    for number, spec in enumerate(own["spec"] for own in world.slices):
        filler = {
            "attributes": {f"{DOMAIN}/size": {"int": 0}},
            "capacity": {"bandwidth": {"value": "8"}},
            **({"nodeName": "n0"} if spec.get("perDeviceNodeSelection") else {}),
        }
        missing = range(len(spec["devices"]), MOST_DEVICES_OF_A_NODE)
        spec["devices"] = spec["devices"] + [filler | {"name": f"pad{number}-{n}"} for n in missing]


def generate(seed, namespace):
    """With names, racks and taint rules that concern no other world."""
    name = f"w{seed}"
    features = {"unguarded", "alternatives"} if seed % 10 in (7, 8) else FEATURES_1_34
    generator = Generator(seed, features, namespace=namespace)
    world = generator.world()
    crowding = generator.crowding_claims(world) if seed % 10 == 9 else []
    pad(world)
    for own in world.slices:
        own["metadata"]["name"] = f"{name}-{own['metadata']['name']}"
    pools = sorted({own["spec"]["pool"]["name"] for own in world.slices})
    world.rules = [
        rule
        | {"metadata": {"name": f"{name}-{pool}"}}
        | {"spec": rule["spec"] | {"deviceSelector": selector | {"pool": pool}}}
        for rule in world.rules
        for selector in [rule["spec"]["deviceSelector"]]
        for pool in pools
        if selector.get("pool", pool) == pool
    ]
    earlier = crowding[:1] or [generator.claim() for _ in range(seed % 3)]
    claims = crowding[1:] or generator.pod_claims()
    text = json.dumps([vars(world), earlier, claims])
    text = re.sub(r'"(n[01]|far|any|gpu|nic|a|b|claim-\d+)"', rf'"{name}-\1"', text)
    ours = {"matchExpressions": [{"key": "world", "operator": "In", "values": [name]}]}
    everywhere = f'"nodeSelector": {json.dumps({"nodeSelectorTerms": [ours]})}'
    fields, earlier, claims = json.loads(text.replace('"allNodes": true', everywhere))
    for labels in fields["nodes"].values():
        labels["world"] = name
    return Case(name, World(**fields), earlier, claims)


async def install(cluster, case):
    world = case.world
    for name, labels in world.nodes.items():
        await cluster.add_node(name, labels)
    for raw in (*world.slices, *world.classes, *world.rules, *case.earlier, *case.claims):
        await cluster.create(raw)
    names = [claim["metadata"]["name"] for claim in case.claims]
    await cluster.add_pod(
        case.name, names, scheduler="default-scheduler", nodeSelector={"world": case.name}
    )


def stand_in(case, claim):
    """A pod that is only planned, to get an earlier claim allocated."""
    name, namespace = claim["metadata"]["name"], claim["metadata"]["namespace"]
    spec = {
        "nodeSelector": {"world": case.name},
        "resourceClaims": [{"name": "c", "resourceClaimName": name}],
    }
    metadata = {"name": name, "namespace": namespace, "uid": name}
    return decode_object({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def as_planned(snapshot, claim):
    key = "{namespace}/{name}".format(**claim["metadata"])
    allocation = snapshot.claims.current[key].status.allocation
    return claim | ({"status": {"allocation": allocation.wire()}} if allocation else {})


async def hold_some_devices(cluster, cases):
    pods = [stand_in(case, claim) for case in cases for claim in case.earlier]
    snapshot = snapshot_of([*(await list_cluster(cluster.client)).objects, *pods])
    Planner(snapshot).plan(0, pods)
    for case in cases:
        case.earlier = [as_planned(snapshot, claim) for claim in case.earlier]
    held = [claim for case in cases for claim in case.held]
    await asyncio.gather(*(cluster.patch(c, {"status": c["status"]}, "status") for c in held))


async def stock_verdicts(cluster, cases):
    """By world: the allocated claims, or None. Binding conditions keep some pods from binding."""
    pods = {pod["metadata"]["name"]: pod for pod in await cluster.list("Pod")}
    stored = {claim["metadata"]["name"]: claim for claim in await cluster.list("ResourceClaim")}
    verdicts = {}
    for case in cases:
        claims = [stored[claim["metadata"]["name"]] for claim in case.claims]
        if all("allocation" in claim["status"] for claim in claims):
            verdicts[case.name] = claims
        else:
            assert pods[case.name]["status"]["conditions"][0]["status"] == "False"
            verdicts[case.name] = None
    return verdicts


def stock_fault(case, allocated):
    """Which of its known faults kube-scheduler's allocation shows, whichever node it meant."""
    checker = case.checker
    by_node = (checker.problems(allocated, case.held, node) for node in case.world.nodes)
    on_its_node = min(by_node, key=lambda found: sum("out of reach" in each for each in found))
    used = {(each["driver"], each["pool"]) for claim in allocated for each in results(claim)}
    if used & checker.unsettled.keys():
        return "from an incomplete pool"
    found = " ".join(on_its_node)
    return next((fault for sign, fault in STOCK_FAULTS.items() if re.search(sign, found)), "")


@pytest.mark.kubernetes("1.34")
@pytest.mark.slow
async def test_we_fit_whatever_kube_scheduler_fits(cluster):
    label = {"resource.kubernetes.io/admin-access": "true"}
    namespace = await cluster.get("Namespace", cluster.namespace)
    await cluster.patch(namespace, {"metadata": {"labels": label}})
    cases = [generate(seed, cluster.namespace) for seed in range(FIRST_SEED, FIRST_SEED + WORLDS)]
    await asyncio.gather(*(install(cluster, case) for case in cases))
    await hold_some_devices(cluster, cases)

    snapshot = snapshot_of((await list_cluster(cluster.client)).objects)
    ours = {outcome.pod.name: outcome for outcome in Planner(snapshot).plan(0)}
    await cluster.run_kube_scheduler("--kube-api-qps=1000", "--kube-api-burst=1000")
    theirs = await cluster.wait_for(lambda: stock_verdicts(cluster, cases), 120)

    counts = Counter()
    for case in cases:
        outcome, stock = ours[case.name], theirs[case.name]
        assert outcome.verdict in (Verdict.FITS, Verdict.DOES_NOT_FIT), outcome.reason
        if outcome.node:
            planned = [as_planned(snapshot, claim) for claim in case.claims]
            assert case.checker.problems(planned, case.held, outcome.node) == [], case.name
            counts["both" if stock else "only dra"] += 1
        elif stock:
            fault = stock_fault(case, stock)
            assert fault, f"kube-scheduler fits {case.name}, where we say: {outcome.reason}"
            for node in case.world.nodes:
                assert first_fit(case.checker, case.claims, case.held, node) is None, case.name
            counts[f"only kube-scheduler, {fault}"] += 1
        else:
            counts["neither"] += 1
    print(dict(counts))
    assert min(counts["both"], counts["neither"]) >= WORLDS // 4, counts


RESOURCE_KINDS = ("gpu", "nic")


async def install_extended(cluster, seed):
    """One node, with a device plugin, devices or neither for each of two resources, and one pod.

    Left out is what later versions do differently from kube-scheduler 1.34: it gives plain init
    containers devices of their own, takes an allocatable of 0 for a device plugin, and also claims
    what a device plugin provides if the pod needs any claim on that node.
    """
    rng, name = random.Random(seed), f"x{seed}"
    resources = [f"{name}.{DOMAIN}/{kind}" for kind in RESOURCE_KINDS]
    plugins = rng.choice(([], [], resources[:1], resources))
    counted = {each: rng.choice((1, 4, 4)) for each in plugins}
    only_counted = plugins == resources
    await cluster.add_node(name, {"world": name}, resources=counted)
    for kind, resource in zip(RESOURCE_KINDS, resources, strict=True):
        driver = f"{kind}.{name}.{DOMAIN}"
        if only_counted or (resource not in counted and rng.random() < 0.95):
            await cluster.add_device_class(
                f"{name}-{kind}", driver=driver, extendedResourceName=resource
            )
        if count := rng.choice((0, 2, 4, 6, 6)):
            await cluster.add_slice(name, driver, [f"d{n}" for n in range(count)])

    def container(label, **more):
        limits = {each: rng.choice((0, 1, 1, 2)) for each in resources if rng.random() < 0.7}
        limits |= {"cpu": 1} if rng.random() < 0.5 else {}
        return {"name": label, "image": "work", "resources": {"limits": limits}, **more}

    await cluster.add_pod(
        name,
        [await cluster.add_claim(name, f"{name}-gpu")]
        if not plugins and rng.random() < 0.5
        else [],
        scheduler="default-scheduler",
        nodeSelector={"world": name},
        initContainers=[container("side", restartPolicy="Always")] * rng.randrange(2),
        containers=[container(f"c{n}") for n in range(rng.randint(1, 2))],
    )


@pytest.mark.kubernetes("1.34")
async def test_extended_resources_get_the_claim_that_kube_scheduler_makes(cluster):
    seeds = range(FIRST_SEED, FIRST_SEED + EXTENDED_WORLDS)
    await asyncio.gather(*(install_extended(cluster, seed) for seed in seeds))
    snapshot = snapshot_of((await list_cluster(cluster.client)).objects)
    ours = {outcome.pod.name: outcome for outcome in Planner(snapshot).plan(0)}
    await cluster.run_kube_scheduler("--kube-api-qps=1000", "--kube-api-burst=1000")

    async def decided():
        pods = await cluster.list("Pod")
        return all(pod["status"].get("conditions") for pod in pods) and map(decode_object, pods)

    pods = await cluster.wait_for(decided, 120)
    stored = {c.name: c for c in map(decode_object, await cluster.list("ResourceClaim"))}
    counts = Counter()
    for pod in pods:
        outcome, theirs = ours[pod.name], pod.status.extended_resource_claim_status
        reasons = outcome.reason, pod.status.conditions[0].message
        assert outcome.node == pod.spec.node_name, (pod.name, reasons)
        needs = outcome.decision.state[ClaimNeeds] if outcome.claims else ClaimNeeds()
        assert bool(needs.extended) == bool(theirs), pod.name
        if theirs:
            claim, status = needs.extended
            stock = stored[theirs.resource_claim_name]
            assert set(status.request_mappings) == set(theirs.request_mappings), pod.name
            assert requests_of(claim) == requests_of(stock), pod.name
            assert extended_owner(claim) == extended_owner(stock), pod.name
        counts["claim" if theirs else "no claim" if outcome.node else "refused"] += 1
    print(dict(counts))
    assert min(counts[each] for each in ("claim", "no claim", "refused")) >= 3, counts


def requests_of(claim):
    return {request.name: request.exactly.wire() for request in claim.spec.devices.requests}
