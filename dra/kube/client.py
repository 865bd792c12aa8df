"""Reading and writing modelled objects. Writes are patches, so unmodelled fields survive."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from dra.api.base import Object, object_key
from dra.api.convert import decode, decode_page
from dra.api.errors import describe_invalid
from dra.api.kinds import Kind, kind_of
from dra.kube.errors import ApiError, Gone, NotFound
from dra.kube.served import Served
from dra.kube.transport import Params, Transport

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
PAGE_SIZE = 500
_DOTS = frozenset({".", ".."})
_quoted = lru_cache(maxsize=1024)(partial(quote, safe=""))


class Client:
    """Gets, lists and writes objects, in the versions that the cluster serves."""

    def __init__(self, transport: Transport, served: Served) -> None:
        self.served = served
        self.request = transport.request
        self.lines = transport.lines
        self.chunks = transport.chunks
        self.idle = transport.idle
        self.uncongested = transport.uncongested
        self.urgent_request = transport.urgent_request
        self.default_namespace = transport.namespace
        self._transport = transport

    def guard_with(self, guard: Callable[[], None]) -> None:
        """`guard` runs just before each write is sent, and returns only if it may be."""
        self._transport.guard = guard

    def guard(self) -> None:
        """For effects outside the cluster: returns only if a write could be sent now."""
        self._transport.guard()

    def path(self, kind: Kind[Any], namespace: str = "", name: str = "", part: str = "") -> str:
        return resource_path(self.served.api_version(kind), kind.plural, namespace, name, part)

    def decode(self, kind: Kind[T], raw: bytes) -> T:
        return decode(kind, self.served.api_version(kind), raw)

    async def get(self, kind: Kind[T], namespace: str, name: str) -> T | None:
        """A consistent read. None if there is no such object."""
        if not name:
            return None
        try:
            return self.decode(kind, await self.request("GET", self.path(kind, namespace, name)))
        except NotFound:
            return None

    async def list(
        self, kind: Kind[T], namespace: str = "", params: Params | None = None
    ) -> tuple[list[T], str]:
        """A consistent list, and the version to watch from. Unreadable objects are left out."""
        api_version = self.served.api_version(kind)
        items: list[T] = []
        paging: Params = {"limit": PAGE_SIZE}
        while True:
            query = {**(params or {}), **paging}
            try:
                raw = await self.request("GET", self.path(kind, namespace), None, query)
            except Gone:
                if "continue" not in paging:
                    raise
                items, paging = [], {}  # Paging outlasted etcd's history: take it in one piece.
                continue
            page = decode_page(kind, api_version, raw, partial(report_unreadable, kind))
            items += page.items
            if not page.metadata.continue_:
                return items, page.metadata.resource_version
            paging = {"limit": PAGE_SIZE, "continue": page.metadata.continue_}

    async def create(self, kind: Kind[T], body: Mapping[str, Any], *, dry_run: bool = False) -> T:
        typed = {"apiVersion": self.served.api_version(kind), "kind": kind.name, **body}
        path = self.path(kind, body["metadata"].get("namespace", ""))
        params = {"dryRun": "All"} if dry_run else None
        return self.decode(kind, await self.request("POST", path, typed, params))

    async def patch(
        self, obj: T, changes: Mapping[str, Any], part: str = "", content_type: str = MERGE_PATCH
    ) -> T:
        """Merge `changes` in. Raises Conflict unless the object is still as `obj` has it."""
        unchanged = {"resourceVersion": obj.metadata.resource_version}
        body = {**changes, "metadata": {**changes.get("metadata", {}), **unchanged}}
        return self.decode(kind_of(obj), await self.send_patch(obj, body, part, content_type))

    async def send_patch(self, obj: Object, body: object, part: str, content_type: str) -> bytes:
        path = self.path(kind_of(obj), obj.namespace, obj.name, part)
        return await self.request("PATCH", path, body, None, content_type)

    async def delete(self, obj: Object, *, if_unchanged: bool = False) -> None:
        """Delete this very object, never a successor of its name. One that is gone is fine."""
        preconditions = {"uid": obj.uid}
        if if_unchanged:
            preconditions["resourceVersion"] = obj.metadata.resource_version
        path = self.path(kind_of(obj), obj.namespace, obj.name)
        with suppress(NotFound):
            try:
                await self.request("DELETE", path, {"preconditions": preconditions})
            except ApiError as error:
                if if_unchanged or error.status != 409:
                    raise


def resource_path(
    api_version: str, plural: str, namespace: str = "", name: str = "", part: str = ""
) -> str:
    """Names may come from users' objects, so each stays one segment of the path."""
    # The server decodes %2F before it routes, so quoting would not keep a slash harmless.
    if "/" in namespace + plural + name or not _DOTS.isdisjoint((namespace, plural, name)):
        raise NotFound(404, f"no object can be called {object_key(namespace, name)}")
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    segments = ("namespaces" if namespace else "", namespace, plural, name, part)
    return "/".join((root, *map(_quoted, filter(None, segments))))


def report_unreadable(kind: Kind[Any], data: Mapping[str, Any], error: ValidationError) -> None:
    metadata = data.get("metadata", {})
    key = object_key(metadata.get("namespace", ""), metadata.get("name", ""))
    log.error("Ignoring %s %s, which cannot be read: %s", kind.name, key, describe_invalid(error))
