"""An allocator's view of claims, pods and nodes. Each is a copy, so it cannot spoil a cache."""

import copy
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from dra.api import cluster
from dra.api.claims import DEFAULT_REQUEST, MOST_RESULTS, DeviceConfig, Opaque, ResourceClaim
from dra.api.errors import describe_invalid
from dra.api.redaction import redacted
from dra.api.type_fields import TYPE_FIELDS, without_type_fields
from dra.controller.allocator import Allocator, Claim, Node, Pod, Request
from dra.controller.results import to_allocation
from dra.kube.parameters import ParametersError

FROM_CLASS, FROM_CLAIM = "FromClass", "FromClaim"
COUNT = "count"


def node_view(node: cluster.Node) -> Node:
    return Node(node.name, dict(node.labels))


def opaque(
    driver: str, source: str, parameters: Mapping[str, Any], requests: Iterable[str] = ()
) -> DeviceConfig:
    content = Opaque(driver=driver, parameters=parameters)
    return DeviceConfig(source=source, requests=tuple(requests), opaque=content)


def for_driver(driver: str, config: Iterable[DeviceConfig]) -> list[DeviceConfig]:
    return [each for each in config if each.opaque and each.opaque.driver == driver]


def pending_view(
    allocator: Allocator, claim: ResourceClaim, config: Sequence[DeviceConfig], pod: Pod | None
) -> Claim:
    """Raises ParametersError."""
    counts = _counts(claim)
    if claim.spec.parameters_ref:
        count = str(_merged(config, FROM_CLAIM, counts).get(COUNT, 1))
        if not re.fullmatch(r"[1-9][0-9]*", count):
            raise ParametersError("its parameters are invalid: count must be a positive integer")
        counts = {DEFAULT_REQUEST: int(count[:18])}  # Any more digits are too many anyway.
    if sum(counts.values()) > MOST_RESULTS:
        raise ParametersError(
            f"it asks for more than the {MOST_RESULTS} devices that a claim can hold; "
            "split it into several claims"
        )
    return replace(_view(allocator, claim, counts, config), pod=pod)


def held_view(allocator: Allocator, claim: ResourceClaim) -> Claim:
    """From the claim alone, since its class and its parameters may have changed or gone."""
    result = claim.status.allocation
    if result is None or result.negotiated_by != allocator.driver:
        return bare_view(claim)
    allocation = to_allocation(result)
    counts = _counts(claim) | {name: len(names) for name, names in allocation.devices.items()}
    config = list(result.driver_config(allocator.driver))
    view = bare_view(claim, counts)
    configured = claim.spec.parameters_ref or for_driver(
        allocator.driver, claim.spec.devices.config
    )
    if config or not configured:
        if claim.spec.parameters_ref:
            config.append(opaque(allocator.driver, FROM_CLAIM, {COUNT: sum(counts.values())}))
        with suppress(ParametersError):
            view = _view(allocator, claim, counts, config)
    return replace(view, allocation=allocation)


def _counts(claim: ResourceClaim) -> dict[str, int]:
    return {r.name: r.exactly.count if r.exactly else 1 for r in claim.spec.devices.requests}


def bare_view(claim: ResourceClaim, counts: Mapping[str, int] | None = None) -> Claim:
    """With no parameters and no allocation."""
    classes = {
        r.name: r.exactly.device_class_name for r in claim.spec.devices.requests if r.exactly
    }
    requests = tuple(
        Request(name, count, class_name=classes.get(name, ""))
        for name, count in (counts or _counts(claim)).items()
    )
    return Claim(
        claim.uid,
        claim.namespace,
        claim.name,
        requests,
        class_name=requests[0].class_name if requests else "",
        labels=dict(claim.labels),
        annotations=dict(claim.metadata.annotations),
    )


def _view(
    allocator: Allocator,
    claim: ResourceClaim,
    counts: Mapping[str, int],
    config: Sequence[DeviceConfig],
) -> Claim:
    ignored = (*TYPE_FIELDS, COUNT) if claim.spec.parameters_ref else TYPE_FIELDS

    def of_claim(names: Iterable[str]) -> Any:
        values = _merged(config, FROM_CLAIM, names)
        return _parse(allocator.Parameters, values, ignored, "its parameters")

    def of_class(names: Iterable[str]) -> Any:
        values = _merged(config, FROM_CLASS, names)
        return _parse(allocator.ClassParameters, values, TYPE_FIELDS, "its class's parameters")

    bare = bare_view(claim, counts)
    requests = tuple(
        replace(each, parameters=of_claim([each.name]), class_parameters=of_class([each.name]))
        for each in bare.requests
    )
    class_parameters = requests[0].class_parameters if requests else of_class(())
    return replace(
        bare, requests=requests, parameters=of_claim(counts), class_parameters=class_parameters
    )


def _merged(config: Sequence[DeviceConfig], source: str, requests: Iterable[str]) -> dict[str, Any]:
    """The configs that apply to all of `requests`, merged key by key. The last one wins."""
    names = set(requests)
    merged: dict[str, Any] = {}
    for each in config:
        if each.source == source and each.opaque and names <= set(each.requests or names):
            if not isinstance(each.opaque.parameters, dict):
                raise ParametersError("its opaque parameters must be an object")
            merged |= each.opaque.parameters
    return merged


def _parse(
    model: type[BaseModel] | None, values: dict[str, Any], ignored: Sequence[str], what: str
) -> Any:
    try:
        values = copy.deepcopy(values)
        if model is None:
            return values
        values = without_type_fields(model, values, ignored)
        try:
            return model.model_validate(values)
        except ValidationError as error:
            # A ConfigMap holds only strings, so a list or an object in it is written as JSON.
            failed = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
            decoded = {k: _decoded(v) for k, v in values.items() if k in failed}
            return model.model_validate(values | decoded)
    except ValidationError as error:
        problems = redacted(describe_invalid(error), values)
        raise ParametersError(f"{what} are invalid: {problems}") from None
    except Exception as error:  # A validator's own bug. Its message may quote a value.
        raise ParametersError(f"{what} cannot be checked: {type(error).__name__}") from None


def _decoded(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
