"""Binding conditions: devices that have to be made ready after they are allocated."""

from dra.api.allocator_reports import DeviceFailure
from dra.api.base import parse_time
from dra.api.claims import ResourceClaim
from dra.api.text import printable

NOT_READY_REMEDY = "Read the log of the driver that makes the device ready."


def unmet_condition(claim: ResourceClaim) -> str:
    """What it still waits for; empty if the pod may be bound."""
    for device, true, wanted, _ in _devices(claim):
        for condition in wanted:
            if condition not in true:
                return f"condition {condition} of device {device} in claim {claim.name}"
    return ""


def seconds_left(claim: ResourceClaim, now: float, timeout: float) -> float:
    allocation = claim.status.allocation
    allocated_at = parse_time(allocation.allocation_timestamp) if allocation else None
    # The timestamp is cut to whole seconds.
    return timeout if allocated_at is None else allocated_at + 1 + timeout - now


def binding_failure(claim: ResourceClaim, now: float, timeout: float) -> str:
    """Why this allocation will never be ready; empty if it still may be."""
    if (failure := DeviceFailure.of(claim)) and failure.replace_pod:
        return f"a device of claim {claim.name} has failed: {printable(failure.message, 200)}"
    for device, true, _, fatal in _devices(claim):
        for condition in fatal:
            if condition in true:
                return f"device {device} of claim {claim.name} reports {condition}"
    if (unmet := unmet_condition(claim)) and seconds_left(claim, now, timeout) <= 0:
        return f"{unmet} was not met within {timeout:g} s"
    return ""


def _devices(claim: ResourceClaim) -> list[tuple[str, set[str], tuple[str, ...], tuple[str, ...]]]:
    """Of each device with conditions: its name, and those that are true, wanted and fatal."""
    allocation = claim.status.allocation
    return [
        (
            result.device,
            {
                condition.type
                for status in claim.status.devices
                if (status.driver, status.pool, status.device)
                == (result.driver, result.pool, result.device)
                and status.share_id in (None, result.share_id)
                for condition in status.conditions
                if condition.status == "True"
            },
            result.binding_conditions,
            result.binding_failure_conditions,
        )
        for result in (allocation.devices.results if allocation else ())
        if result.binding_conditions
    ]
