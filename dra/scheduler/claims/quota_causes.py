"""Why a quota keeps a pod waiting, as data."""

from dataclasses import dataclass

from dra.api.text import printable
from dra.devices.quotas.accounts import Account
from dra.devices.quotas.charges import to_devices
from dra.scheduler.framework.status import Rejections

# The reason of the pod's condition. Autoscalers act only on "Unschedulable".
OVER_LIMIT = "DeviceQuotaExceeded"
_LONGEST_SUMMARY = 300


@dataclass(frozen=True)
class OverLimit:
    """Even if the node were empty, the pod's devices there would take its team past a limit."""

    quota: str
    entry: str
    used: float
    limit: float
    # It holds for every kind of node that the pod could run on, so a new one would not help.
    everywhere: bool
    # Whether the pod would stay within the limit if its team held nothing else.
    resolvable: bool
    is_broken: bool
    # It is the pod's gang that would pass the limit.
    of_gang: bool = False

    @staticmethod
    def of(account: Account, *, everywhere: bool, resolvable: bool) -> "OverLimit":
        figures = to_devices(account.used), to_devices(account.limit or 0)
        broken = bool(account.problem)
        return OverLimit(account.team, account.name, *figures, everywhere, resolvable, broken)

    @property
    def summary(self) -> str:
        text = f"{self.quota} uses {self.used} of its limit of {self.limit} {self.entry}"
        if not self.resolvable:
            text += f", and the {'gang' if self.of_gang else 'pod'} alone needs more than that"
        elif self.used < self.limit:
            text += ", which leaves too little"
        return printable(text, _LONGEST_SUMMARY)

    @property
    def remedy(self) -> str:
        quota = printable(self.quota, _LONGEST_SUMMARY)
        if self.is_broken:
            return f"Correct the DeviceQuota {quota}: its status says what is wrong."
        first = "Free some of the team's devices" if self.resolvable else "Ask for less"
        return f"{first}, or raise the limit in the DeviceQuota {quota}."

    def describe(self, namespace: str | None) -> str:
        return ""


def over_limit(rejections: Rejections) -> OverLimit | None:
    """If no new node would help."""
    causes = (status.cause for _, status in rejections)
    return next((each for each in causes if isinstance(each, OverLimit) and each.everywhere), None)
