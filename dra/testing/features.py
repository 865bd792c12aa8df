"""What each Kubernetes version needs in order to serve DRA."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

GROUP = "resource.k8s.io"
CRD_API = "dra.internal/v1alpha1"
FIRST_WITH_CRDS = 32

# By the first version that each is for. The first API is the one that clients prefer. 1.33's own
# components use v1beta1. DeviceTaintRule is in v1alpha3, from 1.36 in v1beta2, and from 1.37 in v1.
_SERVED = {
    29: ("v1alpha2",),
    31: ("v1alpha3",),
    32: ("v1beta1",),
    33: ("v1beta2", "v1beta1", "v1alpha3"),
    34: ("v1", "v1alpha3"),
    36: ("v1", "v1beta2", "v1alpha3"),
}

_DRA = "DynamicResourceAllocation"
_FIRST_WITH_DRA_LOCKED = 35
# The gates of what dra implements, each after the gates that must be on with it.
_GATES: dict[str, tuple[str, ...]] = {
    _DRA: (),
    "NodeDeclaredFeatures": (),
    "PodLevelResources": (),
    "SidecarContainers": (),
    "DRAAdminAccess": (_DRA,),
    "DRAConsumableCapacity": (_DRA,),
    "DRAControlPlaneController": (_DRA,),
    "DRADerivedAttributes": (_DRA,),
    "DRADeviceTaints": (_DRA,),
    "DRAExtendedResource": (_DRA,),
    "DRAListTypeAttributes": (_DRA,),
    "DRANodeAllocatableResources": (_DRA,),
    "DRAPartitionableDevices": (_DRA,),
    "DRAPrioritizedList": (_DRA,),
    "DRAResourceClaimDeviceStatus": (_DRA,),
    "DRASchedulerFilterTimeout": (_DRA,),
    "DRADeviceBindingConditions": ("DRAResourceClaimDeviceStatus",),
    "DRADeviceCompatibilityGroups": ("DRAPartitionableDevices",),
    "DRADeviceTaintRules": ("DRADeviceTaints",),
    "DRAFractionalCapacityRange": ("DRAConsumableCapacity",),
    "DRAOptionalNodeOperations": (_DRA, "NodeDeclaredFeatures"),
    "DRAResourceClaimGranularStatusAuthorization": ("DRAResourceClaimDeviceStatus",),
}
# The help leaves out the gates that are generally available, of which some are locked.
_SETTABLE = re.compile(r"\b(\w+)=true\|false")


def resource_apis(minor: int) -> list[str]:
    first = max((each for each in _SERVED if each <= minor), default=min(_SERVED))
    return [f"{GROUP}/{version}" for version in _SERVED[first]]


def feature_gates(
    api_server: Path, minor: int, *, dra: bool, chosen: Mapping[str, bool]
) -> dict[str, bool]:
    """With the `chosen` ones. An unknown gate stops a program, so ask it which ones it has."""
    if not dra:  # Where the gate is locked on, only the API is left out.
        return ({_DRA: False} if minor < _FIRST_WITH_DRA_LOCKED else {}) | dict(chosen)
    gates: dict[str, bool] = {}
    for gate, needed in _GATES.items():
        gates[gate] = chosen.get(gate, all(gates[each] for each in needed))
    usage = subprocess.run([api_server, "--help"], capture_output=True, text=True).stdout
    return {gate: gates[gate] for gate in _SETTABLE.findall(usage) if gate in gates} | dict(chosen)
