"""Checking what an allocator returns, and its allocations to and from the API's shape.

The limits are the tightest of any Kubernetes version, so what passes on one passes on all.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from dra.api.claims import (
    NEGOTIATED_POOL,
    AllocatedDevices,
    AllocationResult,
    DeviceConfig,
    DeviceResult,
    negotiation_envelope,
)
from dra.api.errors import exception_text
from dra.api.selectors import NAME_FIELD, NodeSelector, NodeSelectorTerm, Requirement
from dra.api.text import printable
from dra.controller.allocator import Allocation, Claim, Node, Unsuitable
from dra.controller.names import device_label, is_label, is_subdomain

_LARGEST_DATA = 8 * 1024
_LARGEST_CONFIG = 10 * 1024
_MOST_CONFIGS = 32
# A v1alpha2 resource handle holds 16 KiB, of which its header takes a little.
_LARGEST_DEVICES = 16 * 1024 - 128
_MOST_NAMED_NODES = 128
_LONGEST_REASON = 200
_LONGEST_DEVICE_NAME = 253


class InvalidResult(Exception):
    """What is wrong with a hook's result, worded to follow "returned"."""


def to_results(
    driver: str, claims: Sequence[Claim], node: Node | None, returned: object
) -> list[AllocationResult]:
    if not _is_list(returned, Allocation):
        raise InvalidResult(f"{_type_of(returned)}, not a list with one Allocation for each claim")
    assert isinstance(returned, Sequence)
    if len(returned) != len(claims):
        raise InvalidResult(f"{len(returned)} allocations for {len(claims)} claims")
    return [_to_result(driver, *pair, node) for pair in zip(claims, returned, strict=True)]


def with_config(
    result: AllocationResult, config: Sequence[DeviceConfig]
) -> AllocationResult | None:
    """None if it does not all fit: a part could mean something else than the whole."""
    devices = result.devices.replace(config=(*result.devices.config, *config))
    fits = (
        len(devices.config) <= _MOST_CONFIGS
        and all(_size(c.opaque.parameters) <= _LARGEST_CONFIG for c in config if c.opaque)
        and _size(devices.wire()) <= _LARGEST_DEVICES
    )
    return result.replace(devices=devices) if fits else None


def to_allocation(result: AllocationResult) -> Allocation:
    devices: dict[str, list[str]] = {}
    for each in result.devices.results:
        devices.setdefault(each.request, []).append(result.device_name(each))
    data = json.loads(json.dumps(result.allocator_data))
    return Allocation(devices, data, _available_on(result.node_selector), result.shareable)


def to_reasons(nodes: Sequence[Node], returned: object) -> dict[str, str]:
    """Nodes that nobody asked about are left out."""
    if not (isinstance(returned, Mapping) and _is_list([*returned, *returned.values()], str)):
        raise InvalidResult(f"{_type_of(returned)}, not a dict from node names to reasons")
    return {node.name: to_reason(returned[node.name]) for node in nodes if node.name in returned}


def to_reason(given: str | Unsuitable) -> str:
    text = given if isinstance(given, str) else exception_text(given)
    return printable(text, _LONGEST_REASON) or "the driver gave no reason"


def to_room(
    nodes: Sequence[Node], candidates: Sequence[Claim], returned: object
) -> dict[str, tuple[str, ...]]:
    if not (
        isinstance(returned, Mapping)
        and all(isinstance(k, str) and _is_list(v, Claim) for k, v in returned.items())
    ):
        raise InvalidResult(f"{_type_of(returned)}, not a dict from node names to lists of claims")
    room = {
        node.name: tuple(dict.fromkeys(claim.uid for claim in returned[node.name]))
        for node in nodes
        if returned.get(node.name)
    }
    if set().union(*room.values()) - {claim.uid for claim in candidates}:
        raise InvalidResult("a claim that is not among the candidates")
    return room


