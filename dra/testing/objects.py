"""Objects of any kind as plain dicts, in a namespace of their own, and their removal."""

import asyncio
import builtins
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from dra.api.errors import InputError
from dra.api.nesting import loads
from dra.kube import ApiError, Client, Conflict, NotFound
from dra.testing import features
from dra.testing.manifests import backdated
from dra.testing.shapes import Object, name_of, present
from dra.testing.waiting import note_seen, wait_for

# Kinds that the programs under test, or Kubernetes itself, may make as well.
_SHARED_KINDS = ("ResourceSlice", "Node", "DeviceClass", "ResourceClass")
_NAMESPACED_KINDS = (
    "Pod",
    "ResourceClaimTemplate",
    "PodSchedulingContext",
    "ResourceClaim",
    "PersistentVolumeClaim",
    "Lease",
    "ConfigMap",
    "Event",
)
_MERGE_PATCH = "application/merge-patch+json"


@dataclass(frozen=True)
class _Kind:
    """A kind that the cluster serves, and the paths of its objects."""

    api_version: str
    name: str
    plural: str
    namespaced: bool

    def path(self, namespace: str, *parts: str | None) -> str:
        scope = ("namespaces", namespace) if self.namespaced and namespace else ()
        rest = (quote(part, safe="") for part in (*scope, self.plural, *parts) if part)
        return "/".join((_root(self.api_version), *rest))


