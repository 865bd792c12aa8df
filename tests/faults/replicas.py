"""Two replicas of a program, each behind a proxy of its own, restarted as a Deployment would."""

import asyncio
import re
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass

from tests.faults.checker import check_turns
from tests.support.proxy import FaultProxy
from tests.support.replica import Replica

# The ways in which a process may end by itself while the API server fails it.
_EXCUSES = re.compile("No longer the leader|Cannot use the cluster|cannot start: ")


@dataclass(eq=False)
class Member:
    name: str
    process: Replica
    proxy: FaultProxy
    # The exit status that a fault of ours accounts for.
    expected_status: int | None = None

    @property
    def alive(self):
        return self.process.status is None


class Replicas:
    def __init__(self, cluster, folder, lease_seconds, *arguments, kubeconfig=None):
        self.name = arguments[0]
        self.members = []
        # Faults that end a leader take turns.
        self.turn = asyncio.Lock()
        self._wanted = 2
        self._cluster = cluster
        self._folder = folder
        self._kubeconfig = kubeconfig or cluster.kubeconfig
        self._arguments = [*arguments, f"--lease-duration={lease_seconds}"]

    async def run(self):
        """A proxy outlives its process, since it may still hold that one's writes."""
        plane = self._cluster.control_plane
        async with AsyncExitStack() as exits:
            while True:
                if sum(member.alive for member in self.members) < self._wanted:
                    proxy = await exits.enter_async_context(FaultProxy(self._kubeconfig))
                    name = f"{self.name}-{len(self.members)}"
                    log = self._folder / f"{name}.log"
                    process = Replica(plane, self._arguments, proxy.kubeconfig, log)
                    exits.callback(process.kill)
                    self.members.append(Member(name, process, proxy))
                await asyncio.sleep(0.1)
                await self._cluster.wait_for(lambda: plane.running, 300)

    def stop(self):
        self._wanted = 0
        for member in self.members:
            if member.alive:
                member.expected_status = -signal.SIGKILL
                member.process.kill()

    async def leader(self, *, other_than=None):
        def serving():
            alive = (m for m in self.members if m.alive and m is not other_than)
            return next((member for member in alive if member.process.has_served), None)

        return await self._cluster.wait_for(serving, 120, what=f"a {self.name} to lead")

    def check(self):
        writes = sorted(
            (seen.time, member.name)
            for member in self.members
            for seen in member.proxy.requests()
            if seen.method not in ("GET", "WATCH") and "/leases" not in seen.path
        )
        found = check_turns("writes", [name for _, name in writes])
        for member in self.members:
            status, log = member.process.status, member.process.log
            if "Traceback" in log:
                found.append(f"{member.name} logged a traceback")
            if status not in (None, member.expected_status) and not (
                status == 2 and _EXCUSES.search(log)
            ):
                found.append(f"{member.name} exited with status {status}")
        return found
