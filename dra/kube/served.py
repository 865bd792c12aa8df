"""Which versions of the DRA kinds a cluster serves, discovered once at start."""

import json
import re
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

    @property
    def negotiation_built_in(self) -> bool:
        """Whether claims have `deallocationRequested`, and Kubernetes itself knows contexts."""
        return self.versions.get(kinds.CLAIM) in (V1ALPHA2, V1ALPHA3)

    @cached_property
    def most_consumers(self) -> int:
        """How many entries a claim's `reservedFor` holds."""
        numbers = tuple(map(int, re.findall(r"[0-9]+", self.release)[:3]))
        return 256 if numbers > (1, 32, 0) else 32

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
    for version in CLAIM_VERSIONS:
        versions = await _kinds_in(transport, version) | versions
    served = Served(str(release).removeprefix("v"), versions)
    if not served.negotiation_built_in:
        versions.update(await _kinds_in(transport, GROUP_VERSION))
    return served


async def _kinds_in(transport: Transport, api_version: str) -> dict[Kind[Any], str]:
    try:
        resources = json.loads(await transport.request("GET", f"/apis/{api_version}"))["resources"]
    except NotFound:
        return {}
    known = (kind_for(api_version, resource["kind"]) for resource in resources or ())
    return {kind: api_version for kind in known if kind}
