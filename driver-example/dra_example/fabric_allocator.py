"""The allocator to copy: each rack has accelerators, which a fabric manager attaches to its nodes.

The manager keeps the books and picks the devices, so calls can overlap without a lock.
docs/fabric-tutorial.md explains each hook.
"""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, FilePath, HttpUrl

from dra import Allocation, Allocator, Claim, Node, Unsuitable
from dra_example.fabric_client import FabricClient

T = TypeVar("T")

RACK = "example.com/rack"


class FabricSettings(BaseModel, extra="forbid"):
    url: HttpUrl
    token_file: FilePath  # Where the Secret is mounted.


class FabricParameters(BaseModel, extra="forbid"):
    # Insist on this one. Any user can write it and it goes into a URL, so it must be a label value.
    rack: Annotated[str, Field(pattern=r"^[A-Za-z0-9][-_.A-Za-z0-9]{0,62}$")] | None = None


Claims = Sequence[Claim[FabricParameters]]


class FabricAllocator(Allocator[FabricSettings, FabricParameters]):
    driver = "fabric.example.com"
    concurrency = 64
    timeout = 60  # Well above the slowest attachment.

    async def start(self) -> None:
        self.fabric = FabricClient(str(self.settings.url), self.settings.token_file.read_text)

    async def close(self) -> None:
        await self.fabric.close()

    async def restore(self, allocated: Sequence[Claim]) -> None:
        """There are no books to rebuild. But serve nothing until the manager takes our token."""
        await self.fabric.attachments()

    async def unsuitable_nodes(self, claims: Claims, nodes: Sequence[Node]) -> Mapping[str, str]:
        free, wanted, reasons = await self._free(nodes), _count(claims), {}
        for node in nodes:
            if not (rack := node.labels.get(RACK)):
                reasons[node.name] = f"the node has no label {RACK}"
            elif not _may_use(claims, rack):
                reasons[node.name] = "the claim asks for another rack"
            elif free[rack] < wanted:
                reasons[node.name] = f"rack {rack} has {free[rack]} of {wanted} accelerators free"
        return reasons

    async def allocate(self, claims: Claims, node: Node | None) -> Sequence[Allocation]:
        rack = node.labels.get(RACK) if node else claims[0].parameters.rack
        if not rack:
            raise Unsuitable(f"no rack: a node needs the label {RACK}, an immediate claim `rack`")
        if not _may_use(claims, rack):
            raise Unsuitable("the claim asks for another rack")
        return await _together(self._attach(claim, rack) for claim in claims)

    async def deallocate(self, claim: Claim) -> None:
        await _together(map(self.fabric.detach, await self.fabric.attachments(owner=claim.uid)))

    async def reconcile(self, claims: Sequence[Claim]) -> None:
        allocated = {claim.uid: claim.allocation.data for claim in claims if claim.allocation}
        busy = {claim.uid for claim in claims if not claim.allocation}
        strays = []
        for each in await self.fabric.attachments():
            if allocated.get(each.owner) == {"rack": each.rack, "accelerators": each.accelerators}:
                del allocated[each.owner]
                if failed := ", ".join(each.failed):
                    self.report_failure(each.owner, f"{failed} does not answer", replace_pod=True)
            elif each.owner not in busy:
                strays.append(each)
        for uid in allocated:  # Evict nobody: it may be the manager that has lost its memory.
            self.report_failure(uid, "the fabric manager does not know its attachment")
        if strays:
            await _together(map(self.fabric.detach, strays))
            self.changed()

    async def make_room(
        self, claims: Claims, nodes: Sequence[Node], candidates: Sequence[Claim]
    ) -> Mapping[str, Sequence[Claim]]:
        victims = {
            rack: _victims(rack, _count(claims) - free, candidates)
            for rack, free in (await self._free(nodes)).items()
            if _may_use(claims, rack)
        }
        return {node.name: victims.get(node.labels.get(RACK, ""), []) for node in nodes}

    async def _attach(self, claim: Claim[FabricParameters], rack: str) -> Allocation:
        if earlier := await self.fabric.attachments(owner=claim.uid):  # The call may be a repeat.
            await _together(map(self.fabric.detach, earlier))
            self.changed()
        attached = (await self.fabric.attach(claim.uid, rack, _count([claim]))).accelerators
        names = iter(attached)
        devices = {r.name: [next(names) for _ in range(r.count)] for r in claim.requests}
        data = {"rack": rack, "accelerators": attached}
        return Allocation(devices, data, available_on={RACK: rack})

    async def _free(self, nodes: Sequence[Node]) -> dict[str, int]:
        racks = list({rack for node in nodes if (rack := node.labels.get(RACK))})
        return dict(zip(racks, await _together(map(self.fabric.free, racks)), strict=True))


def _count(claims: Sequence[Claim]) -> int:
    return sum(request.count for claim in claims for request in claim.requests)


def _may_use(claims: Claims, rack: str) -> bool:
    return all(r.parameters.rack in (None, rack) for claim in claims for r in claim.requests)


def _victims(rack: str, missing: int, candidates: Sequence[Claim]) -> list[Claim]:
    """Take all that the rack has, then spare each that can stay, the most important first."""
    victims = [c for c in candidates if c.allocation and c.allocation.data["rack"] == rack]
    surplus = _count(victims) - missing
    for claim in victims[::-1]:
        if _count([claim]) <= surplus:
            victims.remove(claim)
            surplus -= _count([claim])
    return victims if surplus >= 0 else []


async def _together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but it raises only when all have ended, so that none outlives its hook."""
    results: list[Any] = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
