"""The same random pods and clusters, judged by our rules and by the real kube-scheduler.

kube-scheduler shows an extender every node that passed its own filters. Ours notes them and
refuses them all, so no pod is bound, no case disturbs another, and a verdict is a set of nodes.
"""

import asyncio
import json
import os
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from dra.api import kinds
from dra.kube import ApiError, Informer
from dra.runtime.lifecycle import background
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.rules.worlds import FEATURES, SHARED, World
from tests.scheduler.support import decision_of, profile_for

CASES = int(os.environ.get("DRA_DIFFERENTIAL_CASES", "400"))
SEED = int(os.environ.get("DRA_DIFFERENTIAL_SEED", "1"))
CASES_PER_WORLD = 100

# Each must be the only obstacle between a pod and a node, in at least one case of a hundred.
RULES = {
    "NodeUnschedulable": ["unschedulable"],
    "TaintToleration": ["taint"],
    "NodeAffinity": ["affinity/selector"],
    "NodeResourcesFit": ["cpu", "memory", "ephemeral-storage", "dongle", "Too many pods"],
    "NodePorts": ["host port"],
    "InterPodAffinity": ["pod's affinity", "the pod's anti-affinity", "another pod's"],
    "PodTopologySpread": ["lacked a label", "maxSkew"],
    "VolumeBinding": ["bound volume", "no volume to bind", "capacity", "volume claim"],
    "VolumeZone": ["zone"],
    "VolumeRestrictions": ["disk", "ReadWriteOncePod"],
    "NodeVolumeLimits": ["no more volumes"],
}


@pytest.mark.kubernetes("1.34")
@pytest.mark.timeout(max(CASES, 300))
@pytest.mark.slow
async def test_our_rules_allow_the_same_nodes_as_kube_scheduler(cluster, tmp_path):
    worlds = [World(f"w{n}", SEED) for n in range(-(-CASES // CASES_PER_WORLD))]
    probes = [worlds[number % len(worlds)].probe(number) for number in range(CASES)]
    features = {pod["metadata"]["name"]: used for pod, used in probes}
    await populate(cluster, worlds, [pod for pod, _ in probes])

    theirs = await verdicts_of_kube_scheduler(cluster, tmp_path, features.keys())

    snapshot = await read_back(cluster)
    profile = profile_for(snapshot)
    pods = [info.pod for info in snapshot.pods.values() if info.pod.name in features]
    decisions = [decision_of(profile, pod, 0) for pod in pods]
    assert len(decisions) == CASES
    disagreements = [
        f"{each.pod.key} {features[each.pod.name]}: only we allow {ours - theirs[each.pod.name]}, "
        f"only they allow {theirs[each.pod.name] - ours}. {each.message(None)} "
        f"{each.pod.labels} {json.dumps(each.pod.spec.wire())}"
        for each in decisions
        if (ours := set(snapshot.index.names(each.state.feasible))) != theirs[each.pod.name]
    ]
    assert not disagreements, f"{len(disagreements)} differ:\n" + "\n".join(disagreements[:5])

    accepted = Counter(used for d in decisions if d.node for used in features[d.pod.name])
    decided = deciding_rules(snapshot, decisions)
    print(f"{sum(bool(d.node) for d in decisions)} of {CASES} fit.", accepted, decided)
    enough = CASES // 100
    assert [name for name in FEATURES if accepted[name] < enough] == ["broken"]
    assert not [rule for rule, count in decided.items() if count < enough]


def deciding_rules(snapshot, decisions):
    """For each rule, the cases in which a node that it refused would do without its plugin."""
    decided = {(plugin, rule): 0 for plugin, rules in RULES.items() for rule in rules}
    for plugin, rules in RULES.items():
        config = {"profiles": [{"plugins": [{"name": plugin, "enabled": False}]}]}
        without = profile_for(snapshot, config=config)
        for decision in decisions:
            refused = [each for each in decision.rejections if each[1].plugin == plugin]
            if not refused:
                continue
            # The selector that keeps a pod in its world would make NodeAffinity count every time.
            home = snapshot.index.with_labels(decision.pod.spec.node_selector)
            opened = decision_of(without, decision.pod, 0).state.feasible & home
            for rule in rules:
                decided[plugin, rule] += any(m & opened and rule in s.reason for m, s in refused)
    return decided


async def populate(cluster, worlds, probes):
    slots = asyncio.Semaphore(16)

    async def create(manifest):
        try:
            return await cluster.create(manifest)
        except ApiError as error:  # Admission learns of a RuntimeClass a moment later.
            if "RuntimeClass" not in str(error):
                raise

    async def create_all(manifests):
        async def one(manifest):
            async with slots:
                return await cluster.wait_for(lambda: create(manifest))

        return await asyncio.gather(*map(one, manifests))

    objects = [*SHARED, *(each for world in worlds for each in world.objects)]
    await create_all(each for each in objects if each["kind"] == "Namespace")
    await create_all(each for each in objects if each["kind"] != "Namespace")
    placed = await create_all(pod for world in worlds for pod in world.placed)
    for terminating in placed[::9]:
        await cluster.delete(terminating, grace=3600)
    await create_all(probes)
    expected = sum(each["kind"] == "PersistentVolumeClaim" for each in objects) + sum(
        "ephemeral" in volume for pod in probes for volume in pod["spec"].get("volumes", ())
    )

    async def settled():
        claims, _ = await cluster.client.list(kinds.VOLUME_CLAIM)
        volumes, _ = await cluster.client.list(kinds.VOLUME)
        assert len(claims) == expected
        assert all(claim.bound for claim in claims if claim.spec.volume_name)
        return all(volume.status.phase in ("Available", "Bound") for volume in volumes)

    await cluster.wait_for(settled, 120)


async def verdicts_of_kube_scheduler(cluster, folder, names):
    """It starts last, so that it has listed everything before it decides."""
    passed, refused = {}, set()
    async with extender(passed) as url:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": 100,
            "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            "extenders": [
                {
                    "urlPrefix": url,
                    "filterVerb": "filter",
                    "nodeCacheCapable": True,
                    "httpTimeout": "60s",
                }
            ],
        }
        (folder / "config.json").write_text(json.dumps(config))
        scheduler = await cluster.run_kube_scheduler(f"--config={folder / 'config.json'}")
        pods = Informer(cluster.client, kinds.POD)

        def note(old, new):
            condition = new and new.condition("PodScheduled")
            if condition and condition.reason == "Unschedulable":
                refused.add(new.name)

        pods.subscribe(note)
        async with background() as tasks:
            tasks.start(pods.run())
            await cluster.wait_for(lambda: refused >= names, 200, what="every pod to be judged")
        await scheduler.stop()
    return {name: passed.get(name, set()) for name in names}


@asynccontextmanager
async def extender(passed):
    async def refuse_all(request):
        asked = await request.json()
        passed[asked["Pod"]["metadata"]["name"]] = set(asked["NodeNames"])
        return web.json_response({"NodeNames": []})

    app = web.Application()
    app.router.add_post("/filter", refuse_all)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def read_back(cluster):
    snapshot = Snapshot()
    for kind in profile_for([]).kinds:
        if kind in cluster.client.served:
            for obj in (await cluster.client.list(kind))[0]:
                snapshot.put(obj)
    return snapshot