def _to_result(
    driver: str, claim: Claim, allocation: Allocation, node: Node | None
) -> AllocationResult:
    if not isinstance(allocation.shareable, bool):
        raise InvalidResult("a `shareable` that is neither True nor False")
    by_name = _devices(driver, claim, allocation)
    names = {each.device: name for name, each in by_name.items() if each.device != name}
    envelope = negotiation_envelope(
        driver, _data(allocation), shareable=allocation.shareable, names=names
    )
    devices = AllocatedDevices(results=tuple(by_name.values()), config=(envelope,))
    if _size(envelope.wire()) > _LARGEST_CONFIG or _size(devices.wire()) > _LARGEST_DEVICES:
        raise InvalidResult("device names and `data` that are too large together; shorten either")
    selector = _selector(allocation.available_on, node)
    if node and selector and not selector.matches(node.name, node.labels):
        raise InvalidResult(f"an `available_on` that leaves out the selected node {node.name}")
    return AllocationResult(devices=devices, node_selector=selector)


def _devices(driver: str, claim: Claim, allocation: Allocation) -> dict[str, DeviceResult]:
    wanted = [request.name for request in claim.requests]
    if not isinstance(allocation.devices, Mapping) or set(allocation.devices) != set(wanted):
        raise InvalidResult(f"`devices` whose keys are not the requests of {claim.name}, {wanted}")
    results: dict[str, DeviceResult] = {}
    for request in claim.requests:
        names = allocation.devices[request.name]
        if not _is_list(names, str):
            raise InvalidResult(
                f"{_type_of(names)} for request {request.name}, not a list of names"
            )
        if len(names) != request.count:
            raise InvalidResult(
                f"{len(names)} devices for request {request.name}, which asks for {request.count}"
            )
        for name in names:
            if not (name.isprintable() and 0 < len(name) <= _LONGEST_DEVICE_NAME):
                raise InvalidResult(
                    f"the device name {name[:80]!r}; use 1 to {_LONGEST_DEVICE_NAME} printable "
                    "characters"
                )
            if name in results:
                raise InvalidResult(f"the device {name} twice for {claim.name}")
            results[name] = DeviceResult(
                request=request.name, driver=driver, pool=NEGOTIATED_POOL, device=device_label(name)
            )
    return results


def _data(allocation: Allocation) -> Any:
    try:
        data = json.loads(json.dumps(allocation.data, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        raise InvalidResult(
            "`data` that is not JSON; use dicts, lists, strings and numbers"
        ) from None
    if (size := _size(data)) > _LARGEST_DATA:
        raise InvalidResult(f"{size} bytes of `data`, over the limit of {_LARGEST_DATA}")
    return data


def _selector(where: Any, node: Node | None) -> NodeSelector | None:
    if where is None:
        return NodeSelector.only(node.name) if node else None
    if isinstance(where, Mapping) and all(is_label(*pair) for pair in where.items()):
        labels = tuple(Requirement(key=k, operator="In", values=(v,)) for k, v in where.items())
        term = NodeSelectorTerm(match_expressions=labels)
        return NodeSelector(node_selector_terms=(term,)) if labels else None
    names = where if _is_list(where, str) else ()
    if 0 < len(names) <= _MOST_NAMED_NODES and all(map(is_subdomain, names)):
        terms = (NodeSelector.only(name).node_selector_terms[0] for name in names)
        return NodeSelector(node_selector_terms=tuple(terms))
    raise InvalidResult(
        "an `available_on` that is neither valid node labels nor a list of "
        f"1 to {_MOST_NAMED_NODES} node names"
    )


def _available_on(selector: NodeSelector | None) -> dict[str, str] | list[str] | None:
    """None for a selector that `_selector` cannot have made: another controller's."""
    if selector is None:
        return {}
    terms = selector.node_selector_terms
    pairs = [
        (requirement.key, value)
        for term in terms
        for requirement in (*term.match_fields, *term.match_expressions)
        for value in requirement.values
    ]
    names = [value for key, value in pairs if key == NAME_FIELD]
    where = names or dict(pairs)
    try:
        return where if _selector(where, None) == selector else None
    except InvalidResult:
        return None


def _size(value: object) -> int:
    """As JSON, at most. The API server spells <, > and & with six bytes each."""
    text = json.dumps(value, separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&"))


def _is_list(value: object, of: type) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, of) for item in value)


def _type_of(value: object) -> str:
    """Never the value itself, which may hold parameters."""
    return "None" if value is None else f"an unusable {type(value).__name__}"
