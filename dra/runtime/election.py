"""Choosing one leader among replicas, through Leases.

A leader may act until two thirds of the duration after it *sent* its last successful renewal. A
standby takes over a whole duration after it *saw* that renewal. So their terms never overlap,
whatever the delays, as long as their clocks run at about the same rate.

Release 0.1 holds its Lease in the namespace of its pod or context. To exclude such a copy, a
candidate also holds the Leases of the same name in its own namespace, and wherever one is as old as
the main one. Younger ones do not count, or a tenant could stop dra by creating one.
"""

import asyncio
import logging
import math
import socket
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from dra.api.errors import InputError
from dra.api.text import printable
from dra.kube import ApiError, Client, Conflict, NotFound
from dra.kube.lease import LeaseClient, LeaseRecord
from dra.runtime.lifecycle import background

log = logging.getLogger(__name__)

# As parts of the duration. A term has to cover two answers, that of the renewal which began it and
# that of the next, so a longer time-out would not help with a server that stays slow.
_TERM, _REQUEST_TIMEOUT, _RENEW_EVERY, _RETRY_EVERY = 2 / 3, 1 / 3, 2 / 15, 1 / 30
# So that a handover is prompt whatever the duration.
_LONGEST_RETRY_SECONDS = 0.5
# An API server that has just restarted forbids requests until it has read the roles.
_RESTART_SECONDS = 30.0


