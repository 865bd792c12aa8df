"""Decode an entry, and refuse the mistakes that an API server would have caught.

Only those are checked that would otherwise change a plan without a word.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ValidationError

from dra.api import kinds
from dra.api.base import Object
from dra.api.claims import ClaimSpec, ResourceClaim, ResourceClaimTemplate
from dra.api.convert import V1ALPHA2, V1ALPHA3, V1BETA1, decode_dict
from dra.api.errors import describe_invalid
from dra.api.pods import Pod, PodSpec
from dra.api.slices import Attribute, ResourceSlice, SliceSpec
from dra.manifests.entries import Json, RawObject, at, each, malformed
from dra.manifests.operator_kinds import OperatorWorkload
from dra.manifests.workload_kinds import EphemeralSource, WorkloadObject

_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_METADATA = re.compile(
    "name|generateName|namespace|selfLink|uid|resourceVersion|generation|creationTimestamp"
    "|deletionTimestamp|deletionGracePeriodSeconds|labels|annotations|ownerReferences|finalizers"
    "|managedFields|clusterName"
)
_MISPLACED = "no such field. Check its spelling and indentation"
_PLAIN_WORDS = {
    r"Input should be a valid tuple": "must be a list",
    r"Input should be a valid dictionary( or instance of \w+)?": "must be a mapping",
    r"Input should be a valid string(?!,)": "must be a string (quote numbers and true or false)",
    r"Input should be a valid integer(?!,)": "must be a whole number, without quotes",
    r"Input should": "must",
    r"Field required": "missing",
}


def decode(entry: RawObject) -> Object:
    data, version = entry.data, entry.data["apiVersion"]
    _default_claim(entry)
    try:
        obj: Object = decode_dict(entry.kind, version, data)
    except ValidationError as error:
        raise malformed(entry.where, _as_written(_describe(error), version)) from None
    for problem in _problems(obj, data):
        raise malformed(entry.where, _as_written(problem, version))
    return obj


def _describe(error: ValidationError) -> str:
    text = describe_invalid(error)
    for pattern, words in _PLAIN_WORDS.items():
        text = re.sub(pattern, words, text)
    return text


def _as_written(problem: str, version: str) -> str:
    """The model has the shape of v1. Name the field that the user's version has."""
    if version == V1ALPHA2:
        return problem.replace("devices.requests[0].exactly.deviceClassName", "resourceClassName")
    return problem.replace("].exactly.", "].") if version in (V1ALPHA3, V1BETA1) else problem


def _default_claim(entry: RawObject) -> None:
    """To Kubernetes a zero is an absent value, and so gets the default."""
    if entry.kind not in (kinds.CLAIM, kinds.CLAIM_TEMPLATE):
        return
    claim = entry.data if entry.kind is kinds.CLAIM else at(entry.data, "spec")
    for _, request in each(at(claim, "spec", "devices"), "requests"):
        alternatives = (option for _, option in each(request, "firstAvailable"))
        for option in (request, at(request, "exactly"), *alternatives):
            if isinstance(option.get("count"), bool):
                option["count"] = str(option["count"])  # or the model would take true for 1
            for field, zero in (("count", 0), ("allocationMode", "")):
                if option.get(field) == zero:
                    del option[field]
    for _, consumer in each(at(claim, "status"), "reservedFor"):
        consumer["uid"] = consumer.get("uid") or ""


def _problems(obj: Object, data: Json) -> Iterator[str]:
    if "spec" in type(obj).model_fields:
        yield from (f"{field}: {_MISPLACED}" for field in data if field not in _TOP_LEVEL)
    for field in data["metadata"]:
        if not _METADATA.fullmatch(field):
            yield f"metadata.{field}: {_MISPLACED}"
    if isinstance(obj, Pod | ResourceClaim | ResourceClaimTemplate) and data.get("spec") is None:
        yield "spec: missing"
    match obj:
        case Pod():
            yield from _under("spec.", _pod_problems(obj.spec, at(data, "spec")))
        case WorkloadObject():
            written = at(data, "spec", "template", "spec")
            yield from _under("spec.template.spec.", _pod_problems(obj.spec.template.spec, written))
            for field in data["spec"]:
                if field in ("resourceClaims", "nodeSelector", "affinity", "tolerations"):
                    yield f"spec.{field}: belongs in spec.template.spec"
                elif field.lower().rstrip("s") == "replica" and field != "replicas":
                    yield f"spec.{field}: {_MISPLACED}"
            for index, claim in enumerate(obj.spec.volume_claim_templates):
                if not claim.name:
                    yield f"spec.volumeClaimTemplates[{index}].metadata.name: missing"
        case OperatorWorkload():
            for path, template in obj.templates():
                part: Any = data
                for step in path:
                    part = part[step]
                field = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path)[1:]
                yield from _under(f"{field}.spec.", _pod_problems(template.spec, part["spec"]))
        case ResourceClaim():
            yield from _under("spec.devices.", _claim_problems(obj.spec))
        case ResourceClaimTemplate():
            for field in data["spec"].keys() - {"metadata", "spec"}:
                yield f"spec.{field}: no such field. A template holds the claim under spec.spec"
            yield from _under("spec.spec.devices.", _claim_problems(obj.spec.spec))
        case ResourceSlice():
            yield from _under("spec", _slice_problems(obj.spec))


