"""The rights that each program uses. A test holds the chart's roles to these tables."""

import re
from collections.abc import Iterator
from typing import Any

from dra.api import kinds
from dra.api.base import GROUP
from dra.api.kinds import Kind
from dra.kube import fence
from dra.kube.installation import ChartDeployment, Right
from dra.kube.lease import LEASE_NAMESPACE
from dra.kube.served import Served

SCHEDULER_LEASE = "dra-scheduler"
BINDING = Right("patch", kinds.RESOURCE_GROUP, "resourceclaims/binding")

_FIRST_WITH_BINDING = (1, 36)
_DRA = kinds.RESOURCE_GROUP
# Stands for the group of contexts and resource classes, which depends on the version.
_NEGOTIATION = "negotiation"

# Group, resources, verbs.
_BOTH = (
    ("", "events", "create patch"),
    (_DRA, "resourceclaims", "get list watch patch"),
    (_DRA, "resourceclaims/status", "patch"),
    (_DRA, "deviceclasses", "list watch"),
    (_NEGOTIATION, "resourceclasses", "list watch"),
)
_OWN = {
    "scheduler": (
        (_DRA, "resourceclaims", "create delete"),
        (_DRA, "resourceslices devicetaintrules", "list watch"),
        (_NEGOTIATION, "podschedulingcontexts", "get list watch create patch delete"),
        (GROUP, "devicequotas", "list watch"),
        (GROUP, "devicequotas/status", "patch"),
        ("", "nodes namespaces", "list watch"),
        ("", "pods", "get list watch delete"),
        ("", "pods/status", "patch"),
        ("", "pods/binding", "create"),
        ("", "persistentvolumes persistentvolumeclaims", "get list watch patch"),
        ("policy", "poddisruptionbudgets", "list watch"),
        ("storage.k8s.io", "storageclasses csinodes csidrivers", "list watch"),
        ("storage.k8s.io", "csistoragecapacities volumeattachments", "list watch"),
        ("admissionregistration.k8s.io", "validatingadmissionpolicies", "list watch"),
        ("admissionregistration.k8s.io", "validatingadmissionpolicybindings", "list watch"),
    ),
    "controller": (
        (_NEGOTIATION, "podschedulingcontexts", "get list watch patch"),
        (_NEGOTIATION, "podschedulingcontexts/status", "patch"),
        ("", "pods nodes configmaps", "get list watch"),
        ("", "pods/eviction", "create"),
    ),
}
# Volcano's CRD keeps the status in the object itself.
_STATUSES: dict[Kind[Any], tuple[str, ...]] = {
    kinds.POD_GROUP: ("podgroups/status",),
    kinds.VOLCANO_GROUP: ("podgroups", "podgroups/status"),
}


def controller_lease(driver: str) -> str:
    return f"dra-controller-{driver}"


def lease_of(program: ChartDeployment) -> str:
    return SCHEDULER_LEASE if program.command == "scheduler" else controller_lease(program.driver)


def needed(program: ChartDeployment, served: Served) -> Iterator[Right]:
    negotiation = _DRA if served.negotiation_built_in else GROUP
    absent = {kind.plural for kind in kinds.ALL if kind not in served}
    if kinds.SLICE not in served:  # No device is published, so the fence is not watched.
        absent |= {fence.POLICY.plural, fence.BINDING.plural}
    for group, resources, verbs in (*_BOTH, *_OWN[program.command]):
        for resource in resources.split():
            if resource.partition("/")[0] not in absent:
                for verb in verbs.split():
                    yield Right(verb, negotiation if group == _NEGOTIATION else group, resource)
    for kind in kinds.POD_GROUPS:
        if kind in served:
            yield from (Right(verb, kind.group, kind.plural) for verb in ("list", "watch"))
            for resource in _STATUSES.get(kind, ()) if program.command == "scheduler" else ():
                yield Right("patch", kind.group, resource)
    if tuple(map(int, re.findall(r"[0-9]+", served.release)[:2])) >= _FIRST_WITH_BINDING:
        yield BINDING
    for namespace in sorted({LEASE_NAMESPACE, program.namespace}):
        yield Right("create", "coordination.k8s.io", "leases", namespace)
    for verb in ("get", "list", "update"):
        yield Right(verb, "coordination.k8s.io", "leases", name=lease_of(program))


def dangerous(program: ChartDeployment) -> Iterator[Right]:
    """Rights that no program needs, and that one which runs extensions should not have."""
    for verb in ("get", "list", "watch"):
        yield Right(verb, "", "secrets", program.namespace)
