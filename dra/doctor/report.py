"""Running the checks."""

from dataclasses import dataclass

from dra.doctor import (
    allocators,
    claims,
    classes,
    extended_resources,
    installation,
    mixed_drivers,
    owned_drivers,
    quotas,
    uninstall,
)
from dra.doctor.cluster_state import ClusterState
from dra.doctor.findings import Finding

_HEALTH = (
    installation.check_versions,
    installation.check_crds,
    installation.check_programs,
    installation.check_permissions,
    installation.check_fence,
    owned_drivers.check_owned_drivers,
    mixed_drivers.check_mixed_drivers,
    extended_resources.check_extended_resources,
    classes.check_device_classes,
    classes.check_negotiated_classes,
    quotas.check_quotas,
    allocators.check_allocators,
    claims.check_allocations,
    claims.check_finalizers,
)
_UNINSTALL = (
    extended_resources.check_routing_has_stopped,
    uninstall.check_claims_are_released,
    uninstall.check_scheduler_is_unused,
)


@dataclass(frozen=True)
class Report:
    """All that `dra doctor` prints."""

    kubernetes: str
    findings: list[Finding]
    notes: list[str]


def examine(state: ClusterState, *, uninstall: bool = False) -> Report:
    checks = _UNINSTALL if uninstall else _HEALTH
    results = [result for check in checks for result in check(state)]
    notes = [f"You may not {action}, so some checks were left out." for action in state.refused]
    return Report(
        state.served.release,
        [result for result in results if isinstance(result, Finding)],
        notes + [result for result in results if isinstance(result, str)],
    )
