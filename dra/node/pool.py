"""One driver's ResourceSlices for one node, as the API server holds them."""

import logging
from collections.abc import Sequence

from dra.api import kinds
from dra.api.base import ObjectMeta, OwnerReference
from dra.api.cluster import Node
from dra.api.downgrade import slice_body
from dra.api.slices import ResourceSlice, SliceSpec
from dra.kube import ApiError, Client
from dra.kube.transport import Params
from dra.node import slices
from dra.node.driver import Device, Partition
from dra.node.slices import CounterLayout, SliceContent, SliceFeatures

log = logging.getLogger(__name__)

_INVALID = 422
_UNHEALTHY = Device("probe", problem="probe")
_PARTITIONED = Device("probe", counters={"c": 1}, partitions=[Partition("part", uses={"c": 1})])


class StoredPool:
    """Reads and writes one driver's ResourceSlices for one node."""

    def __init__(self, client: Client, driver: str, node: str) -> None:
        self.client = client
        self.driver = driver
        self.node = node
        self.selector: Params = {"fieldSelector": f"spec.driver={driver},spec.nodeName={node}"}

    async def read(self) -> dict[str, ResourceSlice]:
        found, _ = await self.client.list(kinds.SLICE, params=self.selector)
        return {each.name: each for each in found}

    async def write(
        self, name: str, spec: SliceSpec, old: ResourceSlice | None, owner: Node
    ) -> ResourceSlice:
        node = OwnerReference(api_version="v1", kind="Node", name=owner.name, uid=owner.uid)
        metadata = old.metadata if old else ObjectMeta(name=name)
        new = ResourceSlice(metadata=metadata.replace(owner_references=(node,)), spec=spec)
        return await self._send("PUT" if old else "POST", new)

    async def abilities(self) -> SliceFeatures:
        """Feature gates are not discoverable, so we see what survives a dry run."""
        # If even this is refused, the cause is no device's, and it is the caller's error.
        await self._dry_run(*slices.contents(self.driver, [Device("probe")], SliceFeatures()))
        taints = await self._keeps(_UNHEALTHY, SliceFeatures())
        for layout in (CounterLayout.BESIDE_DEVICES, CounterLayout.IN_OWN_SLICES):
            if await self._keeps(_PARTITIONED, SliceFeatures(counters=layout)):
                return SliceFeatures(taints, layout)
        return SliceFeatures(taints, CounterLayout.UNSUPPORTED)

    async def refused(self, devices: Sequence[Device], abilities: SliceFeatures) -> list[Device]:
        """The devices for which the server would refuse a whole slice, found by halving."""
        try:
            for content in slices.contents(self.driver, devices, abilities):
                await self._dry_run(content)
        except ApiError as error:
            if error.status != _INVALID:
                raise
            if half := len(devices) // 2:
                first = await self.refused(devices[:half], abilities)
                return first + await self.refused(devices[half:], abilities)
            log.error("%s: not publishing %r: %s", self.driver, devices[0].name, error)
            return list(devices)
        return []

    async def _keeps(self, device: Device, abilities: SliceFeatures) -> bool:
        try:
            for content in slices.contents(self.driver, [device], abilities):
                if _features(await self._dry_run(content)) != _features(content):
                    return False
        except ApiError as error:
            if error.status != _INVALID:
                raise
            return False
        return True

    async def _dry_run(self, content: SliceContent) -> SliceContent:
        trial = ResourceSlice(
            metadata=ObjectMeta(name=slices.slice_name(self.driver, self.node, "trial")),
            spec=slices.spec(self.driver, self.node, content, generation=1, count=1),
        )
        kept = (await self._send("POST", trial, {"dryRun": "All"})).spec
        return SliceContent(kept.devices, kept.shared_counters)

    async def _send(
        self, method: str, new: ResourceSlice, params: Params | None = None
    ) -> ResourceSlice:
        body = slice_body(self.client.served.api_version(kinds.SLICE), new)
        path = self.client.path(kinds.SLICE, name=new.name if method == "PUT" else "")
        return self.client.decode(
            kinds.SLICE, await self.client.request(method, path, body, params)
        )


def _features(content: SliceContent) -> object:
    return content.counter_sets, [(len(d.taints), d.consumes_counters) for d in content.devices]
