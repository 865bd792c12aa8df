"""Who allocates a claim. The scheduler and the controller must agree, so both ask here."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

from dra.api.claims import DeviceClass, ResourceClaim, ResourceClass
from dra.api.nesting import MOST_LEVELS, was_cut
from dra.api.selectors import NodeSelector


@dataclass(frozen=True)
class Negotiated:
    """The route of a claim that its driver's controller allocates."""

    driver: str
    classes: tuple[ResourceClass | DeviceClass, ...]

    @property
    def node_filters(self) -> list[tuple[str, NodeSelector]]:
        """Each class's name and `suitableNodes`, where it has them."""
        filters = (
            (c.name, c.suitable_nodes if isinstance(c, ResourceClass) else c.spec.suitable_nodes)
            for c in self.classes
        )
        return [(name, selector) for name, selector in filters if selector]


@dataclass(frozen=True)
class Published:
    """The route of a claim that a scheduler allocates from ResourceSlices."""

    classes: Mapping[str, DeviceClass]


@dataclass(frozen=True)
class Unroutable:
    """Nobody can allocate the claim until one of its classes changes."""

    problem: str
    remedy: str = "Change the claim or its class, so that one allocator can serve all of it."


def route(
    claim: ResourceClaim,
    resource_classes: Mapping[str, ResourceClass],
    device_classes: Mapping[str, DeviceClass],
) -> Negotiated | Published | Unroutable:
    negotiated: list[ResourceClass] = []
    published: dict[str, DeviceClass] = {}
    for name in claim.spec.class_names():
        if name in resource_classes:
            negotiated.append(resource_classes[name])
        elif name in device_classes:
            published[name] = device_classes[name]
        else:
            return Unroutable(
                f"class {name} does not exist",
                f"Create the DeviceClass or ResourceClass {name}, "
                "or correct the claim's class name.",
            )
    if problem := _unimplemented(claim, published) or _conflict(negotiated, published):
        return Unroutable(problem)
    if not (negotiated or claim.spec.controller):
        if claim.spec.parameters_ref:
            return Unroutable(
                "it has a parametersRef, which only an allocator reads, but its class is a "
                "DeviceClass; use a ResourceClass, or write the parameters as requests"
            )
        return Published(published)
    if field := _beyond_negotiation(claim):
        return Unroutable(
            f"it sets {field}, which an allocator would never see; "
            "pass what the driver needs as opaque config"
        )
    driver = claim.spec.controller or negotiated[0].driver_name
    return Negotiated(driver, (*negotiated, *published.values()))


def _unimplemented(claim: ResourceClaim, classes: Mapping[str, DeviceClass]) -> str:
    for field in claim.spec.unknown_fields("spec."):
        return f"it sets {field}, which dra does not implement"
    for name, device_class in classes.items():
        for field in device_class.spec.unknown_fields("spec."):
            return f"class {name} sets {field}, which dra does not implement"
    for config in chain(claim.spec.devices.config, *(c.spec.config for c in classes.values())):
        if config.opaque and was_cut(config.opaque.parameters):
            return f"its parameters, or its class's, are nested more than {MOST_LEVELS} levels deep"
    return ""


def _conflict(negotiated: list[ResourceClass], published: Mapping[str, DeviceClass]) -> str:
    for resource_class in negotiated:
        first = negotiated[0]
        if resource_class.structured_parameters:
            return (
                f"class {resource_class.name} sets structuredParameters, which dra does not "
                "implement; use a negotiated class, or Kubernetes 1.31 or later"
            )
        if published:
            return (
                f"it mixes the negotiated class {first.name} with the published class "
                f"{next(iter(published))}; give the pod one claim for each"
            )
        if resource_class.driver_name != first.driver_name:
            return (
                f"it mixes the negotiated drivers {first.driver_name} and "
                f"{resource_class.driver_name}; give the pod one claim for each"
            )
    return ""


def _beyond_negotiation(claim: ResourceClaim) -> str:
    """The first field that restricts the devices but is not part of an allocator's view."""
    if claim.spec.devices.constraints:
        return "constraints"
    for request in claim.spec.devices.requests:
        exact = request.exactly
        if exact is None:
            return f"firstAvailable in request {request.name}"
        fields = {
            "selectors": exact.selectors,
            "adminAccess": exact.admin_access,
            "capacity": exact.capacity.requests,
            f"allocationMode {exact.allocation_mode}": exact.allocation_mode != "ExactCount",
        }
        for field, is_set in fields.items():
            if is_set:
                return f"{field} in request {request.name}"
    return ""
