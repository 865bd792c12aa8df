"""What a device costs. Amounts are whole numbers of which one card has `UNIT`.

A fraction is rounded down, so the parts of a card never add up to more than the card.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from fractions import Fraction

from dra.api.claims import DeviceResult
from dra.devices.inventory.capacity import qualified
from dra.devices.inventory.node_devices import DeviceStructure
from dra.devices.inventory.pools import DevicePool
from dra.devices.inventory.slices import PublishedDevice

UNIT = 10**18
# More than rounding can take from a sum, and less than any real share.
ROUNDING = 10**6

# An amount that is taken, and how much of it there is in all.
_Use = tuple[int, int]
# A counter set, the name and total of a series in it, and an amount that is taken of that.
_CounterUse = tuple[Hashable, tuple[str, int], int]


def to_amount(devices: float) -> int:
    return int(Fraction(str(devices)) * UNIT)


def to_devices(amount: int) -> float:
    """For people to read: to three places, and an int if it is whole."""
    devices = round(amount / UNIT, 3)
    return int(devices) if devices.is_integer() else devices


def charge_of_result(pool: DevicePool, device: PublishedDevice, result: DeviceResult) -> int:
    counters = [(key.counter_set, pool.series_of(key), n) for key, n in device.counters]
    if not (device.traits.shared and result.share_id):
        return _charge(counters, ())
    taken = {qualified(name, result.driver): n for name, n in result.consumed_capacity.items()}
    share = [
        (taken[each.key].nanos if each.key in taken else 0, each.total)
        for each in device.traits.capacity
    ]
    return _charge(counters, share)


def charge_of_choice(structure: DeviceStructure, position: int, share: Iterable[int]) -> int:
    """What `charge_of_result` will say once the device is allocated. `share` is empty if whole."""
    resources = ((structure.resources[n], amount) for n, amount in structure.counters[position])
    counters = [(each.card, each.series, amount) for each, amount in resources]
    totals = (capacity.total for capacity in structure.traits[position].capacity)
    return _charge(counters, zip(share, totals, strict=False))


def _charge(counters: Iterable[_CounterUse], share: Iterable[_Use]) -> int:
    """A share of a partition is a fraction of a fraction."""
    taken: Counter[tuple[Hashable, tuple[str, int]]] = Counter()
    for counter_set, series, amount in counters:
        taken[counter_set, series] += amount
    partition = _largest((amount, total) for (_, (_, total)), amount in taken.items() if amount)
    return partition * _largest(share) // UNIT


def _largest(uses: Iterable[_Use]) -> int:
    fractions = (min(max(taken, 0), total) * UNIT // total for taken, total in uses if total > 0)
    return max(fractions, default=UNIT)
