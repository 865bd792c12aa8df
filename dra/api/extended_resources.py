"""The claim that stands for a pod's extended resources, in the form that the kubelet expects."""

import hashlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dra.api.base import ObjectMeta, OwnerReference
from dra.api.claims import (
    PUBLISHED_FINALIZER,
    ClaimSpec,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    ExactRequest,
    ResourceClaim,
)
from dra.api.pods import Container, ExtendedClaimStatus, Pod, RequestMapping

# Every DeviceClass can be asked for as this extended resource, followed by its name.
IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"
EXTENDED_CLAIM_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
# A name has at most 253 characters, and the suffix takes 25.
_LONGEST_PREFIX = 228


class ExtendedClaim(NamedTuple):
    # Until it is created, its UID is made up.
    claim: ResourceClaim
    # For the pod. Only this tells the kubelet which devices each container gets.
    status: ExtendedClaimStatus


def asked_for(pod: Pod) -> list[str]:
    """The extended resources of which a container requests more than nothing."""
    return [
        name
        for container in (*pod.spec.init_containers, *pod.spec.containers)
        for name, amount in container.resources.requests.items()
        if "/" in name and amount.nanos > 0
    ]


def answers_to(device_class: DeviceClass, resource: str) -> bool:
    names = device_class.spec.extended_resource_name, IMPLICIT_PREFIX + device_class.name
    return resource in names


def asks_for_class(pod: Pod, *classes: DeviceClass | None) -> bool:
    """Whether the pod asks for a resource that one of these answers to."""
    return any(
        answers_to(each, resource) for resource in asked_for(pod) for each in filter(None, classes)
    )


def extended_owner(claim: ResourceClaim) -> OwnerReference | None:
    """The pod whose extended resources the claim stands for, if it is such a claim."""
    if claim.metadata.annotations.get(EXTENDED_CLAIM_ANNOTATION) != "true":
        return None
    owners = claim.metadata.owner_references
    return next((each for each in owners if each.controller and each.kind == "Pod"), None)


def extended_claim_name(pod: Pod) -> str:
    """The same in every attempt, so that a create which is sent twice makes one claim."""
    suffix = hashlib.sha256(pod.uid.encode()).hexdigest()[:5]
    return f"{pod.name[:_LONGEST_PREFIX].rstrip('.')}-extended-resources-{suffix}"


def extended_claim(pod: Pod, classes: Mapping[str, str], *, one_mapping: bool) -> ExtendedClaim:
    """For the resources in `classes`, which has the name of each one's DeviceClass.

    `one_mapping`: a container may take each resource from one request only.
    """
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    requests, mappings = [], []
    for resource, class_name in sorted(classes.items()):
        counts, sources = _share_out(pod, containers, resource, one_mapping)
        names = {n: _request_name(n, containers[n], resource) for n in counts}
        requests += [
            DeviceRequest(
                name=names[n], exactly=ExactRequest(device_class_name=class_name, count=count)
            )
            for n, count in sorted(counts.items())
        ]
        mappings += [
            RequestMapping(
                container_name=containers[n].name, resource_name=resource, request_name=names[each]
            )
            for n, own in sorted(sources.items())
            for each in own
        ]
    owner = OwnerReference(
        api_version="v1", kind="Pod", name=pod.name, uid=pod.uid, controller=True
    )
    metadata = ObjectMeta(
        name=extended_claim_name(pod),
        namespace=pod.namespace,
        uid=str(uuid.uuid5(uuid.NAMESPACE_OID, f"extended-resources/{pod.uid}")),
        annotations={EXTENDED_CLAIM_ANNOTATION: "true"},
        finalizers=(PUBLISHED_FINALIZER,),
        owner_references=(owner,),
    )
    spec = ClaimSpec(devices=DeviceClaim(requests=tuple(requests)))
    status = ExtendedClaimStatus(
        resource_claim_name=metadata.name, request_mappings=tuple(mappings)
    )
    return ExtendedClaim(ResourceClaim(metadata=metadata, spec=spec), status)


def _share_out(
    pod: Pod, containers: Sequence[Container], resource: str, one_mapping: bool
) -> tuple[dict[int, int], dict[int, list[int]]]:
    """Each request's count, and each container's requests. A request has its container's number.

    An init container borrows the devices of containers that start once it has ended. Init
    containers run one at a time, so all that these lack is one further request.
    """
    wanted = {
        n: amount.value
        for n, container in enumerate(containers)
        if (amount := container.resources.requests.get(resource)) and amount.nanos > 0
    }
    lasting = {
        n: count
        for n, count in wanted.items()
        if n >= len(pod.spec.init_containers) or containers[n].restart_policy == "Always"
    }
    sources = {n: [n] for n in lasting}
    lacking = {}
    for n in sorted(wanted.keys() - lasting.keys()):
        later = {other: count for other, count in lasting.items() if other > n}
        sources[n] = list(_borrowed(wanted[n], later, one_mapping))
        if (short := wanted[n] - sum(later[each] for each in sources[n])) > 0:
            lacking[n] = short
    if not lacking:
        return lasting, sources
    largest = max(lacking, key=lambda n: lacking[n])
    for n in lacking:
        sources[n].append(largest)
    return lasting | {largest: lacking[largest]}, sources


def _borrowed(wanted: int, later: Mapping[int, int], one_mapping: bool) -> Iterator[int]:
    if one_mapping:
        enough = [n for n, count in later.items() if count >= wanted]
        yield from sorted(enough, key=lambda n: later[n])[:1]
        return
    for n, count in later.items():
        if wanted > 0:
            wanted -= count
            yield n


def _request_name(number: int, container: Container, resource: str) -> str:
    return f"container-{number}-request-{sorted(container.resources.requests).index(resource)}"
