"""Objects as the API server encodes them in protobuf, kept whole and current by list and watch.

Only the envelopes and the metadata are read, so no field is lost.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from dra.api.base import Object, object_key, revision
from dra.api.kinds import Kind
from dra.kube.client import PAGE_SIZE, Client
from dra.kube.errors import ApiError, Gone
from dra.kube.transport import Params, pause
from dra.scheduler.wasm import messages

log = logging.getLogger(__name__)

_MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_LIST_SECONDS = 60
_WATCH_SECONDS = 180
_LONGEST_PAUSE = 3.0


def _unwrap(envelope: bytes) -> bytes:
    if not envelope.startswith(_MAGIC):
        raise DecodeError("the answer is not Kubernetes protobuf")
    return bytes(messages.Envelope.FromString(envelope[len(_MAGIC) :]).content)


class EncodedObject(NamedTuple):
    key: str
    uid: str
    version: str
    data: bytes

    @staticmethod
    def of(data: bytes) -> "EncodedObject":
        metadata = messages.Object.FromString(data).metadata
        key = object_key(metadata.namespace, metadata.name)
        return EncodedObject(key, metadata.uid, metadata.resource_version, data)


class ProtobufInformer:
    """Holds the newest version of each object that exists, and nothing else."""

    def __init__(self, client: Client, kind: Kind[Any], on_change: Callable[[str], None]) -> None:
        """`on_change(key)` runs after an object has come, changed or gone."""
        self.objects: dict[str, EncodedObject] = {}
        # Selectors. Set before `run`.
        self.params: Params = {}
        self._client = client
        self._kind = kind
        self._on_change = on_change
        # To watch from. Empty when a list is due.
        self._version = ""

    def get(self, obj: Object) -> bytes | None:
        """This very object, unless it has yet to arrive in a version as new as `obj`."""
        known = self.objects.get(obj.key)
        if known and known.uid == obj.uid and revision(known.version) >= obj.revision:
            return known.data
        return None

    async def run(self) -> None:
        """Until cancelled."""
        failures = 0
        while True:
            retry_freely_at = time.monotonic() + _LONGEST_PAUSE
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except (ApiError, DecodeError) as error:
                # Only a broken connection says nothing against our version.
                if not (isinstance(error, ApiError) and error.status == 0):
                    self._version = ""
                if not isinstance(error, Gone):
                    log.warning("Cannot read %s as protobuf yet: %s", self._kind.plural, error)
            if time.monotonic() < retry_freely_at:
                failures += 1
                await asyncio.sleep(min(pause(failures), _LONGEST_PAUSE))
            else:
                failures = 0

    def _read(self, params: Params, seconds: float) -> aclosing[AsyncGenerator[bytes, None]]:
        path = self._client.path(self._kind)
        return aclosing(self._client.chunks(path, {**self.params, **params}, seconds, _MEDIA_TYPE))

    async def _list(self) -> None:
        listed: dict[str, EncodedObject] = {}
        paging: Params = {"limit": PAGE_SIZE}
        while True:
            async with self._read(paging, _LIST_SECONDS) as chunks:
                answer = b"".join([chunk async for chunk in chunks])
            page = messages.ObjectList.FromString(_unwrap(answer))
            listed.update((item.key, item) for item in map(EncodedObject.of, page.items))
            if not (token := page.metadata.continue_token):
                break
            paging = {**paging, "continue": token}
        former, self.objects, self._version = self.objects, listed, page.metadata.resource_version
        for key in former | listed:
            if former.get(key) != listed.get(key):
                self._on_change(key)

    async def _watch(self) -> None:
        params: Params = {"watch": "true", "allowWatchBookmarks": "true"}
        params = {**params, "resourceVersion": self._version, "timeoutSeconds": _WATCH_SECONDS}
        stream = bytearray()
        async with self._read(params, _WATCH_SECONDS + 15) as chunks:
            async for chunk in chunks:
                stream += chunk
                # Each event follows its length, in four bytes.
                while len(stream) >= (end := 4 + int.from_bytes(stream[:4], "big")):
                    self._apply(bytes(stream[4:end]))
                    del stream[:end]

    def _apply(self, encoded: bytes) -> None:
        event = messages.WatchEvent.FromString(encoded)
        change, data = event.type, _unwrap(event.object.envelope)
        if change == "ERROR":
            raise Gone(410, messages.Status.FromString(data).message)
        obj = EncodedObject.of(data)
        self._version = obj.version
        if change == "BOOKMARK":
            return
        if change == "DELETED":
            self.objects.pop(obj.key, None)
        else:
            self.objects[obj.key] = obj
        self._on_change(obj.key)
