"""What a guest can learn of the scheduler, and do to it, whichever pod it works on."""

import logging
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from dra.api import kinds
from dra.api.base import ObjectMeta
from dra.api.errors import describe_invalid
from dra.api.text import printable
from dra.scheduler.framework import Handle
from dra.scheduler.wasm.errors import GuestError
from dra.scheduler.wasm.protobuf_cache import ProtobufCache

log = logging.getLogger(__name__)

# For a pod that no event may come for.
RETRY_SECONDS = 10.0
# By the ABI's severity. A guest's "fatal" ends nothing.
_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR, logging.ERROR)
_LONGEST_LINE, _LONGEST_EVENT_REASON = 2000, 128

_Name = Annotated[str, Field(max_length=253)]


class _GuestEventSubject(BaseModel):
    kind: _Name = Field("", alias="Kind")
    namespace: _Name = Field("", alias="Namespace")
    name: _Name = Field("", alias="Name")
    uid: _Name = Field("", alias="UID")


class _GuestEvent(BaseModel):
    regarding: _GuestEventSubject = Field(alias="RegardingReference")
    type: str = Field("", alias="Eventtype")
    reason: str = Field("", alias="Reason")
    action: str = Field("", alias="Action")
    note: str = Field("", alias="Note")


class HostServices:
    """What the host functions call.

    Without a cluster, as when a config is checked, there are no nodes and events go nowhere.
    """

    def __init__(self, name: str, config: bytes, handle: Handle) -> None:
        self.name = name
        self.config = config
        self._handle = handle
        self._protobufs = handle.connection and ProtobufCache.of(handle.connection)

    def node(self, name: str) -> bytes:
        return self._protobufs.node(name) if self._protobufs else b""

    def node_list(self) -> bytes:
        return self._protobufs.node_list() if self._protobufs else b""

    def image_states(self, name: str) -> object:
        return self._protobufs.image_states(name) if self._protobufs else {}

    def waiting_pod(self, uid: str) -> bytes | None:
        held = self._handle.waiting.get(uid)
        if not (held and held.undecided and self._protobufs):
            return None
        if (data := self._protobufs.pods.get(held.pod)) is None:
            raise GuestError("it asked for a waiting pod whose protobuf has not arrived")
        return data

    def reject_waiting_pod(self, uid: str) -> bool:
        held = self._handle.waiting.get(uid)
        if not (held and held.undecided):
            return False
        held.reject(self.name, f"{self.name} rejected the pod while it waited", RETRY_SECONDS)
        return True

    def log_severity(self) -> int:
        """The least that is logged."""
        return sum(not log.isEnabledFor(level) for level in _LEVELS)

    def log(self, severity: int, line: str) -> None:
        level = _LEVELS[min(severity, len(_LEVELS) - 1)]
        log.log(level, "Plugin %s: %s", self.name, printable(line[:_LONGEST_LINE]))

    def record_event(self, encoded: bytes) -> None:
        try:
            event = _GuestEvent.model_validate_json(encoded)
        except ValidationError as error:
            raise GuestError(f"its event is malformed: {describe_invalid(error)}") from error
        about, live = event.regarding, self._handle.connection
        if live is None:
            return
        kind = kinds.BY_NAME.get(about.kind)
        if kind is None or kind not in live.client.served or not about.name:
            self.log(1, f"dropped an event about the unknown object {about.kind} {about.name}")
            return
        metadata = ObjectMeta(name=about.name, namespace=about.namespace, uid=about.uid)
        live.events.record(
            kind.model.model_construct(metadata=metadata),
            "Warning" if event.type == "Warning" else "Normal",
            printable(event.reason[:_LONGEST_LINE], _LONGEST_EVENT_REASON),
            (event.note or event.action)[:_LONGEST_LINE],
        )
