"""What a driver's author implements, and the values that pass in and out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel

from dra.node.edits import ContainerEdits


class ClaimError(Exception):
    """Why one claim cannot be prepared or unprepared. The message ends up in the pod's events."""


class Version(str):
    """Marks an attribute as a semantic version, which selectors compare as one."""


Attributes = Mapping[str, str | int | bool]
Amounts = Mapping[str, str | int]  # Kubernetes quantities, like 4 or "80Gi"


@dataclass(frozen=True)
class Partition:
    """A part of a device that can be allocated alone. It `uses` some of the device's counters."""

    name: str
    uses: Amounts
    attributes: Attributes = field(default_factory=dict)
    capacity: Amounts = field(default_factory=dict)


@dataclass(frozen=True)
class Device:
    """A device of this node.

    Allocated whole, it uses all of its `counters`, and so excludes its `partitions`.
    A `problem` makes it unhealthy, and its partitions too.
    """

    name: str
    attributes: Attributes = field(default_factory=dict)
    capacity: Amounts = field(default_factory=dict)
    counters: Amounts = field(default_factory=dict)
    partitions: Sequence[Partition] = ()
    problem: str = ""

    @property
    def names(self) -> list[str]:
        """Its own name, and those of its partitions."""
        return [self.name, *(partition.name for partition in self.partitions)]


@dataclass(frozen=True)
class AllocatedDevice:
    pool: str
    name: str
    admin_access: bool = False  # For monitoring: another claim may be using the device.


@dataclass(frozen=True)
class Request:
    """The devices of this driver that one request was given, and their configuration."""

    name: str
    devices: tuple[AllocatedDevice, ...]
    parameters: Any = field(default=None, repr=False)  # So that a logged claim leaks nothing.


@dataclass(frozen=True)
class Claim:
    """This driver's part of an allocated claim. `data` is from its allocator, if it has one."""

    uid: str
    namespace: str
    name: str
    requests: tuple[Request, ...]
    data: Any = field(default=None, repr=False)


class Driver(ABC):
    """A driver's work on a node.

    Calls for one claim never overlap. Those for different claims may, and share an event loop.
    """

    name: ClassVar[str]
    Parameters: ClassVar[type[BaseModel] | None] = None
    """Validates each request's opaque config. Without it, `parameters` is a dictionary."""

    _rediscover: Callable[[], object] | None = None

    def changed(self) -> None:
        """Have `discover` called now, ahead of its interval. Any thread may call this."""
        if rediscover := self._rediscover:
            rediscover()

    async def discover(self) -> Sequence[Device]:
        """Every device to publish, as it is now. It is asked again at intervals."""
        return ()

    @abstractmethod
    async def prepare(self, claim: Claim) -> Mapping[str, ContainerEdits]:
        """Make the devices usable, and return what containers get, by request name.

        It is repeated after a failure, a crash and a reboot.
        """

    @abstractmethod
    async def unprepare(self, claim: Claim) -> None:
        """Undo `prepare`, which may have stopped halfway. It may be repeated too."""
