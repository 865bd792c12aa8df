"""The faults. Each returns whether it struck: one that caught no request does not count."""

import asyncio
import signal
import time
from functools import partial

_CLAIM, _STATUS = ("PATCH", "/resourceclaims/[^/]*$"), ("PATCH", "/resourceclaims/.*/status")
_WRITES = {
    "scheduler": [
        _CLAIM,
        _STATUS,
        _STATUS,
        ("POST", "/binding"),
        ("POST", "/resourceclaims$"),
        ("PATCH", "/pods/.*/status"),
        (None, "/podschedulingcontexts/"),
    ],
    "controller": [_CLAIM, _STATUS, _STATUS, ("PATCH", "/podschedulingcontexts/")],
}
_PATIENCE = 3.0


class Faults:
    def __init__(self, cluster, programs):
        self._cluster = cluster
        self._programs = programs
        # Name -> how many of it a round has, and the fault.
        self.on_processes = {
            "kill the leader": (2, partial(self._depose, self._kill)),
            "kill the leader, and land its writes later": (3, partial(self._depose, self._haunt)),
            "pause the leader beyond its lease": (2, partial(self._depose, self._pause)),
            "SIGTERM to the leader": (2, partial(self._depose, self._terminate)),
            "hang all of the leader's requests": (1, partial(self._depose, self._isolate)),
            "restart the API server": (1, self._restart),
        }
        self.on_requests = {
            "compact etcd": (4, self._compact),
            "drop answers to writes that landed": (13, partial(self._on_wire, _lose_answers)),
            "delay writes": (7, partial(self._on_wire, _delay)),
            "hang up on writes, and land them later": (12, partial(self._on_wire, _strand)),
            "answer 429": (7, partial(self._on_wire, partial(_fail, 429))),
            "answer 500": (7, partial(self._on_wire, partial(_fail, 500))),
            "cut watches": (6, self._cut_watches),
        }

    def _aim(self, rng, program):
        targets = _WRITES[program.name]
        if program.name == "scheduler" and self._cluster.minor < 31:  # It allocates nothing there.
            targets = targets[2:]
        return rng.choice(targets)

    async def _on_wire(self, make_rule, rng):
        program = rng.choice(self._programs)
        rule = make_rule(rng, (await program.leader()).proxy, *self._aim(rng, program))
        if await _within(_PATIENCE, lambda: rule.hits):
            # Long enough, at times, for all of a request's attempts to fail.
            await asyncio.sleep(rng.choice((0.2, 0.5, 2.0)))
        rule.lift()
        return rule.hits > 0

    async def _cut_watches(self, rng):
        proxy = (await rng.choice(self._programs).leader()).proxy
        # A watch that cannot go on has to list again.
        proxy.fail(410, "WATCH", times=rng.choice((0, 3, 10)))
        cut = proxy.cut_watches()
        await asyncio.sleep(0.3)
        return cut > 0

    async def _depose(self, how, rng):
        program = rng.choice(self._programs)
        async with program.turn:
            leader = await program.leader()
            struck = await how(rng, program, leader)
            if struck:
                await self._cluster.wait_for(lambda: not leader.alive, what="a leader to exit")
                await program.leader()
            return struck

    async def _kill(self, rng, program, leader):
        leader.expected_status = -signal.SIGKILL
        leader.process.kill()
        return True

    async def _haunt(self, rng, program, leader):
        rule = leader.proxy.hold(*self._aim(rng, program), times=None)
        if await _within(_PATIENCE, lambda: rule.hits):
            await asyncio.sleep(rng.uniform(0, 0.3))
            await self._kill(rng, program, leader)
            await program.leader()
            await asyncio.sleep(rng.uniform(0, 0.5))
        rule.lift()
        return not leader.alive

    async def _pause(self, rng, program, leader):
        """In the middle of a write, if one comes, so that it has something to go on with."""
        rule = leader.proxy.hold(*self._aim(rng, program))
        await _within(1, lambda: rule.hits)
        leader.process.signal(signal.SIGSTOP)
        rule.lift()
        await program.leader(other_than=leader)
        await asyncio.sleep(rng.uniform(0, 0.5))
        leader.process.signal(signal.SIGCONT)
        return True

    async def _terminate(self, rng, program, leader):
        leader.expected_status = 0
        leader.process.signal(signal.SIGTERM)
        return True

    async def _isolate(self, rng, program, leader):
        rule = leader.proxy.hold(times=None)
        await self._cluster.wait_for(lambda: not leader.alive, what="a cut-off leader to exit")
        await program.leader()
        rule.lift()
        return True

    async def _restart(self, rng):
        first, second = self._programs
        async with first.turn, second.turn:
            await asyncio.to_thread(self._cluster.control_plane.restart_api_server)
            for program in self._programs:
                await program.leader()
        return True

    async def _compact(self, rng):
        await asyncio.to_thread(self._cluster.control_plane.compact)
        return True


def _lose_answers(rng, proxy, method, path):
    return proxy.lose_answer(method, path, times=rng.choice((1, 3, None)))


def _delay(rng, proxy, method, path):
    return proxy.hold(method, path, times=rng.choice((1, None)))


def _strand(rng, proxy, method, path):
    return proxy.hold(method, path, times=rng.choice((1, None)), hang_up=True)


def _fail(status, rng, proxy, method, path):
    method = rng.choice((method, None))  # The reads that settle doubt fail too.
    return proxy.fail(status, method, path, times=rng.choice((2, None)))


async def _within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return condition()
