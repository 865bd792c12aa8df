"""From any served version into the one model, and an allocation back out."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Generic, TypeVar, cast

from pydantic import Field, ValidationError

from dra.api import kinds
from dra.api.base import GROUP, GROUP_VERSION, Model, Object
from dra.api.claims import (
    DEFAULT_REQUEST,
    AllocatedDevices,
    AllocationResult,
    negotiation_envelope,
)
from dra.api.kinds import RESOURCE_GROUP, Kind
from dra.api.nesting import loads

T = TypeVar("T", bound=Object)
Json = dict[str, Any]

V1ALPHA2 = f"{RESOURCE_GROUP}/v1alpha2"
V1ALPHA3 = f"{RESOURCE_GROUP}/v1alpha3"
V1BETA1 = f"{RESOURCE_GROUP}/v1beta1"
V1BETA2 = f"{RESOURCE_GROUP}/v1beta2"
V1 = f"{RESOURCE_GROUP}/v1"
# Best first.
CLAIM_VERSIONS = (V1, V1BETA2, V1BETA1, V1ALPHA3, V1ALPHA2)

_HANDLE_KIND = "AllocatedDevices"
_CLEARED_WITH_ALLOCATION = {
    V1ALPHA2: ("driverName", "deallocationRequested"),
    V1ALPHA3: ("deallocationRequested",),
}


class ListMeta(Model):
    resource_version: str = ""
    continue_: str = Field("", alias="continue")


class Page(Model, Generic[T]):
    """One answer to a list request."""

    metadata: ListMeta
    items: list[T]


def decode(kind: Kind[T], api_version: str, raw: bytes) -> T:
    """One object from the API server. Raises ValueError (pydantic's ValidationError is one)."""
    if (kind, api_version) not in _UPGRADES:
        try:
            return kind.model.model_validate_json(raw)
        except ValidationError:
            pass  # Most likely a null, which the slower way below takes.
    return decode_dict(kind, api_version, loads(raw))


def decode_page(
    kind: Kind[T], api_version: str, raw: bytes, unreadable: Callable[[Json, ValidationError], None]
) -> Page[T]:
    """The same for one answer to a list. An item that cannot be read is reported and left out."""
    if (kind, api_version) not in _UPGRADES:
        with suppress(ValidationError):
            return _page_of(kind).model_validate_json(raw)
    page, items = loads(raw), []
    for item in page.get("items") or ():
        try:
            items.append(decode_dict(kind, api_version, item))
        except ValidationError as error:
            unreadable(item, error)
    return Page.model_construct(metadata=ListMeta.model_validate(page["metadata"]), items=items)


@cache
def _page_of(kind: Kind[T]) -> type[Page[T]]:
    return cast("type[Page[T]]", Page.__class_getitem__(kind.model))


def decode_dict(kind: Kind[T], api_version: str, data: Mapping[str, Any]) -> T:
    clean = _without_nulls(data)
    if upgrade := _UPGRADES.get((kind, api_version)):
        upgrade(clean)
    return kind.model.model_validate(clean)


def kind_for(api_version: str, name: str) -> Kind[Any] | None:
    """None for a kind, or a version of it, that we do not model."""
    kind = kinds.BY_NAME.get(name)
    if kind is None:
        groups = (each for each in kinds.POD_GROUPS if each.name == name)
        return next((each for each in groups if api_version in each.versions), None)
    if kind.api_version:
        return kind if api_version == kind.api_version else None
    if kind.versions:
        return kind if api_version in kind.versions else None
    if api_version.startswith(f"{GROUP}/"):
        ours = kind in (kinds.RESOURCE_CLASS, kinds.CONTEXT) and api_version == GROUP_VERSION
        return kind if ours else None
    if kind is kinds.SLICE and api_version == V1ALPHA2:
        return None  # The slices of 1.30 belong to structuredParameters.
    return kind if api_version in CLAIM_VERSIONS else None


def decode_object(data: Mapping[str, Any]) -> Object | None:
    """An object that names its own kind; None if we do not model it. Raises ValidationError."""
    api_version = str(data.get("apiVersion"))
    kind = kind_for(api_version, str(data.get("kind")))
    return decode_dict(kind, api_version, data) if kind else None


def allocation_status(api_version: str, allocation: AllocationResult | None) -> Json:
    """The fields of a claim's status that record this allocation, or that clear it."""
    if allocation is None:
        dependants = _CLEARED_WITH_ALLOCATION.get(api_version, ("devices",))
        return dict.fromkeys(("allocation", "reservedFor", *dependants))
    driver = allocation.negotiated_by
    if api_version != V1ALPHA2:
        controller = driver if api_version == V1ALPHA3 else ""
        return {"allocation": allocation.replace(controller=controller).wire()}
    handle = {"apiVersion": GROUP_VERSION, "kind": _HANDLE_KIND, **allocation.devices.wire()}
    classic: Json = {
        "resourceHandles": [
            {"driverName": driver, "data": json.dumps(handle, separators=(",", ":"))}
        ],
        "shareable": allocation.shareable,
    }
    if allocation.node_selector:
        classic["availableOnNodes"] = allocation.node_selector.wire()
    return {"driverName": driver, "allocation": classic}


def _without_nulls(value: Any) -> Any:
    """A copy in which null means absent, as it does to Kubernetes. Opaque config stays as it is."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict | Mapping):
        return {
            key: item if key == "parameters" else _without_nulls(item)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


# The upgrades edit in place, and leave what is misshapen for the model to report.


def _at(data: Any, *path: str) -> Json:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _each(parent: Json, key: str) -> list[Json]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _nest_requests(claim: Json) -> None:
    for request in _each(_at(claim, "spec", "devices"), "requests"):
        exact = {key: request.pop(key) for key in list(request) if key != "name"}
        if alternatives := exact.get("firstAvailable"):
            request["firstAvailable"] = alternatives
        else:
            request["exactly"] = exact


def _upgrade_classic_claim(claim: Json) -> None:
    spec, status = _at(claim, "spec"), _at(claim, "status")
    exact = (
        {"deviceClassName": spec.pop("resourceClassName")} if "resourceClassName" in spec else {}
    )
    spec["devices"] = {"requests": [{"name": DEFAULT_REQUEST, "exactly": exact}]}
    if isinstance(status.get("allocation"), dict):
        classic, driver = status["allocation"], str(status.get("driverName", ""))
        status["allocation"] = {
            "controller": driver,
            "nodeSelector": classic.get("availableOnNodes"),
            "devices": _handle_devices(driver, classic),
        }


def _handle_devices(driver: str, allocation: Json) -> AllocatedDevices:
    """What our controller packed into the handle. Another controller's handle is its data."""
    data = next((handle.get("data") for handle in _each(allocation, "resourceHandles")), None)
    try:
        content = json.loads(data or "")
        if (content.pop("apiVersion"), content.pop("kind")) == (GROUP_VERSION, _HANDLE_KIND):
            return AllocatedDevices.model_validate(content)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    shareable = allocation.get("shareable") is True
    return AllocatedDevices(config=(negotiation_envelope(driver, data, shareable=shareable),))


def _flatten_devices(resource_slice: Json) -> None:
    for device in _each(_at(resource_slice, "spec"), "devices"):
        if isinstance(device.get("basic"), dict):
            device.update(device.pop("basic"))
        capacity = _at(device, "capacity")
        for name, amount in capacity.items():
            if not isinstance(amount, dict):
                capacity[name] = {"value": amount}


def _of_template(upgrade: Callable[[Json], None]) -> Callable[[Json], None]:
    return lambda template: upgrade(_at(template, "spec"))


_UPGRADES: dict[tuple[Kind[Any], str], Callable[[Json], None]] = {
    (kinds.CLAIM, V1ALPHA2): _upgrade_classic_claim,
    (kinds.CLAIM, V1ALPHA3): _nest_requests,
    (kinds.CLAIM, V1BETA1): _nest_requests,
    (kinds.CLAIM_TEMPLATE, V1ALPHA2): _of_template(_upgrade_classic_claim),
    (kinds.CLAIM_TEMPLATE, V1ALPHA3): _of_template(_nest_requests),
    (kinds.CLAIM_TEMPLATE, V1BETA1): _of_template(_nest_requests),
    (kinds.SLICE, V1ALPHA3): _flatten_devices,
    (kinds.SLICE, V1BETA1): _flatten_devices,
}
