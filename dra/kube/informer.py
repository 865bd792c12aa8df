"""A local copy of one kind, kept current by list and watch.

An object never goes back to an older state, whether the news comes from the watch, from a list
or from the answer to one of our own writes.
"""

import asyncio
import json
import logging
import random
import re
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from http import HTTPStatus
from typing import Generic, TypeVar

from pydantic import ValidationError

from dra.api.base import Object, object_key, revision
from dra.api.errors import InputError
from dra.api.kinds import Kind
from dra.api.nesting import loads
from dra.kube.client import Client, report_unreadable
from dra.kube.errors import ApiError, Gone, NotFound, error_from
from dra.kube.transport import Params, pause

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

_WATCH_SECONDS = (120, 240)
_LONGEST_PAUSE = 3.0
_UNSERVED_PAUSE, _UNAWAITED_PAUSE = 2.0, 60.0
_STORED_AT_ONCE = 100
_EVENT_START, _EVENT_MIDDLE = b'{"type":"', b'","object":'
# How the server begins an object of a built-in kind. Any other beginning is decoded in full.
_HEAD = re.compile(
    rb'\{"kind":"\w+","apiVersion":"[\w./]+","metadata":\{"name":"([\w.-]+)",'
    rb'(?:"generateName":"[\w.-]*",)?(?:"namespace":"([\w-]+)",)?'
    rb'"uid":"[\w-]+","resourceVersion":"(\d+)"'
)


