"""`dra controller` with slow, concurrent calls, when it is told to stop and when it is killed."""

import asyncio
import signal
from pathlib import Path

import pytest
import yaml
from prometheus_client import Counter
from pydantic import BaseModel

from dra import Allocation, Allocator
from dra.runtime.leadership import DRAIN_SECONDS
from tests.controller.support import DRIVER, uid
from tests.support.replica import Replica
from tests.telemetry.support import samples

pytestmark = [pytest.mark.kubernetes(once=True), pytest.mark.slow]


class Attaching(Allocator):
    """An attachment is a file named after the device, with the claim's UID in it."""

    driver = DRIVER
    concurrency = 4
    timeout = 60

    class Settings(BaseModel):
        folder: Path
        seconds: float

    async def start(self):
        self.attachments = Counter("vendor_attachments", "Begun.")

    async def allocate(self, claims, node):
        devices = (self.settings.folder / f"gpu-{n}" for n in range(100))
        device = next(each for each in devices if not each.exists())
        device.write_text(claims[0].uid)
        self.attachments.inc()
        await asyncio.sleep(self.settings.seconds)
        return [Allocation({"default": [device.name]})]

    async def deallocate(self, claim):
        for device in self.settings.folder.glob("gpu-*"):
            if device.read_text() == claim.uid:
                device.unlink()


@pytest.fixture
def controller(cluster, tmp_path):
    made = []

    def start(seconds):
        settings = {"folder": str(tmp_path), "seconds": seconds}
        config = tmp_path / f"{len(made)}.yaml"
        config.write_text(yaml.safe_dump({"allocators": {DRIVER: {"settings": settings}}}))
        allocator = "--allocator=tests.controller.test_processes:Attaching"
        arguments = ["controller", allocator, f"--config={config}", "--no-leader-elect"]
        log = config.with_suffix(".log")
        made.append(Replica(cluster.control_plane, arguments, cluster.kubeconfig, log))
        return made[-1]

    yield start
    for each in made:
        print(each.log)
        each.kill()


def attached(folder):
    return {device.name: device.read_text() for device in folder.glob("gpu-*")}


async def test_sigterm_lets_a_long_call_finish(cluster, stage, controller, tmp_path):
    await stage.pod("a", select="n1")
    process = controller(DRAIN_SECONDS + 3)
    await cluster.wait_for(lambda: attached(tmp_path))
    assert samples((await process.get("/metrics"))[1])["vendor_attachments_total"] == 1
    process.signal(signal.SIGTERM)
    await cluster.wait_for(lambda: process.status is not None)
    assert process.status == 0
    assert (await stage.claim("a")).status.allocation


async def test_calls_that_a_kill_cuts_short_are_undone(cluster, stage, controller, tmp_path):
    names = [f"p{n}" for n in range(8)]
    await asyncio.gather(*(stage.pod(name, select="n1") for name in names))
    process = controller(3600)
    await cluster.wait_for(lambda: len(attached(tmp_path)) == 4)
    process.kill()
    await asyncio.gather(*map(cluster.delete_pod, names[::2]))
    controller(0.1)
    kept = await asyncio.gather(*map(cluster.allocated, names[1::2]))
    await asyncio.gather(*map(cluster.released, names[::2]))
    recorded = [(await stage.claim(name)).status.allocation for name in names[1::2]]
    devices = [allocation.devices.results[0].device for allocation in recorded]
    assert attached(tmp_path) == dict(zip(devices, map(uid, kept), strict=True))
