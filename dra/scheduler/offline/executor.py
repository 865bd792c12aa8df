"""How a plan's steps reach a cluster that is only a snapshot. No async hook of a plugin runs."""

from contextlib import suppress

from dra.api import kinds
from dra.api.extended_resources import extended_owner
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.executor import Executor
from dra.scheduler.framework import Status
from dra.scheduler.offline import simulation
from dra.scheduler.snapshot.placement import on_node


class OfflineExecutor(Executor):
    def run(self) -> None:
        self.begin()
        self.complete()

    def complete(self) -> None:
        # No step here waits, so no event loop is needed: the fleet plans on a thread without one.
        with suppress(StopIteration):
            self.finish().send(None)
            raise RuntimeError("a simulated step has waited")

    async def _bind(self, decision: Decision) -> Status | None:
        snapshot, placement = self._snapshot, decision.placement
        if placement is None or placement.pod.uid not in snapshot.pods:
            return Status.error("the pod was deleted")
        for assumed in (*claims_of(snapshot, placement.pod), *placement.volumes):
            snapshot.put(assumed)
        snapshot.put(on_node(snapshot.pods[placement.pod.uid].pod, placement.node))
        return None

    async def _make_room(self) -> Status | None:
        for eviction in self.plan.evictions:
            simulation.delete(self._snapshot, eviction.victim)
        for release in self.plan.releases:
            for claim in release.claims:
                if extended_owner(claim) and claim.controlled_by(release.pod):
                    self._snapshot.store(kinds.CLAIM, claim.key, None)
                else:
                    self._snapshot.claims.release(claim)
        return None