def _under(path: str, problems: Iterable[str]) -> Iterator[str]:
    return (path + problem for problem in problems)


def _repeats(path: str, names: Iterable[str]) -> Iterator[str]:
    return (f"{path}: the name {name} is repeated" for name, n in Counter(names).items() if n > 1)


def _pod_problems(spec: PodSpec, written: Json) -> Iterator[str]:
    yield from _repeats("resourceClaims", (entry.name for entry in spec.resource_claims))
    for index, entry in enumerate(spec.resource_claims):
        if bool(entry.resource_claim_name) == bool(entry.resource_claim_template_name):
            yield (
                f"resourceClaims[{index}]: set one of resourceClaimName and "
                "resourceClaimTemplateName"
            )
    entries = {entry.name for entry in spec.resource_claims}
    for group in ("containers", "initContainers"):
        for index, container in each(written, group):
            yield from _under(f"{group}[{index}].", _container_problems(container, entries))
    for group, containers in (
        ("containers", spec.containers),
        ("initContainers", spec.init_containers),
    ):
        for index, model in enumerate(containers):
            for name, amount in (model.resources.limits | model.resources.requests).items():
                if amount.nanos < 0:
                    yield f"{group}[{index}].resources: {name} must not be negative"
    for index, volume in enumerate(spec.volumes):
        try:
            if volume.ephemeral is not None:
                EphemeralSource.model_validate(volume.ephemeral)
        except ValidationError as error:
            yield f"volumes[{index}].ephemeral.{_describe(error)}"


def _container_problems(container: Json, entries: set[str]) -> Iterator[str]:
    resources = at(container, "resources")
    for field in ("resourceClaims", "claims", "requests", "limits", "nodeSelector", "tolerations"):
        if field in container:
            yield f"{field}: {_MISPLACED}"
    for field in resources:
        if field not in ("requests", "limits", "claims"):
            yield f"resources.{field}: {_MISPLACED}"
    for index, claim in each(resources, "claims"):
        if str(claim.get("name")) not in entries:
            yield f"resources.claims[{index}]: the pod's resourceClaims has no {claim.get('name')}"


def _claim_problems(spec: ClaimSpec) -> Iterator[str]:
    requests = spec.devices.requests
    yield from _repeats("requests", (request.name for request in requests))
    names = {request.name for request in requests}
    for index, request in enumerate(requests):
        path = f"requests[{index}]"
        if bool(request.exactly) == bool(request.first_available):
            yield (
                f"{path}: set one of exactly and firstAvailable. Since v1beta2, deviceClassName "
                "and count go under exactly"
            )
        yield from _repeats(f"{path}.firstAvailable", (o.name for o in request.first_available))
        for position, (name, option) in enumerate(request.alternatives()):
            names.add(name)
            inner = f"{path}.exactly" if request.exactly else f"{path}.firstAvailable[{position}]"
            if not 0 < option.count < 2**63:
                yield f"{inner}.count: must be a positive 64-bit number"
            if option.allocation_mode == "All" and "count" in option.model_fields_set:
                yield f"{inner}.count: leave it out when allocationMode is All"
    for index, constraint in enumerate(spec.devices.constraints):
        for name in constraint.requests:
            if name not in names:
                yield f"constraints[{index}].requests: there is no request {name}"


def _slice_problems(spec: SliceSpec) -> Iterator[str]:
    reach = (spec.node_name, spec.node_selector, spec.all_nodes, spec.per_device_node_selection)
    if sum(map(bool, reach)) != 1:
        yield ": set one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection"
    if spec.pool.resource_slice_count < 1:
        yield ".pool.resourceSliceCount: must be the number of slices in the pool, at least 1"
    yield from _repeats(".devices", (device.name for device in spec.devices))
    for index, device in enumerate(spec.devices):
        for name, attribute in device.attributes.items():
            values = [getattr(attribute, field) for field in Attribute.model_fields]
            if len(values) - values.count(None) != 1 and not attribute.model_extra:
                yield f".devices[{index}].attributes.{name}: set one of int, bool, string, version"
