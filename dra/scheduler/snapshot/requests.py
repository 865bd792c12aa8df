"""A pod's resource requests, as Kubernetes adds them up."""

from collections.abc import Mapping

from dra.api.pods import Container, ContainerStatus, Pod
from dra.api.quantity import Quantity

# CPU in thousandths, everything else in whole units. "pods" counts pods.
Amounts = dict[str, int]

_Nanos = dict[str, int]

# More of an extended resource than a claim can have devices measures something else, such as MiB.
_MOST_DEVICES = 32


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {name: q.millis if name == "cpu" else q.value for name, q in quantities.items()}


def pod_requests(pod: Pod) -> Amounts:
    """Only the resources of which it asks more than nothing."""
    total = _of_containers_and_devices(pod)
    total |= _at_pod_level(pod, total)
    _add(total, _nanos(pod.spec.overhead))
    return amounts({name: Quantity(n) for name, n in total.items() if n > 0}) | {"pods": 1}


def uncovered_at_pod_level(pod: Pod) -> str:
    """A resource of which its containers and devices take more than `spec.resources`; or empty."""
    total = _of_containers_and_devices(pod)
    return next(
        (name for name, n in _at_pod_level(pod, total).items() if total.get(name, 0) > n), ""
    )


def short_of(requests: Amounts, allocatable: Amounts, used: Amounts) -> str:
    """A resource of which too little is left; or empty."""
    for name, amount in requests.items():
        if amount > allocatable.get(name, 0) - used.get(name, 0):
            return name
    return ""


def extended_devices(requests: Amounts) -> int:
    """How many devices the extended resources among them stand for."""
    return sum(n for name, n in requests.items() if "/" in name and n <= _MOST_DEVICES)


def _of_containers_and_devices(pod: Pod) -> _Nanos:
    infeasible = _resize_is_infeasible(pod)
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    running = {status.name: status for status in statuses if status.resources}

    total: _Nanos = {}
    for container in pod.spec.containers:
        _add(total, _container(container, running.get(container.name), infeasible))

    # Each init container runs beside the sidecars that were started before it.
    sidecars: _Nanos = {}
    start_up: _Nanos = {}
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            _add(sidecars, _container(container, running.get(container.name), infeasible))
        else:
            step = _nanos(container.resources.requests)
            _add(step, sidecars)
            _raise_to(start_up, step)
    _add(total, sidecars)
    _raise_to(total, start_up)

    # On a pod without a node, these are left over from an attempt that failed.
    for claim in pod.status.node_resource_claims if pod.spec.node_name else ():
        _add(total, _nanos(claim.resources))
        _add(total, {each.name: each.quantity.nanos for each in claim.mapping})
        for each in claim.overhead:
            amount = each.per_pod.nanos + each.per_container.nanos * len(claim.containers)
            _add(total, {each.name: amount})
    return total


def _at_pod_level(pod: Pod, of_containers: _Nanos) -> _Nanos:
    """What replaces the containers' sum. In a resize, the most that it asks for or has."""
    asked = _pod_level_only(pod.spec.resources.requests) if pod.spec.resources else {}
    if not (asked and pod.status.resources):
        return asked
    has = _pod_level_only(pod.status.resources.requests)
    _raise_to(has, _pod_level_only(pod.status.allocated_resources))
    if not _resize_is_infeasible(pod):
        _raise_to(has, {name: of_containers.get(name, 0) for name in has} | asked)
    return has


def _pod_level_only(quantities: Mapping[str, Quantity]) -> _Nanos:
    return {
        name: quantity.nanos
        for name, quantity in quantities.items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _resize_is_infeasible(pod: Pod) -> bool:
    resize = pod.condition("PodResizePending")
    return resize is not None and resize.reason == "Infeasible"


def _container(container: Container, status: ContainerStatus | None, infeasible: bool) -> _Nanos:
    """During a resize, the larger of what it asks for and what it has."""
    requests = {} if status and infeasible else _nanos(container.resources.requests)
    if status and status.resources:
        _raise_to(requests, _nanos(status.resources.requests))
        _raise_to(requests, _nanos(status.allocated_resources))
    return requests


def _nanos(quantities: Mapping[str, Quantity]) -> _Nanos:
    return {name: quantity.nanos for name, quantity in quantities.items()}


def _add(total: _Nanos, more: _Nanos) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: _Nanos, least: _Nanos) -> None:
    for name, amount in least.items():
        total[name] = max(total.get(name, 0), amount)
