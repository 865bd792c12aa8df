"""From a driver's devices to the ResourceSlices of one pool. There is no I/O here."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from pydantic import ValidationError

from dra.api import slices as api
from dra.api.errors import describe_invalid
from dra.api.quantity import Quantity
from dra.api.selectors import Taint
from dra.node.driver import Amounts, Device, Partition, Version

# The API's limits for one slice: the tightest of any release.
_MOST_DEVICES = 128
_MOST_ADVANCED_DEVICES = 64  # if any has a taint or uses counters
_MOST_COUNTER_SETS = 8
_MOST_COUNTERS = 32
_MOST_COUNTER_USES = 1024


class CounterLayout(Enum):
    """Where a server wants the counters that partitions share."""

    BESIDE_DEVICES = auto()  # 1.33 and 1.34
    IN_OWN_SLICES = auto()  # from 1.35 on
    UNSUPPORTED = auto()


@dataclass(frozen=True)
class SliceFeatures:
    """A server silently drops what it does not support, which would leave devices overlapping
    or unhealthy ones on offer. So without counters we publish no partitions, and without taints
    no unhealthy devices."""

    taints: bool = True
    counters: CounterLayout = CounterLayout.BESIDE_DEVICES


@dataclass(frozen=True)
class SliceContent:
    """What goes into one slice, or a part of it."""

    devices: tuple[api.Device, ...] = ()
    counter_sets: tuple[api.CounterSet, ...] = ()

    def __add__(self, other: "SliceContent") -> "SliceContent":
        return SliceContent(self.devices + other.devices, self.counter_sets + other.counter_sets)

    @property
    def fits(self) -> bool:
        advanced = any(device.taints or device.consumes_counters for device in self.devices)
        uses = (use for device in self.devices for use in device.consumes_counters)
        return (
            len(self.devices) <= (_MOST_ADVANCED_DEVICES if advanced else _MOST_DEVICES)
            and len(self.counter_sets) <= _MOST_COUNTER_SETS
            and sum(len(each.counters) for each in self.counter_sets) <= _MOST_COUNTERS
            and sum(len(use.counters) for use in uses) <= _MOST_COUNTER_USES
        )


def contents(
    driver: str, devices: Sequence[Device], abilities: SliceFeatures
) -> list[SliceContent]:
    """The content of each slice. The order of `devices` makes no difference."""
    pieces = [
        piece
        for device in sorted(devices, key=lambda device: (len(device.name), device.name))
        for piece in _pieces(driver, device, abilities)
    ]
    return [
        *_pack([piece for piece in pieces if not piece.devices]),
        *_pack([piece for piece in pieces if piece.devices]),
    ]


def spec(
    driver: str, node: str, content: SliceContent, generation: int, count: int
) -> api.SliceSpec:
    return api.SliceSpec(
        driver=driver,
        node_name=node,
        pool=api.Pool(name=node, generation=generation, resource_slice_count=count),
        devices=content.devices,
        shared_counters=content.counter_sets,
    )


def same(stored: api.SliceSpec, wanted: api.SliceSpec) -> bool:
    """Whether they are equal, but for the time that the server adds to a taint."""
    devices = tuple(
        device.replace(taints=tuple(taint.replace(time_added=None) for taint in device.taints))
        for device in stored.devices
    )
    return stored.replace(devices=devices) == wanted


def slice_name(driver: str, node: str, index: int | str) -> str:
    """Fixed names make a repeated create harmless."""
    digest = hashlib.sha256(f"{node}/{driver}".encode()).hexdigest()[:8]
    return f"{node[:150].rstrip('.-')}-{driver}-{digest}-{index}"


def usable(devices: Sequence[Device]) -> tuple[list[Device], list[str]]:
    """The devices without a flaw that the API server would miss, and the flaws of the others."""
    names = Counter(name for device in devices for name in device.names)
    flaws = [(device, _flaw(device, names)) for device in devices]
    return (
        [device for device, flaw in flaws if not flaw],
        [f"{device.name}: {flaw}" for device, flaw in flaws if flaw],
    )


def _flaw(device: Device, names: Counter[str]) -> str:
    for name in device.names:
        if names[name] > 1:
            return f"the name {name} is not unique"
    try:
        counters = _counters(device.counters)
        _convert(device, (), ())
        for partition in device.partitions:
            _convert(partition, (), ())
            if not partition.uses:
                return f"partition {partition.name} uses no counter"
            for name, use in _counters(partition.uses).items():
                if name not in counters or use.value > counters[name].value:
                    return f"partition {partition.name} uses more of {name} than the device has"
    except ValidationError as error:
        return describe_invalid(error)
    except ValueError as error:
        return str(error)
    return ""


def _pack(pieces: Sequence[SliceContent]) -> list[SliceContent]:
    packed: list[SliceContent] = []
    for piece in pieces:
        if packed and (both := packed[-1] + piece).fits:
            packed[-1] = both
        else:
            packed.append(piece)
    return packed


def _pieces(driver: str, device: Device, abilities: SliceFeatures) -> Iterator[SliceContent]:
    """A device as the pieces that must each stay within one slice."""
    if device.problem and not abilities.taints:
        return
    taints = (Taint(key=f"{driver}/unhealthy", effect="NoSchedule"),) if device.problem else ()
    if not device.partitions or abilities.counters is CounterLayout.UNSUPPORTED:
        yield SliceContent((_convert(device, taints, ()),))
        return

    def using(part: Device | Partition, amounts: Amounts) -> api.Device:
        use = api.CounterUse(counter_set=device.name, counters=_counters(amounts))
        return _convert(part, taints, (use,))

    parts = (using(device, device.counters), *(using(p, p.uses) for p in device.partitions))
    counter_sets = (api.CounterSet(name=device.name, counters=_counters(device.counters)),)
    if abilities.counters is CounterLayout.BESIDE_DEVICES:
        yield SliceContent(parts, counter_sets)
    else:
        yield SliceContent((), counter_sets)
        yield from (SliceContent((part,)) for part in parts)


def _convert(
    part: Device | Partition, taints: tuple[Taint, ...], uses: tuple[api.CounterUse, ...]
) -> api.Device:
    return api.Device(
        name=part.name,
        attributes={name: _attribute(name, value) for name, value in part.attributes.items()},
        capacity={n: api.Capacity(value=_amount(n, v)) for n, v in part.capacity.items()},
        consumes_counters=uses,
        taints=taints,
    )


def _attribute(name: str, value: object) -> api.Attribute:
    if isinstance(value, Version):
        return api.Attribute(version=str(value))
    if isinstance(value, bool):
        return api.Attribute(boolean=value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return api.Attribute(integer=value)
    if isinstance(value, str):
        return api.Attribute(string=value)
    raise ValueError(f"attribute {name} must be a str, a bool, a Version or an int of 64 bits")


def _counters(amounts: Amounts) -> dict[str, api.Counter]:
    return {name: api.Counter(value=_amount(name, value)) for name, value in amounts.items()}


def _amount(name: str, value: object) -> Quantity:
    try:
        return Quantity.parse(value)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from error
