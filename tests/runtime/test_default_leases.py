"""Copies of dra that are given no election options, in contexts with different namespaces."""

import asyncio
import signal
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.support.replica import Replica

pytestmark = [pytest.mark.kubernetes(since="1.31", once=True), pytest.mark.slow]
GPU = "gpu.example.com"
# On a starved machine, a leader would rightly give up a Lease of the usual length.
PATIENT = "--lease-duration=600"


@pytest.fixture
def copy_in(cluster, tmp_path):
    made = []

    def start(namespace, *arguments):
        config = yaml.safe_load(Path(cluster.kubeconfig).read_text())
        for each in config["contexts"]:
            each["context"]["namespace"] = namespace
        kubeconfig = tmp_path / f"{len(made)}.kubeconfig"
        kubeconfig.write_text(yaml.safe_dump(config))
        log = kubeconfig.with_suffix(".log")
        made.append(Replica(cluster.control_plane, arguments, kubeconfig, log))
        return made[-1]

    yield start
    for each in made:
        print(each.log)
        each.kill()


async def test_two_schedulers_give_no_device_twice_in_a_burst(cluster, copy_in):
    await cluster.add_device_class("gpu", driver=GPU)
    for node in (f"n{i}" for i in range(10)):
        await cluster.add_node(node)
        await cluster.add_slice(node, GPU, [f"gpu-{i}" for i in range(20)])
    copies = [
        copy_in(each, "scheduler", "--sole-scheduler") for each in ("default", cluster.namespace)
    ]
    await cluster.wait_for(lambda: all(c.has_served or c.has_stood_by for c in copies))

    claims = await asyncio.gather(*(cluster.add_claim(f"c{i}", "gpu") for i in range(200)))
    await asyncio.gather(*(cluster.add_pod(f"p{i}", [c]) for i, c in enumerate(claims)))

    async def all_bound():
        return not await cluster.list("Pod", fields="spec.nodeName=")

    await cluster.wait_for(all_bound, 150)
    given = Counter(
        (result["pool"], result["device"])
        for claim in await cluster.list("ResourceClaim")
        for result in claim["status"]["allocation"]["devices"]["results"]
    )
    assert (len(given), given.total()) == (200, 200)
    assert sum(each.has_served and each.status is None for each in copies) == 1


async def test_a_controller_waits_for_another_unless_it_opts_out(cluster, copy_in):
    controller = ("controller", "--allocator=fabric")
    first = copy_in(cluster.namespace, *controller, PATIENT)
    await cluster.wait_for(lambda: first.has_served)
    second = copy_in("no-such-namespace", *controller, PATIENT)
    await cluster.wait_for(lambda: second.has_served or second.has_stood_by)
    assert not second.has_served
    first.signal(signal.SIGTERM)
    await cluster.wait_for(lambda: second.has_served)
    unelected = copy_in("default", *controller, "--no-leader-elect")
    await cluster.wait_for(lambda: unelected.has_served)