class Objects:
    """A `target` is an object, or a kind followed by a name."""

    client: Client

    def __init__(self, minor: int) -> None:
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.resource_api = features.resource_apis(minor)[0]
        self._usual_apis = ("v1", self.resource_api, features.CRD_API, "coordination.k8s.io/v1")
        self._kinds: dict[str, dict[str, _Kind]] = {}
        self._made: builtins.list[Object] = []
        self._there_before: set[str] = set()

    async def create(self, manifest: Object) -> Object:
        """Create an object. `apiVersion` and the namespace may be left out."""
        kind = await self._kind(manifest["kind"], manifest.get("apiVersion"))
        path = kind.path(manifest["metadata"].get("namespace", self.namespace))
        made = await self._call("POST", path, manifest | {"apiVersion": kind.api_version})
        self._made.append(_reference(made))
        if kind.name == "CustomResourceDefinition":
            await self._wait_until_served(made["spec"])
            await self.patch(made, backdated(await self.get(made)), "status")
        return made

    async def get(
        self, target: Object | str, name: str | None = None, *, namespace: str | None = None
    ) -> Object:
        """The object as it is now. Raises `NotFound`."""
        return note_seen(await self._call("GET", await self._path(target, name, namespace)))

    async def exists(
        self, target: Object | str, name: str | None = None, *, namespace: str | None = None
    ) -> bool:
        try:
            await self.get(target, name, namespace=namespace)
        except NotFound:
            return False
        return True

    async def list(
        self,
        kind: str,
        *,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
    ) -> builtins.list[Object]:
        """`labels` and `fields` are selectors, as kubectl takes them."""
        selectors = present(labelSelector=labels, fieldSelector=fields)
        found = await self._list(await self._kind(kind), namespace or self.namespace, selectors)
        return note_seen(found)

    async def patch(
        self,
        target: Object,
        changes: Object | builtins.list[Object],
        subresource: str | None = None,
    ) -> Object:
        """A dict is a merge patch, in which None removes a field. A list is a JSON patch."""
        path = await self._path(target, subresource=subresource)
        content_type = _MERGE_PATCH if isinstance(changes, dict) else "application/json-patch+json"
        return await self._call("PATCH", path, changes, content_type)

    async def delete(
        self,
        target: Object | str,
        name: str | None = None,
        *,
        namespace: str | None = None,
        grace: int = 0,
        force: bool = False,
    ) -> None:
        """Delete an object if it exists. `force` also takes its finalizers off."""
        path = await self._path(target, name, namespace)
        with suppress(NotFound):
            left = await self._call("DELETE", path, {"gracePeriodSeconds": grace})
            if force and left["metadata"].get("finalizers"):
                await self._call("PATCH", path, {"metadata": {"finalizers": None}}, _MERGE_PATCH)

    async def wait_for(
        self, condition: Callable[[], Any], timeout: float = 60, *, what: str | None = None
    ) -> Any:
        """Call `condition`, plain or async, until it returns something true, and return that."""
        return await wait_for(condition, timeout, what, self.check)

    def check(self) -> None:
        """Raise if waiting any longer is pointless."""

    async def _open(self) -> None:
        self._there_before = {found["metadata"]["uid"] for found in await self._shared_objects()}
        await self.create({"kind": "Namespace", "metadata": {"name": self.namespace}})

    async def _clean_up(self) -> None:
        namespaces = [name_of(made) for made in self._made if made["kind"] == "Namespace"]

        def swept(made: Object) -> bool:
            if made["kind"] in _NAMESPACED_KINDS:
                return made["metadata"]["namespace"] in namespaces
            return made["kind"] in (*_SHARED_KINDS, "Namespace")

        # An admission rule could refuse the rest of the clean-up.
        await self._remove(m for m in self._made if m["apiVersion"].startswith("admissionreg"))
        # Custom resources before their definitions, and namespaces after what is in them:
        # once a namespace has gone, the server refuses to take a finalizer off there.
        for made in reversed(self._made):
            if not swept(made):
                await self._remove([made])
        self._kinds.pop(features.CRD_API, None)  # Those definitions may just have gone.
        for namespace in namespaces:
            await self._remove_namespace(namespace)
        shared = await self._shared_objects()
        await self._remove(o for o in shared if o["metadata"]["uid"] not in self._there_before)

    async def _remove_namespace(self, name: str) -> None:
        """Do the namespace controller's job, which takes it over five seconds."""
        path = f"/api/v1/namespaces/{name}"
        await self.delete("Namespace", name, force=True)  # Now nothing new can be made in it.
        for kind in await self._served(_NAMESPACED_KINDS):
            everything = kind.path(name)
            if await self._list(kind, name, {"limit": "1"}):
                with suppress(NotFound, Conflict):
                    await self._call("DELETE", everything, {"gracePeriodSeconds": 0})
                await self._remove(await self._list(kind, name, {}))
        with suppress(NotFound):
            await self._call("PUT", f"{path}/finalize", {"metadata": {"name": name}, "spec": {}})

    async def _remove(self, targets: Iterable[Object]) -> None:
        async def remove(target: Object) -> None:
            # A definition's own finalizer removes its resources, so it is waited for.
            if target["kind"] == "CustomResourceDefinition":
                await self.delete(target)
                await wait_for(lambda: self._absent(target), 60, "a CRD to go", lambda: None)
            else:
                await self.delete(target, force=True)

        await asyncio.gather(*map(remove, targets))

    async def _absent(self, target: Object) -> bool:
        return not await self.exists(target)

    async def _shared_objects(self) -> builtins.list[Object]:
        kinds = await self._served(_SHARED_KINDS)
        shared = [found for kind in kinds for found in await self._list(kind, "", {})]
        # The next test would have to wait for the Lease of a program that this one has killed.
        leases = await self._list(await self._kind("Lease"), "", {})
        return shared + [each for each in leases if name_of(each).startswith("dra-")]

    async def _wait_until_served(self, definition: Object) -> None:
        version = next(each["name"] for each in definition["versions"] if each["served"])
        api, name = f"{definition['group']}/{version}", definition["names"]["kind"]

        async def served() -> bool:
            self._kinds.pop(api, None)
            await self._list((await self._kinds_in(api))[name], self.namespace, {"limit": "1"})
            return True

        await self.wait_for(served, what=f"{name} to be served")

    async def _list(self, kind: _Kind, namespace: str, params: Object) -> builtins.list[Object]:
        answer = loads(await self.client.request("GET", kind.path(namespace), params=params))
        header = {"apiVersion": kind.api_version, "kind": kind.name}
        return [header | item for item in answer["items"] or ()]

    async def _path(
        self,
        target: Object | str,
        name: str | None = None,
        namespace: str | None = None,
        subresource: str | None = None,
    ) -> str:
        if isinstance(target, str):
            kind = await self._kind(target)
        else:
            kind = await self._kind(target["kind"], target.get("apiVersion"))
            name, namespace = target["metadata"]["name"], target["metadata"].get("namespace")
        if not name:  # The path would mean every object of the kind.
            raise InputError(f"Give the name of the {kind.name}, or the object itself.")
        return kind.path(namespace or self.namespace, name, subresource)

    async def _kind(self, name: str, api_version: str | None = None) -> _Kind:
        for api in [api_version] if api_version else self._usual_apis:
            if kind := (await self._kinds_in(api)).get(name):
                return kind
        if not api_version:
            groups = (await self._call("GET", "/apis"))["groups"]
            for api in (each["groupVersion"] for group in groups for each in group["versions"]):
                if kind := (await self._kinds_in(api)).get(name):
                    return kind
        where = f" in {api_version}" if api_version else ""
        raise InputError(f"This cluster serves no kind {name!r}{where}. Is it another version's?")

    async def _served(self, names: Iterable[str]) -> builtins.list[_Kind]:
        known = [await self._kinds_in(api) for api in self._usual_apis]
        return [kinds[name] for name in names for kinds in known if name in kinds]

    async def _kinds_in(self, api: str) -> dict[str, _Kind]:
        if api not in self._kinds:
            try:
                resources = (await self._call("GET", _root(api)))["resources"]
            except ApiError as error:
                if error.status != 404:
                    raise
                return {}
            self._kinds[api] = {
                each["kind"]: _Kind(api, each["kind"], each["name"], each["namespaced"])
                for each in resources
                if "/" not in each["name"]
            }
        return self._kinds[api]

    async def _call(
        self, method: str, path: str, body: Any = None, content_type: str | None = None
    ) -> Object:
        # A misspelt field, or one of another version, would otherwise be dropped in silence.
        params = {"fieldValidation": "Strict"} if method in ("POST", "PATCH") else None
        answer: Object = loads(
            await self.client.request(
                method, path, body=body, params=params, content_type=content_type
            )
        )
        return answer


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _reference(made: Object) -> Object:
    metadata = {key: made["metadata"].get(key) for key in ("name", "namespace")}
    return {"apiVersion": made["apiVersion"], "kind": made["kind"], "metadata": metadata}
