"""How much of a device's capacity a request takes. Amounts are in billionths."""

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from dra.api import slices


@lru_cache(maxsize=4096)
def qualified(name: str, driver: str) -> str:
    """A name without a domain is the driver's."""
    return sys.intern(name if "/" in name else f"{driver}/{name}")


class PublishedCapacity(NamedTuple):
    """One capacity of a device, with the policy by which requests for it are rounded."""

    name: str  # as published
    key: str  # with its domain
    total: int
    policy: slices.RequestPolicy | None

    @staticmethod
    def read(name: str, driver: str, capacity: slices.Capacity) -> "PublishedCapacity":
        return PublishedCapacity(
            name, qualified(name, driver), capacity.value.nanos, capacity.request_policy
        )

    def granted(self, asked: int | None) -> int | None:
        """`asked` as the request policy rounds it, or None if the policy has no such amount."""
        policy = self.policy
        if asked is None:
            return max(policy.default.nanos if policy and policy.default else self.total, 0)
        if policy and (bounds := policy.valid_range):
            least = bounds.min.nanos if bounds.min else 0
            amount = max(asked, least)
            if bounds.step and bounds.step.nanos > 0:
                amount += (least - amount) % bounds.step.nanos
            return None if bounds.max and amount > bounds.max.nanos else amount
        if policy and policy.valid_values:
            return min((v.nanos for v in policy.valid_values if v.nanos >= asked), default=None)
        return asked


def share_of(
    capacities: Sequence[PublishedCapacity], asked: Mapping[str, int], driver: str
) -> tuple[int, ...] | None:
    """What a request takes of each capacity; None if even the idle device could not give it."""
    wanted = {qualified(name, driver): amount for name, amount in asked.items()}
    share = []
    for capacity in capacities:
        amount = capacity.granted(wanted.pop(capacity.key, None))
        if amount is None or amount > capacity.total:
            return None
        share.append(amount)
    return None if wanted else tuple(share)