class Informer(Generic[T]):
    """Keeps `objects` current, and tells its subscribers of each change."""

    def __init__(
        self,
        client: Client,
        kind: Kind[T],
        *,
        namespace: str = "",
        params: Params | None = None,
        optional: bool = False,
    ) -> None:
        """An `optional` kind has no objects for as long as the cluster does not serve it."""
        self.kind = kind
        self._optional = optional
        self.objects: dict[str, T] = {}
        self.synced = asyncio.Event()
        # While this is clear, a kind that is not served is looked for less often.
        self.awaited = asyncio.Event()
        self.awaited.set()
        self._client = client
        self._namespace = namespace
        self._params = dict(params or {})
        self._handlers: list[Callable[[T | None, T | None], None]] = []
        # Every change up to this version has been seen.
        self._version = ""
        self._refused = False
        self._observed_during_list: set[str] | None = None

    def subscribe(self, handler: Callable[[T | None, T | None], None]) -> None:
        """`handler(old, new)` runs after each change; None stands for "does not exist"."""
        self._handlers.append(handler)

    def observe(self, obj: T) -> T:
        """Take in the answer to a write or a read, without waiting for the watch."""
        if obj.revision > revision(self._version):
            self._advance(obj)
            if self._observed_during_list is not None:
                self._observed_during_list.add(obj.key)
        return obj

    def observe_answer(self, raw: bytes) -> T:
        """The same, undecoded: the watch has often brought this very state already."""
        known, version = self._known(raw)
        if known and known.metadata.resource_version == version:
            return known
        return self.observe(self._client.decode(self.kind, raw))

    async def reread(self, obj: Object) -> T | None:
        """This object as it is now; None if it is gone, or if another has its name."""
        current = await self._client.get(self.kind, obj.namespace, obj.name)
        if current:
            self.observe(current)
        return current if current and current.uid == obj.uid else None

    async def run(self) -> None:
        """Until cancelled. Raises InputError if the first list is refused."""
        failures = 0
        current = False
        while True:
            started = time.monotonic()
            try:
                if not current:
                    await self._list()
                    current = True
                await self._watch()
            except Gone:
                current = False
            except ApiError as error:
                # Another project's PodGroups concern only the pods that name one.
                forbidden = error.status == HTTPStatus.FORBIDDEN and bool(self.kind.versions)
                if forbidden or (self._optional and isinstance(error, NotFound)):
                    current = False
                    await self._do_without(error if forbidden else None)
                    continue
                if not self.synced.is_set() and not error.transient:
                    raise InputError(
                        f"Cannot list {self.kind.plural}: {error}. "
                        "Grant this account get, list and watch on them."
                    ) from error
                # After a restore from backup, the server has never heard of our version.
                current = current and "Too large resource version" not in str(error)
                log.warning("Watching %s failed; trying again: %s", self.kind.plural, error)
            except (ValueError, KeyError) as error:
                current = False
                log.warning(
                    "Unreadable answer about %s; listing again: %r", self.kind.plural, error
                )
            failures = failures + 1 if time.monotonic() - started < _LONGEST_PAUSE else 0
            if failures:
                await asyncio.sleep(min(pause(failures), _LONGEST_PAUSE))

    async def run_until_failure(self) -> None:
        """For those who must know when they may be missing a change. Raises ApiError."""
        try:
            while True:
                await self._list()
                with suppress(Gone):
                    while True:
                        await self._watch()
                        await asyncio.sleep(pause(1))
        except (ValueError, KeyError) as error:
            raise ApiError(0, f"unreadable answer about {self.kind.plural}: {error!r}") from error

    async def _do_without(self, refusal: ApiError | None) -> None:
        if refusal and not self._refused:
            log.warning("Going on without %s until they may be read: %s", self.kind.plural, refusal)
        elif self._version or not (self.synced.is_set() or self.kind.versions):
            log.info("The cluster does not serve %s; going on until it does", self.kind.plural)
        self._refused = refusal is not None
        self._version = ""
        for key in list(self.objects):
            self._notify(self.objects.pop(key), None)
        self.synced.set()
        await asyncio.sleep(_UNSERVED_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNAWAITED_PAUSE - _UNSERVED_PAUSE):
                await self.awaited.wait()

    async def _list(self) -> None:
        served = self._client.served
        if self._optional and self.kind not in served:
            await served.discover_custom(self._client.request, self.kind)
            if self.kind not in served:
                raise NotFound(404, f"{self.kind.plural} are not served")
        observed = self._observed_during_list = set()
        try:
            items, version = await self._client.list(self.kind, self._namespace, self._params)
        finally:
            self._observed_during_list = None
        newer = {k for k in observed if self.objects[k].revision > revision(version)}
        listed = {item.key: item for item in items}
        self._version = version
        for key in self.objects.keys() - listed.keys() - newer:
            self._notify(self.objects.pop(key), None)
        if not self.synced.is_set():
            await self._fill(items)
            return
        # In one go: half a list could show a device as free that has only changed hands.
        for key, item in listed.items():
            known = self.objects.get(key)
            if key not in newer and (known is None or known.revision != item.revision):
                self._store(item)

    async def _fill(self, items: list[T]) -> None:
        """Nobody decides by the first list until it is whole, so a lease can be renewed between."""
        for count, item in enumerate(items, 1):
            self._advance(item)
            if count % _STORED_AT_ONCE == 0:
                await asyncio.sleep(0)
        self.synced.set()

    async def _watch(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        params: Params = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": seconds,
        }
        # The longer time-out of our own ends a connection that died without a word.
        lines = self._client.lines(
            self._client.path(self.kind, self._namespace), params, seconds + 15
        )
        async with aclosing(lines):
            async for line in lines:
                self._apply(*_split_event(line))

    def _apply(self, change: str, raw: bytes) -> None:
        if change == "ERROR":
            raise error_from(loads(raw).get("code", 500), raw)
        if change == "BOOKMARK":
            self._version = loads(raw)["metadata"]["resourceVersion"]
            return
        if change != "DELETED":
            known, version = self._known(raw)
            if known and known.revision >= int(version):  # The echo of one of our own writes.
                self._version = version
                return
        try:
            obj: Object = self._client.decode(self.kind, raw)
        except ValidationError as error:
            report_unreadable(self.kind, loads(raw), error)
            obj = Object.model_validate({"metadata": loads(raw)["metadata"]})
        self._version = obj.metadata.resource_version
        if change == "DELETED":
            known = self.objects.get(obj.key)
            if known and (known.uid == obj.uid or known.revision <= obj.revision):
                self._notify(self.objects.pop(obj.key), None)
        elif isinstance(obj, self.kind.model):
            self._advance(obj)

    def _known(self, raw: bytes) -> tuple[T | None, str]:
        """Our copy of this object and the version of `raw`, if its beginning tells."""
        if not (head := _HEAD.match(raw)):
            return None, ""
        name, namespace, version = map(bytes.decode, head.groups(b""))
        return self.objects.get(object_key(namespace, name)), version

    def _advance(self, obj: T) -> None:
        known = self.objects.get(obj.key)
        if known is None or known.revision < obj.revision:
            self._store(obj)

    def _store(self, obj: T) -> None:
        known = self.objects.get(obj.key)
        if known and known.uid != obj.uid:
            self._notify(self.objects.pop(obj.key), None)
            known = None
        self.objects[obj.key] = obj
        self._notify(known, obj)

    def _notify(self, old: T | None, new: T | None) -> None:
        for handler in self._handlers:
            try:
                handler(old, new)
            except Exception:
                changed = new or old
                log.exception("Failed to handle %s %s", self.kind, changed and changed.key)


def _split_event(line: bytes) -> tuple[str, bytes]:
    """Cuts the object out as bytes where it can, so that it is parsed only once."""
    head, found, rest = line.partition(_EVENT_MIDDLE)
    change = head.removeprefix(_EVENT_START)
    if found and change.isalpha() and rest.endswith(b"}"):
        return change.decode(), rest[:-1]
    event = loads(line)
    return event["type"], json.dumps(event["object"]).encode()
