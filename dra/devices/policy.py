"""`DevicePolicy`, by which a driver's own code chooses among its published devices."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel

from dra.api.extension import Extension
from dra.api.extension_views import Claim, Node


@dataclass(frozen=True)
class Device:
    """Names in the driver's own domain are short. Versions are strings, and amounts numbers."""

    name: str
    driver: str
    pool: str
    attributes: Mapping[str, Any] = field(compare=False)
    capacity: Mapping[str, int | float] = field(compare=False)
    # What the request takes of each capacity; empty unless the device is shared.
    consumed: Mapping[str, int | float] = field(compare=False)


@dataclass(frozen=True)
class RequestDevices:
    """The devices that one request has, and the opaque parameters that go with them."""

    namespace: str
    claim: str
    request: str
    devices: Sequence[Device]
    # For the policy's driver, weakest first.
    config: Sequence[Any] = field(repr=False)


@dataclass(frozen=True)
class PolicyRequest:
    name: str
    count: int
    # Its parameters are the driver's opaque configs that apply to this request, merged by key.
    claim: Claim
    node: Node
    # What the request would get without a policy; empty if that is another driver's devices.
    default: Sequence[Device]
    # The pod's earlier requests, of any driver.
    earlier: Sequence[RequestDevices]
    # The allocations that use the pools of the free devices, counting writes in flight.
    allocations: Sequence[RequestDevices]


class DevicePolicy(Extension):
    """Every hook is optional, and must be pure and quick: they run in the scheduling cycle."""

    driver: str = ""
    # Models for the parameters of claims and of classes. Without one, they are a dict.
    Parameters: ClassVar[type[BaseModel] | None] = None
    ClassParameters: ClassVar[type[BaseModel] | None] = None

    def choose(self, request: PolicyRequest, free: Sequence[Device]) -> Iterable[Sequence[Device]]:
        """Yield acceptable lists of `request.count` of the free devices, best first.

        May raise `Unsuitable(reason)` to say why this node has none.
        """
        yield request.default

    def score(self, request: PolicyRequest, chosen: Sequence[Device]) -> float:
        """From 0 to 100, higher is better. Between nodes, it outranks the default packing."""
        return 0

    def configure(
        self, request: PolicyRequest, chosen: Sequence[Device]
    ) -> Mapping[str, Any] | BaseModel | None:
        """Opaque parameters for the node's driver, or None."""
        return None
