"""Who holds how many devices, and how that compares with the quotas."""

from functools import partial

from dra.devices.quotas.chargeback import held_devices
from dra.devices.quotas.charges import UNIT
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.telemetry.metrics import Labels, Metrics

# Far more than for other metrics: a team that is lumped in with others cannot be charged.
_MOST_SERIES = 10_000


def declare_quota_gauges(metrics: Metrics, snapshot: Snapshot) -> None:
    gauge = partial(metrics.gauge, most=_MOST_SERIES)

    def held() -> dict[Labels, float]:
        amounts = held_devices(snapshot.claims.current.values(), snapshot.devices)
        return {labels: amount / UNIT for labels, amount in amounts.items()}

    def entries(field: str) -> dict[Labels, float]:
        accounts = (each for own in snapshot.quotas.by_quota().values() for each in own)
        amounts = ((each, getattr(each, field)) for each in accounts)
        return {(each.team, each.name): n / UNIT for each, n in amounts if n is not None}

    def problems() -> dict[Labels, float]:
        found: dict[Labels, float] = {(name,): 0 for name in snapshot.quotas.objects}
        for problem in snapshot.quotas.problems():
            found[problem.quota,] += 1
        return found

    meaning = "Allocated devices. A share or a partition is its fraction of the card."
    gauge("dra_held_devices", meaning, "namespace", "driver", "model", read=held)
    for name, field, meaning in (
        ("dra_quota_used_devices", "used", "Devices that are charged to a DeviceQuota's entry."),
        ("dra_quota_borrowed_devices", "borrowed", "Those of them that are beyond its guarantee."),
        (
            "dra_quota_guaranteed_devices",
            "guaranteed",
            "Devices that a DeviceQuota's entry guarantees.",
        ),
        ("dra_quota_limit_devices", "limit", "The limit of a DeviceQuota's entry, if it has one."),
    ):
        gauge(name, meaning, "quota", "entry", read=partial(entries, field))
    gauge("dra_quota_problems", "What is wrong with a DeviceQuota.", "quota", read=problems)
