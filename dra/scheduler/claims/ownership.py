"""Which drivers a claim could be served by, and what to say about those that we do not own."""

from collections.abc import Iterable
from dataclasses import replace

from dra.api import kinds
from dra.api.claims import ClaimSpec, DeviceClaim, DeviceRequest, ExactRequest, ResourceClaim
from dra.api.pods import Pod
from dra.devices.solver.demand import Claims, Demand, DemandError
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.status import Rejections
from dra.scheduler.snapshot.snapshot import Snapshot

_OWN_IT = "Have dra's scheduler own that driver too, or select only the devices of owned drivers."
_FENCE_IT = "Install the driver's fence, or state that dra's is the sole scheduler of devices."
# The fault of a fence that has just been stored or changed.
UNTESTED = "its policy is being tested"


def not_owned(drivers: Iterable[str]) -> str:
    """Continues a sentence, as in "it needs ..."."""
    names = sorted(drivers)
    return (
        f"driver {', '.join(names)}, which dra's scheduler does not own; "
        f"add {' '.join(f'--own {name}' for name in names)} (ownedDrivers in the chart)"
    )


class Unowned:
    """What a pod's published claims match beyond the allocatable drivers. Raises DemandError."""

    def __init__(self, snapshot: Snapshot, claims: Claims) -> None:
        self._ownership = snapshot.claims.ownership
        self._allocatable = self._ownership.allocatable or frozenset()
        self._demand = Demand(snapshot.devices, claims, None)
        self._matching = self._demand.matching()

    def objection(self) -> Status | None:
        """If only other drivers could serve some request."""
        for request in self._demand.matcher.requirements.requests:
            drivers = {driver for option in request for driver in self._matching[option.number]}
            if drivers and drivers.isdisjoint(self._allocatable):
                claim, name = self._demand.claims[request[0].claim], request[0].name
                subject = f"claim {claim.name}: request {name.partition('/')[0]} needs"
                status = self._refusal(subject, drivers)
                if any(self._fault(driver) == UNTESTED for driver in self._unfenced(drivers)):
                    return replace(status, code=Code.PENDING, brief=True)
                return status
        return None

    def rejections(self) -> Rejections:
        """A request for all matching devices is not met by the owned ones among them."""
        return [
            (nodes, self._refusal("node(s) where all devices include", {driver}))
            for option in self._demand.matcher.requirements.options()
            if option.wanted is None
            for driver, nodes in sorted(self._matching[option.number].items())
            if driver not in self._allocatable
        ]

    def hint(self) -> str:
        drivers = {driver for each in self._matching for driver in each} - self._allocatable
        subject = "Further matching devices belong to"
        return self._refusal(subject, drivers).reason if drivers else ""

    def _refusal(self, subject: str, drivers: set[str]) -> Status:
        unfenced = sorted(self._unfenced(drivers))
        if not unfenced:
            return Status.unresolvable(f"{subject} {not_owned(drivers)}", _OWN_IT)
        faults = "; ".join(dict.fromkeys(filter(None, map(self._fault, unfenced))))
        return Status.unresolvable(
            f"{subject} driver {', '.join(unfenced)}, which has no fence in force"
            f"{faults and f' ({faults})'}; list it in the chart's ownedDrivers or, if nothing else "
            "allocates devices here, pass --sole-scheduler (soleScheduler in the chart)",
            _FENCE_IT,
        )

    def _unfenced(self, drivers: set[str]) -> set[str]:
        """Those of these drivers, none of them allocatable, that lack only a fence."""
        listed = self._ownership.listed
        return drivers & listed if listed else drivers

    def _fault(self, driver: str) -> str:
        return self._ownership.fences.fault(driver) if self._ownership.fences else ""


def negotiators_of(snapshot: Snapshot, claim: ResourceClaim) -> set[str]:
    """Also for a claim that cannot be routed, whose pod is owed the reason."""
    classes = snapshot.objects(kinds.RESOURCE_CLASS)
    named = {classes[name].driver_name for name in claim.spec.class_names() if name in classes}
    return named | ({claim.spec.controller} - {""})


def publishers_of(snapshot: Snapshot, claim: ResourceClaim) -> set[str]:
    """The drivers with a published device, free or not, that one of its requests matches."""
    try:
        demand = Demand(snapshot.devices, [(claim, snapshot.objects(kinds.DEVICE_CLASS))], None)
    except DemandError:
        return set()
    return demand.drivers(snapshot.index.all)


def owned_extended_resources(snapshot: Snapshot, pod: Pod) -> list[str]:
    """Those of the pod's extended resources that stand for an owned driver's devices."""
    return [
        resource
        for resource, name in snapshot.extended_resources.of(pod).items()
        if snapshot.claims.owned & _publishers_in(snapshot, name)
    ]


def _publishers_in(snapshot: Snapshot, class_name: str) -> set[str]:
    request = DeviceRequest(name="any", exactly=ExactRequest(device_class_name=class_name))
    spec = ClaimSpec(devices=DeviceClaim(requests=(request,)))
    return publishers_of(snapshot, ResourceClaim(spec=spec))
