"""The devices that each namespace holds, whether or not it has a quota."""

from collections import Counter
from collections.abc import Iterable

from dra.api.claims import ResourceClaim
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.slices import PoolKey, PublishedDevice
from dra.devices.quotas.charges import UNIT, charge_of_result

# The attributes that name a model, best first.
_MODEL_NAMES = ("model", "productname", "product", "family")


def held_devices(
    claims: Iterable[ResourceClaim], inventory: Inventory
) -> Counter[tuple[str, str, str]]:
    """Amounts, by namespace, driver and model. The model is empty if the device tells none."""
    held: Counter[tuple[str, str, str]] = Counter()
    models: dict[object, str] = {}
    for claim in claims:
        for result in claim.status.allocation.devices.results if claim.status.allocation else ():
            if result.admin_access:
                continue
            pool, amount, model = inventory.pool(PoolKey(result.driver, result.pool)), UNIT, ""
            if pool and (device := pool.devices.get(result.device)):
                if device.traits.model not in models:
                    models[device.traits.model] = _model_of(device)
                amount, model = charge_of_result(pool, device, result), models[device.traits.model]
            held[claim.namespace, result.driver, model] += amount
    return held


def _model_of(device: PublishedDevice) -> str:
    values = {name.rpartition("/")[2].lower(): v for name, v in device.facts.attributes.items()}
    return next((str(values[name]) for name in _MODEL_NAMES if name in values), "")
