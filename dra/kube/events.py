"""Kubernetes events, sent behind more urgent writes from a bounded buffer.

Warnings and preemptions are sent before routine events. A full buffer drops a routine event if it
has one. Among its equals it drops the oldest of the most common reason, so that a flood of
FailedScheduling cannot push out an AllocatedTwice.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache

from dra.api.base import Object, format_time
from dra.api.kinds import kind_of
from dra.api.text import printable
from dra.kube.client import MERGE_PATCH, Client, resource_path
from dra.kube.errors import ApiError, Conflict, NotFound

log = logging.getLogger(__name__)

_MOST_WAITING = 4096
_MOST_REMEMBERED = 4096
_LONGEST_MESSAGE = 1024


class _EventKey(NamedTuple):
    """What makes two events repeats of one another."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    type: str
    reason: str
    message: str

    @property
    def routine(self) -> bool:
        # Preempted is of type Normal, as kube-scheduler has it, yet it is all that a victim gets.
        return self.type == "Normal" and self.reason != "Preempted"


class _EventBuffer:
    """The events that wait to be sent."""

    def __init__(self) -> None:
        # By (routine, reason), oldest first: each event's place in line, and how often it came.
        self._queues: dict[tuple[bool, str], OrderedDict[_EventKey, tuple[int, int]]] = {}
        self._places = count()
        self.size = 0

    def add(self, event: _EventKey) -> None:
        queue = self._queues.setdefault((event.routine, event.reason), OrderedDict())
        place, times = queue.get(event, (next(self._places), 0))
        queue[event] = place, times + 1
        self.size += not times

    def pop_next(self) -> tuple[_EventKey, int]:
        queues = self._queues
        return self._pop(min(queues, key=lambda key: (key[0], next(iter(queues[key].values())))))

    def pop_least_needed(self) -> tuple[_EventKey, int]:
        return self._pop(max(self._queues, key=lambda key: (key[0], len(self._queues[key]))))

    def _pop(self, key: tuple[bool, str]) -> tuple[_EventKey, int]:
        event, (_, times) = self._queues[key].popitem(last=False)
        if not self._queues[key]:
            del self._queues[key]
        self.size -= 1
        return event, times


@dataclass
class _Series:
    """The stored Event whose count a repeat raises."""

    name: str
    count: int = 0


class Recorder:
    """Sends events. Repeats of one raise its count. `dropped` counts those that were lost."""

    def __init__(
        self,
        client: Client,
        component: str,
        wait_for_turn: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._client = client
        self._component = component
        self._wait_for_turn = wait_for_turn
        self.dropped = 0
        self._waiting = _EventBuffer()
        self._sent: LRUCache[_EventKey, _Series] = LRUCache(_MOST_REMEMBERED)
        self._work = asyncio.Event()

    def record(
        self, about: Object, type: Literal["Normal", "Warning"], reason: str, message: str
    ) -> None:
        kind = kind_of(about)
        subject = (self._client.served.api_version(kind), kind.name, about.namespace, about.name)
        event = _EventKey(*subject, about.uid, type, reason, printable(message, _LONGEST_MESSAGE))
        self._waiting.add(event)
        if self._waiting.size > _MOST_WAITING:
            self.dropped += self._waiting.pop_least_needed()[1]
        self._work.set()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            if self._wait_for_turn:
                await self._wait_for_turn()
            event, times = self._waiting.pop_next()
            if not self._waiting.size:
                self._work.clear()
            try:
                await self._send(event, times)
            except ApiError as error:
                self.dropped += times
                log.warning("Dropped the event %s of %s: %s", event.reason, event.name, error)

    async def _send(self, event: _EventKey, times: int) -> None:
        namespace = event.namespace or "default"
        now = format_time(time.time())
        series = self._sent.pop(event, None)
        if series:
            path = resource_path("v1", "events", namespace, series.name)
            repeat = {"count": series.count + times, "lastTimestamp": now}
            try:
                await self._client.request("PATCH", path, repeat, None, MERGE_PATCH)
            except NotFound:
                series = None  # Events expire.
        if not series:
            series = _Series(f"{event.name[:230].rstrip('.-')}.{time.time_ns():x}")
            body = self._body(event, series.name, times, now)
            with suppress(Conflict):  # With an attempt of our own, whose answer was lost.
                await self._client.request("POST", resource_path("v1", "events", namespace), body)
        series.count += times
        self._sent[event] = series

    def _body(self, event: _EventKey, name: str, count: int, now: str) -> dict[str, Any]:
        return {
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": event.api_version,
                "kind": event.kind,
                "namespace": event.namespace,
                "name": event.name,
                "uid": event.uid,
            },
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": count,
        }
