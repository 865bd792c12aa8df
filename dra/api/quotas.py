"""DeviceQuota: a team's namespaces, and how many devices it is guaranteed and limited to."""

from pydantic import Field

from dra.api.base import Condition, Guarded, Model, Object
from dra.api.claims import DeviceSelector
from dra.api.pods import Pod

MOST_ENTRIES = 32
_MOST_DEVICES = 10**9
# Kueue puts it on every pod of a workload that it has admitted.
_KUEUE_LABEL = "kueue.x-k8s.io/podset"
# Of system-cluster-critical. No other PriorityClass may come near it.
CRITICAL_PRIORITY = 2_000_000_000


class QuotaEntry(Guarded):
    name: str = Field(min_length=1)
    device_class_name: str = Field(min_length=1)
    selectors: tuple[DeviceSelector, ...] = ()
    guaranteed: float = Field(0, ge=0, le=_MOST_DEVICES, strict=True)
    limit: float | None = Field(None, ge=0, le=_MOST_DEVICES, strict=True)


class QuotaSpec(Guarded):
    namespaces: tuple[str, ...]
    devices: tuple[QuotaEntry, ...] = Field(max_length=MOST_ENTRIES)


class EntryStatus(Model):
    name: str
    used: float
    borrowed: float


class QuotaSummary(Model):
    """For kubectl's columns, which cannot show a list."""

    used: str = ""
    guaranteed: str = ""
    borrowed: str = ""
    limit: str = ""


class QuotaStatus(Model):
    observed_generation: int = 0
    devices: tuple[EntryStatus, ...] = ()
    summary: QuotaSummary = QuotaSummary()
    conditions: tuple[Condition, ...] = ()


class DeviceQuota(Object):
    spec: QuotaSpec
    status: QuotaStatus = QuotaStatus()


def admitted_by_kueue(pod: Pod) -> bool:
    return _KUEUE_LABEL in pod.metadata.labels


def is_critical(pod: Pod) -> bool:
    return pod.spec.priority >= CRITICAL_PRIORITY
