"""An unallocated claim with its classes and parameters resolved: all that allocating it takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from dra.api.claims import DeviceClass, DeviceConfig, ResourceClaim, ResourceClass
from dra.api.routing import Negotiated, Unroutable
from dra.controller import views
from dra.controller.allocator import Allocator, Claim, Pod
from dra.controller.views import COUNT, FROM_CLAIM, FROM_CLASS
from dra.kube.parameters import ParameterReader, ParametersError

K = TypeVar("K")


@dataclass(frozen=True)
class ResolvedClaim:
    claim: ResourceClaim
    route: Negotiated
    # The classes' parameters, then the claim's, in whichever form they were given.
    config: tuple[DeviceConfig, ...]
    view: Claim

    @property
    def terms(self) -> object:
        """Equal for as long as nothing that the allocator's answer rests on is edited."""
        return self.claim.uid, self.route, self.config

    @property
    def node_config(self) -> Sequence[DeviceConfig]:
        """As the node's driver gets it: without a v1alpha2 claim's count, like any other claim."""
        last = self.config[-1].opaque if self.claim.spec.parameters_ref else None
        if last is None:
            return self.config
        rest = {name: value for name, value in last.parameters.items() if name != COUNT}
        return (*self.config[:-1], views.opaque(last.driver, FROM_CLAIM, rest))


async def resolve(
    allocator: Allocator,
    claim: ResourceClaim,
    route: Negotiated | Unroutable,
    pod: Pod | None,
    parameters: ParameterReader[K],
    reader: K,
) -> ResolvedClaim:
    """Raises ParametersError."""
    if isinstance(route, Unroutable):
        raise ParametersError(route.problem)
    driver = allocator.driver
    config: list[DeviceConfig] = []
    for each in route.classes:
        requests = _requests_of(claim, each) if len(route.classes) > 1 else ()
        if isinstance(each, DeviceClass):
            found = views.for_driver(driver, each.spec.config)
            config += (c.replace(source=FROM_CLASS, requests=requests) for c in found)
        elif each.parameters_ref:
            try:
                values = await parameters.for_class(reader, each.parameters_ref)
            except ParametersError as error:
                message = f"the parameters of class {each.name}: {error}"
                raise ParametersError(message, watched=error.watched) from error
            config.append(views.opaque(driver, FROM_CLASS, values, requests))
    own = views.for_driver(driver, claim.spec.devices.config)
    config += (each.replace(source=FROM_CLAIM) for each in own)
    if ref := claim.spec.parameters_ref:
        values = await parameters.for_claim(reader, ref, claim.namespace)
        config.append(views.opaque(driver, FROM_CLAIM, values))
    return ResolvedClaim(
        claim, route, tuple(config), views.pending_view(allocator, claim, config, pod)
    )


def _requests_of(claim: ResourceClaim, its_class: ResourceClass | DeviceClass) -> tuple[str, ...]:
    return tuple(
        request.name
        for request in claim.spec.devices.requests
        if request.exactly and request.exactly.device_class_name == its_class.name
    )
