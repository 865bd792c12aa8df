"""Reading what schedulers have said of a pod in events."""

from dra.api.base import Model, Object, parse_time
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.kube.client import Client

_REASONS = ("FailedScheduling", "FailedAllocation", "HoldExpired", "AllocationCleared", "Allocated")
# kube-controller-manager records nothing when it then succeeds.
_CLAIM_NOT_MADE = "FailedResourceClaimCreation"


class EventSeries(Model):
    last_observed_time: str | None = None


class CoreEvent(Object):
    """An Event of the core API group."""

    type: str = ""
    reason: str = ""
    message: str = ""
    reporting_component: str = ""
    last_timestamp: str | None = None
    event_time: str | None = None
    series: EventSeries = EventSeries()

    @property
    def last_seen(self) -> float:
        return (
            parse_time(self.series.last_observed_time or self.last_timestamp or self.event_time)
            or 0
        )


EVENT = Kind("Event", "events", CoreEvent, "v1", namespaced=True)


async def standing_warnings(client: Client, pod: Pod) -> list[CoreEvent]:
    """Each component's last word on scheduling the pod, if it is a warning. Raises ApiError."""
    about = {"fieldSelector": f"involvedObject.uid={pod.uid}"}
    events, _ = await client.list(EVENT, pod.namespace, about)
    # Times are in seconds. A name ends with the nanosecond of the first occurrence.
    events.sort(key=lambda event: (event.last_seen, event.name))
    reasons = (*_REASONS, _CLAIM_NOT_MADE) if pod.unmade_claims() else _REASONS
    last = {event.reporting_component: event for event in events if event.reason in reasons}
    return [event for event in last.values() if event.type == "Warning"]
