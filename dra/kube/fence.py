"""The fence: admission policies that keep other schedulers from allocating a driver's devices.

No test write shows whom a policy exempts, so a fence counts only as the chart wrote it.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field

from dra.api.base import GROUP, Model, Object
from dra.api.kinds import Kind
from dra.kube.client import Client
from dra.kube.errors import ApiError, NotFound

# On the policy and its binding, with the value "true".
FENCE_LABEL = f"{GROUP}/fence"
LABELLED = {"labelSelector": f"{FENCE_LABEL}=true"}
# On the policy: the drivers that it covers, separated by commas.
OWNED_DRIVERS_ANNOTATION = f"{GROUP}/owned-drivers"
# On the policy: the digest of its spec as compact JSON with sorted keys.
DIGEST_ANNOTATION = f"{GROUP}/spec-sha256"
# How the policy's message begins. The driver's name and a semicolon follow.
DENIAL = "only dra allocates the devices of "

_GROUP = "admissionregistration.k8s.io"


class AdmissionPolicy(Object):
    spec: dict[str, Any] = Field(default_factory=dict)

    @property
    def drivers(self) -> set[str]:
        names = self.metadata.annotations.get(OWNED_DRIVERS_ANNOTATION, "").split(",")
        return {name.strip() for name in names} - {""}

    @property
    def digest(self) -> str:
        text = json.dumps(self.spec, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        return hashlib.sha256(text.encode()).hexdigest()


class _BindingSpec(Model):
    policy_name: str = ""
    validation_actions: tuple[str, ...] = ()
    match_resources: dict[str, Any] = Field(default_factory=dict)


class AdmissionBinding(Object):
    spec: _BindingSpec = _BindingSpec()

    @property
    def denies_everywhere(self) -> bool:
        limits = (v for name, v in self.spec.match_resources.items() if name != "matchPolicy")
        return "Deny" in self.spec.validation_actions and not any(limits)


POLICY = Kind(
    "ValidatingAdmissionPolicy", "validatingadmissionpolicies", AdmissionPolicy, f"{_GROUP}/v1"
)
BINDING = Kind(
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
    AdmissionBinding,
    f"{_GROUP}/v1",
)


@dataclass(frozen=True)
class Fences:
    """What is known of a cluster's fences."""

    # The drivers whose fence is stored, and as the chart wrote it.
    drivers: frozenset[str] = frozenset()
    # By driver, why its fence cannot be relied on. One of `drivers` is here until it is in force.
    faults: Mapping[str, str] = field(default_factory=dict)
    # Why nothing is known.
    unreadable: str = ""

    @property
    def in_force(self) -> frozenset[str]:
        return self.drivers.difference(self.faults)

    def fault(self, driver: str) -> str:
        """Of a driver that is not in `in_force`; empty if it simply has no fence."""
        return self.faults.get(driver, self.unreadable)


def stored_fences(
    policies: Collection[AdmissionPolicy], bindings: Collection[AdmissionBinding]
) -> Fences:
    denying = {binding.spec.policy_name for binding in bindings if binding.denies_everywhere}
    intact: set[str] = set()
    faults: dict[str, str] = {}
    for policy in policies:
        digest = policy.metadata.annotations.get(DIGEST_ANNOTATION)
        if digest is None:
            fault = "is not from this release's chart: run"
        elif digest != policy.digest:
            fault = "has been edited: delete it, and run"  # Helm keeps what an edit adds.
        elif policy.name not in denying:
            fault = "has no binding that denies in every namespace: delete its bindings, and run"
        else:
            intact |= policy.drivers
            continue
        fault = f"the policy {policy.name} {fault} `helm upgrade`"
        faults |= dict.fromkeys(policy.drivers, fault)
    return Fences(frozenset(intact), {d: fault for d, fault in faults.items() if d not in intact})


def unreadable_fences(error: ApiError) -> Fences:
    if error.status != 403:
        return Fences(unreadable="the API server does not answer about admission policies")
    return Fences(
        unreadable=f"this account may not list and watch {POLICY.plural} and {BINDING.plural}, "
        "as the chart's role allows"
    )


async def read_fences(client: Client) -> Fences:
    """As they are stored, with no test of whether they are in force yet. Raises ApiError."""
    # 1.29 has only the second, and only if it is switched on.
    for version in (f"{_GROUP}/v1", f"{_GROUP}/v1beta1"):
        try:
            policies, _ = await client.list(replace(POLICY, api_version=version), params=LABELLED)
            bindings, _ = await client.list(replace(BINDING, api_version=version), params=LABELLED)
        except NotFound:
            continue
        except ApiError as error:
            if error.status == 403:
                return unreadable_fences(error)
            raise
        return stored_fences(policies, bindings)
    return Fences()
