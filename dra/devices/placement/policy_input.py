"""What a policy is shown. It gets copies, so nothing that it does can change the inventory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from pydantic import BaseModel, ValidationError

from dra.api import extension_views
from dra.api.claims import DeviceConfig
from dra.api.errors import describe_invalid
from dra.api.redaction import redacted
from dra.api.type_fields import without_type_fields
from dra.devices import policy
from dra.devices.cel.selector import AttributeValue
from dra.devices.cel.semver import Semver
from dra.devices.inventory.capacity import qualified
from dra.devices.inventory.ledger import Ledger
from dra.devices.inventory.pools import DevicePool
from dra.devices.inventory.slices import PublishedDevice
from dra.devices.placement.allocations import RequestPick
from dra.devices.solver.demand import Demand, DemandError, RequestOption, applies

_NANO = 10**9


def show_device(device: PublishedDevice, share: Sequence[int]) -> policy.Device:
    driver, capacity = device.pool.driver, device.traits.capacity
    prefix = f"{driver}/"
    return policy.Device(
        device.name,
        *device.pool,
        {name.removeprefix(prefix): _plain(v) for name, v in device.facts.attributes.items()},
        _amounts(((c.key, c.total) for c in capacity), driver),
        _amounts(zip((c.key for c in capacity), share, strict=False), driver),
    )


def show_claim(
    demand: Demand,
    option: RequestOption,
    counts: Mapping[RequestOption, int],
    asker: policy.DevicePolicy,
) -> extension_views.Claim:
    """With the parameters that apply to this option. `counts` has all the pod's chosen ones."""
    claim, device_class = demand.claims[option.claim], demand.sources[option.number][1]

    def read(model: type[BaseModel] | None, configs: Sequence[DeviceConfig]) -> Any:
        found = _parameters(configs, option.name, asker.driver)
        merged = {k: v for each in found if isinstance(each, dict) for k, v in each.items()}
        if model is None:
            return merged
        try:
            return model.model_validate(without_type_fields(model, merged))
        except Exception as error:  # Another one's message may quote a secret.
            invalid = isinstance(error, ValidationError) and redacted(
                describe_invalid(error), found
            )
            raise DemandError(
                f"claim {claim.name}: policy {type(asker).__name__} refuses its parameters "
                f"or its class's: {invalid or type(error).__name__}",
                f"Correct the opaque config that the policy {type(asker).__name__} reads.",
            ) from None

    return extension_views.Claim(
        claim.uid,
        claim.namespace,
        claim.name,
        tuple(
            extension_views.Request(o.name, n) for o, n in counts.items() if o.claim == option.claim
        ),
        read(asker.Parameters, claim.spec.devices.config),
        read(asker.ClassParameters, device_class.spec.config),
        extension_views.Pod.of(demand.pod, demand.gang) if demand.pod else None,
    )


def show_pick(demand: Demand, pick: RequestPick, driver: str) -> policy.RequestDevices:
    claim, device_class = demand.claims[pick.option.claim], demand.sources[pick.option.number][1]
    configs = (
        *device_class.spec.config,
        *claim.spec.devices.config,
        *(DeviceConfig(opaque=config) for config in pick.configs),
    )
    return policy.RequestDevices(
        claim.namespace,
        claim.name,
        pick.option.name,
        [show_device(device, share) for device, share in pick.devices],
        _parameters(configs, pick.option.name, driver),
    )


def show_allocations(pool: DevicePool, ledger: Ledger) -> Iterator[policy.RequestDevices]:
    driver = pool.key.driver
    used: dict[tuple[str, str], list[policy.Device]] = {}
    for name, holdings in sorted(ledger.holdings(pool.key).items()):
        for uid, result in holdings:
            taken = {qualified(k, driver): v.nanos for k, v in result.consumed_capacity.items()}
            shown = policy.Device(name, *pool.key, {}, {}, _amounts(taken.items(), driver))
            if device := pool.devices.get(name):
                capacity = device.traits.capacity if taken else ()
                shown = show_device(device, [taken.get(c.key, 0) for c in capacity])
            used.setdefault((uid, result.request), []).append(shown)
    for (uid, request), devices in sorted(used.items()):
        claim = ledger.claims[uid]
        configs = claim.status.allocation.devices.config if claim.status.allocation else ()
        parameters = _parameters(configs, request, driver)
        yield policy.RequestDevices(claim.namespace, claim.name, request, devices, parameters)


def _parameters(configs: Sequence[DeviceConfig], request: str, driver: str) -> list[Any]:
    return [
        deepcopy(config.opaque.parameters)
        for config in configs
        if config.opaque and config.opaque.driver == driver and applies(config, request)
    ]


def _plain(value: AttributeValue) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Semver) else value


def _amounts(amounts: Iterable[tuple[str, int]], driver: str) -> dict[str, int | float]:
    return {
        name.removeprefix(f"{driver}/"): nanos / _NANO if nanos % _NANO else nanos // _NANO
        for name, nanos in amounts
    }
