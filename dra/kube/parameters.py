"""Reading the objects that `parametersRef` names, and watching them while someone waits.

Users choose these names, and the controller may read more than they may. So a claim reaches only
ConfigMaps and namespaced custom resources in its own namespace.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from dra.api.base import Object, object_key, revision
from dra.api.claims import ParametersRef
from dra.api.errors import InputError
from dra.api.kinds import Kind
from dra.api.nesting import loads
from dra.kube.client import Client
from dra.kube.errors import ApiError, NotFound
from dra.kube.informer import Informer

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

# With `Object` as the model, a watch keeps nothing but metadata.
_CONFIG_MAP = Kind("ConfigMap", "configmaps", Object, "v1", namespaced=True)
_CUSTOM_GROUP = re.compile(r"[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)+")
_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")
# An unused watch stays this long, so that a stream of pods does not list for each.
_IDLE_SECONDS = 60.0


class ParametersError(Exception):
    """Why parameters cannot be used. `watched` says that the remedy will be noticed."""

    def __init__(self, message: str, *, watched: bool = True) -> None:
        super().__init__(message)
        self.watched = watched


@dataclass
class _Watch:
    """The informer for one kind of parameters in one scope, and who waits on it."""

    informer: Informer[Object]
    task: asyncio.Task[None]
    # Object key -> reader -> what it last got.
    reads: dict[str, dict[Any, "_Read"]] = field(default_factory=dict)
    ending: asyncio.TimerHandle | None = None


@dataclass
class _Read:
    """What one reader last got of one parameters object."""

    scope: tuple[str, str]
    key: str
    revision: int = 0
    content: dict[str, Any] | None = None


class ParameterReader(Generic[K]):
    """Calls `on_change(reader)` when an object that `reader` has read changes, until `forget`."""

    def __init__(self, client: Client, on_change: Callable[[K], None]) -> None:
        self._client = client
        self._on_change = on_change
        self._watches: dict[tuple[str, str], _Watch] = {}
        self._reads: dict[K, dict[tuple[ParametersRef, bool], _Read]] = {}

    async def for_claim(self, reader: K, ref: ParametersRef, namespace: str) -> dict[str, Any]:
        return await self._read(reader, ref.replace(namespace=namespace), confined=True)

    async def for_class(self, reader: K, ref: ParametersRef) -> dict[str, Any]:
        return await self._read(reader, ref, confined=False)

    def forget(self, reader: K) -> None:
        for read in self._reads.pop(reader, {}).values():
            self._drop(reader, read)

    async def close(self) -> None:
        for reader in list(self._reads):
            self.forget(reader)
        await asyncio.gather(*map(self._end, list(self._watches)), return_exceptions=True)

    async def _read(self, reader: K, ref: ParametersRef, *, confined: bool) -> dict[str, Any]:
        """A reader's first read is consistent. Later ones are as fresh as the watch."""
        earlier = self._reads.get(reader, {}).get((ref, confined))
        if earlier and earlier.content is not None and self._is_current(earlier):
            return earlier.content
        what = f"{ref.kind} {object_key(ref.namespace, ref.name)}"
        try:
            kind = await self._kind(ref, confined)
            namespace = ref.namespace if kind.namespaced else ""
            read = self._follow(reader, (ref, confined), kind, namespace)
            try:
                path = self._client.path(kind, namespace, ref.name)
                found = loads(await self._client.request("GET", path))
            except NotFound:
                raise ParametersError(f"{what} does not exist") from None
        except ApiError as error:
            if error.transient:
                raise
            raise ParametersError(f"{what} cannot be read: {error}", watched=False) from error
        read.revision = revision(found["metadata"].get("resourceVersion", ""))
        read.content = _content(kind, found)
        return read.content

    async def _kind(self, ref: ParametersRef, confined: bool) -> Kind[Object]:
        if not ref.name:
            raise ParametersError("parametersRef has no name")
        if (ref.api_group, ref.kind) == ("", "ConfigMap"):
            kind = _CONFIG_MAP
        elif _CUSTOM_GROUP.fullmatch(ref.api_group):
            kind = await self._discover(ref)
        else:
            raise ParametersError(
                f"a {ref.kind} cannot hold parameters; use a ConfigMap, or a custom resource "
                "with its apiGroup"
            )
        if confined and not kind.namespaced:
            raise ParametersError(
                f"{ref.kind} is cluster-wide; a claim's parameters must be in its own namespace"
            )
        if kind.namespaced and not ref.namespace:
            raise ParametersError(f"parametersRef needs the namespace of {ref.kind} {ref.name}")
        return kind

    async def _discover(self, ref: ParametersRef) -> Kind[Object]:
        group = await self._discovery(ref.api_group)
        for version in filter(None, (group.get("preferredVersion"), *group.get("versions", ()))):
            api_version = version["groupVersion"]
            for each in (await self._discovery(api_version)).get("resources") or ():
                if each["kind"] == ref.kind and "/" not in each["name"]:
                    return Kind(ref.kind, each["name"], Object, api_version, each["namespaced"])
        raise ParametersError(
            f"the cluster has no kind {ref.kind} in {ref.api_group}; install its CRD", watched=False
        )

    async def _discovery(self, path: str) -> dict[str, Any]:
        try:
            return dict(loads(await self._client.request("GET", f"/apis/{path}")))
        except NotFound:
            return {}

    def _is_current(self, read: _Read) -> bool:
        seen = self._watches[read.scope].informer.objects.get(read.key)
        return seen is not None and seen.revision <= read.revision

    def _follow(
        self, reader: K, target: tuple[ParametersRef, bool], kind: Kind[Object], namespace: str
    ) -> _Read:
        reads = self._reads.setdefault(reader, {})
        if earlier := reads.pop(target, None):
            self._drop(reader, earlier)
        scope = (self._client.path(kind), namespace)
        watch = self._watches.get(scope) or self._begin(scope, kind)
        if watch.ending:
            watch.ending.cancel()
        read = reads[target] = _Read(scope, object_key(namespace, target[0].name))
        watch.reads.setdefault(read.key, {})[reader, id(read)] = read
        return read

    def _drop(self, reader: K, read: _Read) -> None:
        watch = self._watches[read.scope]
        del watch.reads[read.key][reader, id(read)]
        if not watch.reads[read.key]:
            del watch.reads[read.key]
        if not watch.reads:
            loop = asyncio.get_running_loop()
            watch.ending = loop.call_later(_IDLE_SECONDS, self._end, read.scope)

    def _begin(self, scope: tuple[str, str], kind: Kind[Object]) -> _Watch:
        informer = Informer(self._client, kind, namespace=scope[1])
        watch = self._watches[scope] = _Watch(informer, asyncio.create_task(_run(informer)))

        def changed(old: Object | None, new: Object | None) -> None:
            subject = new or old
            for (reader, _), read in watch.reads.get(subject.key if subject else "", {}).items():
                if new is None or new.revision > read.revision:
                    self._on_change(reader)

        informer.subscribe(changed)
        return watch

    def _end(self, scope: tuple[str, str]) -> asyncio.Task[None]:
        watch = self._watches.pop(scope)
        if watch.ending:
            watch.ending.cancel()
        watch.task.cancel()
        return watch.task


async def _run(informer: Informer[Object]) -> None:
    while True:
        try:
            await informer.run()
        except InputError as error:
            log.warning("Edits to parameters will be noticed late. %s", error)
            await asyncio.sleep(_IDLE_SECONDS)


def _content(kind: Kind[Object], found: dict[str, Any]) -> dict[str, Any]:
    if kind is _CONFIG_MAP:
        return found.get("data") or {}
    if isinstance(found.get("spec"), dict):
        return dict(found["spec"])
    return {name: value for name, value in found.items() if name not in _NOT_CONTENT}
