"""Tells what the programs write to the API server, as a watch shows it."""

import asyncio

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.api.contexts import PodSchedulingContext
from dra.cli.demo.printer import DemoPrinter
from dra.cli.terminal import some
from dra.kube import Client, Informer
from dra.runtime.lifecycle import background, forever


class NegotiationWatch:
    def __init__(self, client: Client, printer: DemoPrinter, driver: str) -> None:
        self.ready = asyncio.Event()
        self.claims = Informer(client, kinds.CLAIM)
        self.contexts = Informer(client, kinds.CONTEXT)
        self._printer = printer
        self._driver = driver

    async def run(self) -> None:
        self.claims.subscribe(self._claim_changed)
        self.contexts.subscribe(self._context_changed)
        async with background() as tasks:
            for informer in (self.claims, self.contexts):
                tasks.start(informer.run())
                await informer.synced.wait()
            self.ready.set()
            await forever()

    def _context_changed(
        self, old: PodSchedulingContext | None, new: PodSchedulingContext | None
    ) -> None:
        if new is None:
            return
        old = old or PodSchedulingContext()
        step = self._printer.step
        if new.spec.selected_node not in ("", old.spec.selected_node):
            offered = some(new.spec.potential_nodes)
            step("scheduler", f"selects {new.spec.selected_node}, out of {offered}")
        known = old.advice(self._driver).reasons
        for reason, nodes in new.advice(self._driver).reasons.items():
            if reason not in known and not new.deleting and self._is_waiting():
                step("controller", f"refuses {some(nodes)}: {reason}")

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        allocation = new and new.status.allocation
        if new and allocation and not (old and old.status.allocation):
            devices = some([result.device for result in allocation.devices.results])
            self._printer.step("controller", f"allocates {devices} to claim {new.name}")

    def _is_waiting(self) -> bool:
        return any(claim.status.allocation is None for claim in self.claims.objects.values())
