"""A driver that records its calls, and claims that are allocated without any allocator."""

import asyncio
from contextlib import asynccontextmanager

from pydantic import BaseModel

from dra.api.claims import AllocationResult, negotiation_envelope
from dra.api.convert import allocation_status
from dra.api.selectors import NodeSelector
from dra.node import ContainerEdits, Driver, NodeServer

DRIVER = "test.example.com"
NODE = "n1"


class Settings(BaseModel, extra="forbid"):
    speed: int = 1
    colour: str = "grey"


class Recorder(Driver):
    """`faults` holds, by call and claim name, an error to raise once or an event to wait for."""

    name = DRIVER
    Parameters = Settings

    def __init__(self):
        self.calls = []
        self.claims = []
        self.faults = {}

    async def prepare(self, claim):
        await self._record("prepare", claim)
        return {
            request.name: ContainerEdits(env={request.name: ",".join(map(_name, request.devices))})
            for request in claim.requests
        }

    async def unprepare(self, claim):
        await self._record("unprepare", claim)

    async def _record(self, call, claim):
        self.calls.append(f"{call} {claim.name}")
        self.claims.append(claim)
        fault = self.faults.pop(self.calls[-1], None)
        if isinstance(fault, asyncio.Event):
            await fault.wait()
        elif fault:
            raise fault


def _name(device):
    return device.name


class Shelf(Recorder):
    """Publishes `devices`, or raises it if that is an error."""

    def __init__(self, devices):
        super().__init__()
        self.devices = devices
        self.discoveries = 0

    async def discover(self):
        self.discoveries += 1
        if isinstance(self.devices, Exception):
            raise self.devices
        return self.devices

    def plug(self, devices):
        self.devices = devices
        self.changed()


@asynccontextmanager
async def serving(cluster, kubelet, driver, **options):
    defaults = {"node": NODE, "kubeconfig": cluster.kubeconfig, "interval": 3600}
    folders = {"kubelet_dir": kubelet.kubelet_dir, "cdi_dir": kubelet.cdi_dir}
    async with NodeServer([driver], **defaults | folders | options).serving():
        yield driver


def allocation(
    devices=("dev-0",), *, node=NODE, parameters=None, data=None, driver=DRIVER, shareable=True
):
    config = [negotiation_envelope(driver, data, shareable=shareable)]
    if parameters is not None:
        config.append(
            {"source": "FromClaim", "opaque": {"driver": driver, "parameters": parameters}}
        )
    results = [{"request": "default", "driver": driver, "pool": "p", "device": d} for d in devices]
    return AllocationResult(
        devices={"results": results, "config": config}, node_selector=NodeSelector.only(node)
    )


async def allocate(cluster, claim, result):
    status = allocation_status(cluster.resource_api, result)
    return await cluster.patch(claim, {"status": status}, "status")


async def allocated_claim(cluster, name, *devices, **options):
    claim = await cluster.add_claim(name, "any", driver=DRIVER)
    return await allocate(cluster, claim, allocation(devices or ("dev-0",), **options))


def claim_files(kubelet):
    return sorted([*kubelet.kubelet_dir.glob("plugins/*/claims/*"), *kubelet.cdi_dir.glob("*")])
