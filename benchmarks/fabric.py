"""A slow, failing fabric: how long a burst of pods takes, against its unluckiest pod alone."""

import asyncio
import json
import secrets
import time
from collections import Counter

from aiohttp import web

from benchmarks import loads
from benchmarks.negotiation import negotiated_claim, negotiated_class
from benchmarks.rig import Figures, InvalidRun, fresh_rig
from benchmarks.validity import require_valid
from dra_example.fabric_allocator import RACK, FabricAllocator
from dra_example.fabric_manager import FabricManager

_RACKS = 5
_NODES = 10
_SECONDS = (2, 30)
_FAILING = 0.1


class _TimedManager(FabricManager):
    """Adds up, by claim, the time that its attachments and detachments take."""

    def __init__(self, accelerators: int) -> None:
        token = secrets.token_hex()
        super().__init__(token, accelerators, seconds=_SECONDS, failing=_FAILING)
        self.spent: dict[str, float] = {}
        self.outcomes: Counter[int] = Counter()

    async def attach(self, request: web.Request) -> web.Response:
        owner, began = (await request.json())["owner"], time.monotonic()
        try:
            answer = await super().attach(request)
        except web.HTTPException as refusal:
            self.outcomes[refusal.status] += 1
            raise
        finally:
            self._charge(owner, began)
        self.outcomes[answer.status] += 1
        return answer

    async def detach(self, request: web.Request) -> web.Response:
        owner, began = self.attachments[request.match_info["id"]].owner, time.monotonic()
        answer = await super().detach(request)
        self._charge(owner, began)
        return answer

    def _charge(self, owner: str, began: float) -> None:
        self.spent[owner] = self.spent.get(owner, 0) + time.monotonic() - began


async def burst(version: str, pods: int) -> Figures:
    """The pods take every device. The clock runs from the first creation to the last binding."""
    manager = _TimedManager(accelerators=-(-pods // _RACKS))
    async with fresh_rig(version) as rig:
        nodes = [loads.node(number) for number in range(_NODES)]
        for number, node in enumerate(nodes):
            node["metadata"]["labels"][RACK] = f"rack-{number % _RACKS}"
        await rig.create_all([*nodes, negotiated_class(rig, "fabric", FabricAllocator.driver)])
        token, config = rig.processes.folder / "token", rig.processes.folder / "controller.yaml"
        token.write_text(manager.token)
        settings = {"url": await manager.start(), "token_file": str(token)}
        try:
            sections = {FabricAllocator.driver: {"settings": settings}}
            config.write_text(json.dumps({"allocators": sections}))
            allocator = f"--allocator={FabricAllocator.__module__}:{FabricAllocator.__name__}"
            controller = rig.start_ours("controller", allocator, f"--config={config}")
            await rig.ready(rig.start_ours("scheduler"))
            await rig.ready(controller)

            names = [f"p{number}" for number in range(pods)]
            claims = await rig.create_all(negotiated_claim(rig, name, "fabric") for name in names)
            since, began = await rig.version(), time.monotonic()
            ended, _ = await asyncio.gather(
                rig.bound(pods, since),
                rig.create_all(loads.pod(n, loads.OURS, minor=rig.plane.minor) for n in names),
            )
        finally:
            await manager.close()
        await require_valid(rig, nodes)
    owners = sorted(each.owner for each in manager.attachments.values())
    if owners != sorted(claim["metadata"]["uid"] for claim in claims):
        raise InvalidRun("the fabric does not have exactly one attachment for each claim")
    longest = max(manager.spent.values())
    return {
        "s": ended - began,
        "longest pod's own s": longest,
        "times the longest": (ended - began) / longest,
        "all pods' own s": sum(manager.spent.values()),
        "failed attachments": manager.outcomes[web.HTTPServiceUnavailable.status_code],
        "refusals": manager.outcomes[web.HTTPConflict.status_code],
    }
