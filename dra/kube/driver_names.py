"""Telling a misspelt owned driver from one that the cluster has."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from dra.api.claims import DeviceClass
from dra.kube.pod_routing import counts_as_theirs

# Low enough for "nvidia" to find gpu.nvidia.com.
_ALIKE = 0.55


@dataclass(frozen=True)
class UnknownDriver:
    """An owned driver that no slice and no class names."""

    name: str
    # The most similar of the cluster's drivers that are not owned. Empty if none is similar.
    nearest: str

    @property
    def problem(self) -> str:
        unknown = f"The owned driver {self.name} is in no ResourceSlice and no class."
        if not self.nearest:
            return f"{unknown} Check its spelling, unless it is yet to be installed."
        return f"{unknown} The nearest name is {self.nearest}, which is not owned."


def unknown_drivers(
    owned: Collection[str], present: Collection[str], classes: Iterable[DeviceClass]
) -> Iterator[UnknownDriver]:
    """A driver whose nodes are scaled to zero is not `present`, but its class still names it."""
    selecting = [each for each in classes if each.spec.selectors]
    others = sorted(name for name in present if name not in owned)
    for name in sorted(owned):
        if name not in present and not any(counts_as_theirs(each, [name]) for each in selecting):
            close = difflib.get_close_matches(name.lower(), others, 1, _ALIKE)
            yield UnknownDriver(name, close[0] if close else "")
