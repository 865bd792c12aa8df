"""The chart's MutatingAdmissionPolicy, which gives us the pods that ask for extended resources."""

from collections.abc import Collection
from dataclasses import dataclass

from dra.api.claims import DeviceClass
from dra.api.kinds import Kind
from dra.kube.client import Client
from dra.kube.errors import NotFound
from dra.kube.fence import AdmissionBinding, AdmissionPolicy

_OF_THE_CHART = {
    "labelSelector": "app.kubernetes.io/name=dra,app.kubernetes.io/component=extended-resources"
}


@dataclass(frozen=True)
class PodRouting:
    # Whether the cluster has the API.
    possible: bool = False
    # The drivers whose classes a bound policy covers.
    drivers: frozenset[str] = frozenset()
    bindings: tuple[str, ...] = ()


def counts_as_theirs(device_class: DeviceClass, drivers: Collection[str]) -> bool:
    """The policy's own rule. Admission cannot see slices, so it goes by the selectors' text."""
    texts = [each.cel.expression for each in device_class.spec.selectors if each.cel]
    quoted = [f"{quote}{driver}{quote}" for driver in drivers for quote in "'\""]
    return any(not texts or any(name in text for text in texts) for name in quoted)


async def read_pod_routing(client: Client) -> PodRouting:
    """Raises ApiError."""
    for version in ("admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1"):
        name = "MutatingAdmissionPolicy"
        policy = Kind(name, "mutatingadmissionpolicies", AdmissionPolicy, version)
        binding = Kind(
            f"{name}Binding", "mutatingadmissionpolicybindings", AdmissionBinding, version
        )
        try:
            policies, _ = await client.list(policy, params=_OF_THE_CHART)
            bindings, _ = await client.list(binding, params=_OF_THE_CHART)
        except NotFound:
            continue
        bound = {each.spec.policy_name for each in bindings}
        drivers = {driver for each in policies if each.name in bound for driver in each.drivers}
        return PodRouting(True, frozenset(drivers), tuple(each.name for each in bindings))
    return PodRouting()