def uptime() -> float:
    """Seconds on a clock that goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


@dataclass(eq=False)
class _LeaseState:
    """What a candidate knows of one Lease."""

    lease: LeaseClient
    record: LeaseRecord | None = None
    # The holder that we last saw, and when its right runs out unless it renews.
    rival: str = ""
    taken_until: float = -math.inf
    ours_until: float = -math.inf


class Election:
    """Leads with all of its leases or with none, so that no two candidates wait for each other.

    `on_lost(why)` is called from wherever the loss is first noticed, and must not return. With
    `own_namespace`, it also holds the Leases that release 0.1 may use.
    """

    def __init__(
        self,
        client: Client,
        leases: Sequence[tuple[str, str]],
        duration: int,
        on_lost: Callable[[str], NoReturn],
        clock: Callable[[], float] = uptime,
        own_namespace: str | None = None,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self.leading = False
        self._client = client
        self._duration = duration
        self._own_namespace = own_namespace
        self._main = [self._new_state(*key) for key in sorted(set(leases))]
        self._states = list(self._main)
        self._retry_seconds = min(duration * _RETRY_EVERY, _LONGEST_RETRY_SECONDS)
        self._on_lost = on_lost
        self._clock = clock
        self._said = ""

    @property
    def leases(self) -> list[str]:
        return [state.lease.key for state in self._states]

    def seconds_left(self) -> float:
        return min(state.ours_until for state in self._states) - self._clock()

    def check(self) -> None:
        """Returns only if this process may act now."""
        for state in self._states:
            if self._clock() >= state.ours_until:
                term = self._duration * _TERM
                self._on_lost(f"the lease {state.lease.key} was not renewed within {term:.3g} s")

    async def win(self, on_standby: Callable[[], None] = lambda: None) -> None:
        """Wait for our turn. Raises InputError if the cluster refuses the requests."""
        last_outage = -math.inf
        while True:
            try:
                taken = await self._taken()
                # Only now, since a standby looks often and a list costs the server more.
                if not taken and self._own_namespace:
                    await self._find_namesakes(self._own_namespace)
                    taken = await self._taken()
                if not taken and await self._take_all():
                    self.leading = True
                    log.info("Leading as %s, with %s", self.identity, ", ".join(self.leases))
                    return
                if taken:
                    self._say(logging.INFO, f"{taken[0].rival} holds {taken[0].lease.key}")
                    on_standby()
            except ApiError as error:
                if error.transient:
                    last_outage = self._clock()
                restarting = error.status == 403 and self._clock() < last_outage + _RESTART_SECONDS
                if not (error.transient or error.status == 401 or restarting):
                    raise InputError(
                        f"Cannot use the lease {', '.join(self.leases)}: {error}. Grant this "
                        "account get, list and update on Leases of that name in all namespaces, "
                        "and create where one is missing. Or give every copy the same "
                        "--lease NAMESPACE/NAME, which needs no rights outside that namespace."
                    ) from error
                self._say(logging.WARNING, str(error))
            await asyncio.sleep(self._retry_seconds)

    async def keep(self) -> None:
        """Renew until cancelled."""
        async with background() as tasks:
            for state in self._states:
                tasks.start(self._renew(state))
            while True:
                self.check()
                await asyncio.sleep(min(self.seconds_left(), self._duration * _RENEW_EVERY))

    async def resign(self) -> None:
        """Let a standby take over at once. If that fails, the leases run out by themselves."""
        self.leading = False
        for state in self._states:
            state.ours_until = -math.inf
        for state in reversed(self._states):
            try:
                await self._release(state)
            except ApiError as error:
                log.warning("The lease %s is left to run out: %s", state.lease.key, error)

    def _new_state(self, namespace: str, name: str) -> _LeaseState:
        return _LeaseState(
            LeaseClient(self._client, namespace, name, self._duration * _REQUEST_TIMEOUT)
        )

    async def _taken(self) -> list[_LeaseState]:
        for state in self._states:
            self._note(state, await state.lease.read())
        return [state for state in self._states if self._clock() < state.taken_until]

    async def _find_namesakes(self, own_namespace: str) -> None:
        known = {(each.lease.namespace, each.lease.name): each for each in self._states}
        states = list(self._main)
        for lease in (each.lease for each in self._main):
            others = {own_namespace, *await lease.namespaces_with_older()} - {lease.namespace}
            for key in ((namespace, lease.name) for namespace in sorted(others)):
                states.append(known.get(key) or self._new_state(*key))
        self._states = states

    def _note(self, state: _LeaseState, record: LeaseRecord | None) -> None:
        # A lease that has vanished is waited out too, as its holder may not know yet.
        if record and record.holder in ("", self.identity):
            state.taken_until = -math.inf
        elif record and not (state.record and state.record.spec == record.spec):
            state.rival = record.holder
            state.taken_until = self._clock() + (record.duration or self._duration)
        elif record is None and state.record and state.record.holder not in ("", self.identity):
            state.taken_until = self._clock() + (state.record.duration or self._duration)
        state.record = record

    async def _take_all(self) -> bool:
        for state in list(self._states):
            try:
                await self._hold(state)
            except ApiError as error:
                if isinstance(error, NotFound) and not state.record and state not in self._main:
                    self._states.remove(state)  # Its namespace does not exist, so nobody holds it.
                    continue
                outrun = isinstance(error, Conflict) or (
                    isinstance(error, NotFound) and state.record
                )
                # If the answer was lost, the next look shows whether it is ours.
                if not error.transient:
                    await self.resign()
                if outrun:
                    return False
                raise
        return self.seconds_left() > 0

    async def _hold(self, state: _LeaseState) -> None:
        sent = self._clock()
        record = await state.lease.hold(state.record, self.identity, self._duration)
        if self.leading:
            self.check()  # A term that has ended stays ended.
        state.record, state.ours_until = record, sent + self._duration * _TERM

    async def _renew(self, state: _LeaseState) -> None:
        sure = True
        while True:
            # From when the last one was sent: a slow answer has used up the pause already.
            due = state.ours_until - self._duration * (_TERM - _RENEW_EVERY)
            await asyncio.sleep(due - self._clock() if sure else self._retry_seconds)
            self.check()
            try:
                if not sure:
                    state.record = await state.lease.read()
                    if state.record is None or state.record.holder != self.identity:
                        self._on_lost(f"the lease {state.lease.key} was deleted, or taken from us")
                await self._hold(state)
                sure = True
            except ApiError as error:
                if sure:
                    log.warning("Cannot renew the lease %s yet: %s", state.lease.key, error)
                sure = False

    async def _release(self, state: _LeaseState) -> None:
        # A renewal that was cut short may land between the read and the write, but only once.
        for last in (False, True):
            record = await state.lease.read()
            try:
                if record and record.holder == self.identity:
                    await state.lease.release(record)
                return
            except Conflict:
                if last:
                    raise

    def _say(self, level: int, why: str) -> None:
        if why != self._said:
            self._said = why
            log.log(level, "Standing by: %s", printable(why, 500))
