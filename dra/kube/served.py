"""Which versions of the DRA kinds a cluster serves. Only CRDs may come and go later."""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dra.api import kinds
from dra.api.base import GROUP_VERSION
from dra.api.convert import CLAIM_VERSIONS, V1ALPHA2, V1ALPHA3, kind_for
from dra.api.errors import InputError
from dra.api.kinds import Kind
from dra.kube.errors import NotFound
from dra.kube.transport import Transport

Request = Callable[[str, str], Awaitable[bytes]]

_CRDS_MISSING = (
    "Kubernetes {release} has no PodSchedulingContext or ResourceClass of its own, and dra's CRDs "
    "are not installed. Apply manifests/chart/crds/ with kubectl."
)
_DRA_MISSING = (
    "Kubernetes {release} does not serve ResourceClaims (resource.k8s.io). Use 1.34 or later, or "
    "enable the DynamicResourceAllocation feature gate and that API in --runtime-config."
)


@dataclass(frozen=True)
class Served:
    """The cluster's release, and the API version in which it serves each kind."""

    release: str
    versions: dict[Kind[Any], str]

    def __contains__(self, kind: Kind[Any]) -> bool:
        return kind.api_version is not None or kind in self.versions

    def api_version(self, kind: Kind[Any]) -> str:
        if version := kind.api_version or self.versions.get(kind):
            return version
        self.require_claims()
        if kind in (kinds.CONTEXT, kinds.RESOURCE_CLASS):
            self.require_negotiation()
        raise InputError(f"Kubernetes {self.release} does not serve {kind.plural}.")

    def is_custom(self, kind: Kind[Any]) -> bool:
        """Whether a CRD defines it here, which may be installed or removed at any time."""
        if kind in (kinds.CONTEXT, kinds.RESOURCE_CLASS):
            return not self.negotiation_built_in
        return "." in kind.group and not kind.group.endswith(".k8s.io")

    async def discover_custom(self, request: Request, kind: Kind[Any]) -> None:
        """Take it in, if its CRD has come since. Raises ApiError."""
        for version in reversed(kind.versions):
            self.versions.update(await _kinds_in(request, version))
        if not (kind.versions or self.negotiation_built_in):
            self.versions.update(await _kinds_in(request, GROUP_VERSION))

    @property
    def negotiation_built_in(self) -> bool:
        """Whether claims have `deallocationRequested`, and Kubernetes itself knows contexts."""
        return self.versions.get(kinds.CLAIM) in (V1ALPHA2, V1ALPHA3)

    @cached_property
    def most_consumers(self) -> int:
        """How many entries a claim's `reservedFor` holds."""
        return 256 if self._numbers > (1, 32, 0) else 32

    @property
    def one_request_mapping(self) -> bool:
        """Whether a container may take an extended resource from only one request of its claim."""
        return self._numbers < (1, 35)

    @property
    def _numbers(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"[0-9]+", self.release)[:3]))

    def require_claims(self) -> None:
        if kinds.CLAIM not in self:
            raise InputError(_DRA_MISSING.format(release=self.release))

    def require_negotiation(self) -> None:
        self.require_claims()
        if not self.negotiation_built_in and not (
            kinds.CONTEXT in self and kinds.RESOURCE_CLASS in self
        ):
            raise InputError(_CRDS_MISSING.format(release=self.release))


async def discover(transport: Transport) -> Served:
    release = json.loads(await transport.request("GET", "/version"))["gitVersion"]
    versions: dict[Kind[Any], str] = {}
    groups = json.loads(await transport.request("GET", "/apis"))["groups"]
    offered = {each["groupVersion"] for group in groups or () for each in group["versions"]}
    optional = (v for kind in kinds.ALL for v in kind.versions if v in offered)
    for version in (*CLAIM_VERSIONS, *optional):
        versions = await _kinds_in(transport.request, version) | versions
    served = Served(str(release).removeprefix("v"), versions)
    await served.discover_custom(transport.request, kinds.CONTEXT)
    return served


async def _kinds_in(request: Request, api_version: str) -> dict[Kind[Any], str]:
    try:
        resources = json.loads(await request("GET", f"/apis/{api_version}"))["resources"]
    except NotFound:
        return {}
    known = (kind_for(api_version, resource["kind"]) for resource in resources or ())
    return {kind: api_version for kind in known if kind}
