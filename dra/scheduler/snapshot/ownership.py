"""Whose published devices the scheduler may allocate, and for whom."""

from dataclasses import dataclass
from functools import cached_property

from dra.api.base import Object
from dra.api.claims import AllocationResult
from dra.api.kinds import Kind
from dra.kube.fence import Fences

# No cluster serves it. A change of this kind has an `Ownership` as its old and its new state.
OWNERSHIP = Kind("Ownership", "ownerships", Object)


@dataclass(frozen=True)
class Ownership:
    # By --own.
    listed: frozenset[str] = frozenset()
    # None where no fence is needed: for the sole scheduler, and in a plan.
    fences: Fences | None = None

    @cached_property
    def owned(self) -> frozenset[str]:
        """Served for other schedulers' pods too, which a fence would otherwise strand."""
        return self.listed or (self.fences.drivers if self.fences else frozenset())

    @cached_property
    def allocatable(self) -> frozenset[str] | None:
        """None stands for every driver."""
        return self.owned & self.fences.in_force if self.fences else self.listed or None

    def allows(self, allocation: AllocationResult) -> bool:
        drivers = self.allocatable
        return drivers is None or all(each.driver in drivers for each in allocation.devices.results)
