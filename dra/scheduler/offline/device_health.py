"""The health of held devices, as kubelets report it in their pods' statuses."""

from collections.abc import Iterable, Sequence

from dra.api.claims import DeviceResult
from dra.api.pods import Pod, ResourceHealth
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.snapshot.snapshot import Snapshot

UNHEALTHY = "Unhealthy"

# Driver, pool and device.
DeviceId = tuple[str, str, str]


class DeviceHealth:
    def __init__(self, snapshot: Snapshot, pods: Iterable[Pod]) -> None:
        self.by_device: dict[DeviceId, ResourceHealth] = {}
        # The unhealthy ones whose ID does not tell which of the pod's devices is meant.
        self.unmatched: list[tuple[Pod, ResourceHealth]] = []
        for pod in pods:
            if reports := _reports(pod):
                allocations = (claim.status.allocation for claim in claims_of(snapshot, pod))
                results = [r for each in allocations if each for r in each.devices.results]
                for report in reports:
                    self._note(pod, report, _meant(report.resource_id, results))

    def _note(self, pod: Pod, report: ResourceHealth, device: DeviceId | None) -> None:
        if device and (report.health == UNHEALTHY or device not in self.by_device):
            self.by_device[device] = report
        elif not device and report.health == UNHEALTHY:
            self.unmatched.append((pod, report))


def _reports(pod: Pod) -> list[ResourceHealth]:
    """Those of device plugins are left out."""
    found = (
        report
        for container in pod.status.container_statuses
        for status in container.allocated_resources_status
        if status.name.startswith("claim:")
        for report in status.resources
    )
    return list(dict.fromkeys(found))


def _meant(resource_id: str, results: Sequence[DeviceResult]) -> DeviceId | None:
    """The ID is DRIVER/POOL/DEVICE, or else a CDI name, which drivers end with the device's."""
    devices = {(each.driver, each.pool, each.device) for each in results}
    for found in (
        [each for each in devices if resource_id == "/".join(each)],
        [each for each in devices if resource_id.endswith((f"={each[2]}", f"-{each[2]}"))],
        [*devices],
    ):
        if len(found) == 1:
            return found[0]
    return None
