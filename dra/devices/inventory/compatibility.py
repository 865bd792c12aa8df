"""`compatibilityGroups`: the devices in use on one counter set must all have a group in common."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dra.devices.inventory.ledger import Holdings
from dra.devices.inventory.pools import DevicePool
from dra.devices.inventory.slices import PublishedDevice

# By counter set: the groups that all of its held devices are in. One with none held is left out.
OpenGroups = Mapping[str, frozenset[str]]


class CompatibilityRule(NamedTuple):
    """Those of the `members` that are chosen must all be in one of the `groups`. All are masks."""

    members: int
    groups: tuple[int, ...]

    def allows(self, devices: int) -> bool:
        own = devices & self.members
        return not own or any(not own & ~group for group in self.groups)


def open_groups(pool: DevicePool, holdings: Holdings) -> OpenGroups:
    found: dict[str, frozenset[str]] = {}
    for name in holdings if pool.grouped_sets else ():
        for counter_set, groups in pool.devices[name].groups if name in pool.devices else ():
            found[counter_set] = found.get(counter_set, groups) & groups
    return found


def incompatible_set(device: PublishedDevice, still_open: OpenGroups) -> str:
    """A counter set on which it has no group in common with the held devices; or empty."""
    return next((name for name, own in device.groups if not own & still_open.get(name, own)), "")


def compatibility_rules(
    pool: DevicePool, devices: Sequence[PublishedDevice], first: int, holdings: Holdings
) -> Iterator[CompatibilityRule]:
    """For these devices of the pool, numbered from `first`. Held ones have been admitted."""
    still_open = open_groups(pool, holdings)
    members: dict[str, int] = {}
    groups: dict[str, dict[str, int]] = {}
    for position, device in enumerate(devices if pool.grouped_sets else (), first):
        for name, own in device.groups:
            if name in pool.grouped_sets and device.name not in holdings:
                members[name] = members.get(name, 0) | 1 << position
                masks = groups.setdefault(name, {})
                for group in sorted(own & still_open.get(name, own)):
                    masks[group] = masks.get(group, 0) | 1 << position
    for name, mask in members.items():
        yield CompatibilityRule(mask, tuple(dict.fromkeys(groups[name].values())))
