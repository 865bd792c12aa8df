"""Cpusets for the CPU driver (dra.cpu) in its `groupBy: machine` mode.

There the driver publishes one shared device, and expects the scheduler to write each request's
CPUs into the allocation. The policy keeps no books: what is taken is read from the allocations.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count, groupby, islice
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator
from pydantic.alias_generators import to_camel

from dra.devices.policy import Device, DevicePolicy, PolicyRequest

_MACHINE = "cpudevmachine"
_MOST_CPUS = 8192
_RANGE = re.compile(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*")


def parse_cpuset(text: str) -> set[int]:
    """Linux's list format, such as 0,4-6. Raises ValueError."""
    cpus: set[int] = set()
    for part in text.split(",") if text else ():
        found = _RANGE.fullmatch(part)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < _MOST_CPUS:
            raise ValueError("must be a list of CPUs such as 0,4-6")
        cpus.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return cpus


def format_cpuset(cpus: Collection[int]) -> str:
    return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in _runs(cpus))


class CpusetSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, validate_by_name=True)

    # The driver's own setting. It publishes how many CPUs it has, but not which.
    reserved_cpus: str = ""

    @field_validator("reserved_cpus", mode="before")
    @classmethod
    def _is_a_cpuset(cls, value: object) -> str:
        parse_cpuset(str(value))
        return str(value)


class Cpusets(DevicePolicy):
    """Gives each request CPUs that no other has, and writes them into its allocation."""

    driver = "dra.cpu"
    Settings = CpusetSettings
    settings = CpusetSettings()

    def choose(self, request: PolicyRequest, free: Sequence[Device]) -> Iterator[Sequence[Device]]:
        machines = [device for device in free if device.name == _MACHINE]
        if not machines:
            yield request.default  # In its other modes the driver picks the CPUs.
        yield from ([machine] for machine in machines if self._cpus(request, machine))

    def configure(self, request: PolicyRequest, chosen: Sequence[Device]) -> dict[str, Any] | None:
        # The driver takes exactly one config for a request, so the claim's own is left alone.
        if chosen[0].name != _MACHINE or request.claim.parameters:
            return None
        cpuset = format_cpuset(self._cpus(request, chosen[0]))
        return {"apiVersion": "v1alpha1", "cpuConfig": {"cpuset": cpuset}}

    def _cpus(self, request: PolicyRequest, machine: Device) -> Collection[int]:
        """Empty if the request cannot be met."""
        wanted = machine.consumed.get("cpu", 0)
        reserved = parse_cpuset(self.settings.reserved_cpus)
        size = min(int(machine.capacity.get("cpu", 0)), _MOST_CPUS)
        spare = set(islice((cpu for cpu in count() if cpu not in reserved), size))
        for use in (*request.allocations, *request.earlier):
            if machine in use.devices:
                spare -= {cpu for parameters in use.config for cpu in _named_cpus(parameters)}
        if not isinstance(wanted, int) or wanted > len(spare):
            return ()
        if request.claim.parameters:
            named = _named_cpus(request.claim.parameters)
            return named if len(named) == wanted and named <= spare else ()
        # The shortest run that is long enough; failing that, as few runs as possible.
        runs = sorted(_runs(spare), key=lambda run: (len(run) < wanted, abs(len(run) - wanted)))
        return [cpu for run in runs for cpu in run][:wanted]


def _named_cpus(parameters: Any) -> set[int]:
    """What the driver cannot read either takes no CPUs."""
    try:
        return parse_cpuset(parameters["cpuConfig"]["cpuset"])
    except (TypeError, KeyError, ValueError, AttributeError):
        return set()


def _runs(cpus: Collection[int]) -> list[list[int]]:
    runs = groupby(enumerate(sorted(cpus)), key=lambda pair: pair[1] - pair[0])
    return [[cpu for _, cpu in run] for _, run in runs]
