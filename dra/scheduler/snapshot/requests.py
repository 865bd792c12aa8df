"""A pod's resource requests, as Kubernetes adds them up."""

from collections.abc import Mapping

from dra.api.pods import Container, ContainerStatus, Pod
from dra.api.quantity import Quantity

# CPU in thousandths, everything else in whole units. "pods" counts pods.
Amounts = dict[str, int]

_Nanos = dict[str, int]


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {name: q.millis if name == "cpu" else q.value for name, q in quantities.items()}


def pod_requests(pod: Pod) -> Amounts:
    """Only the resources of which it asks more than nothing."""
    resize = pod.condition("PodResizePending")
    infeasible = resize is not None and resize.reason == "Infeasible"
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

    if pod.spec.resources:
        for name, amount in _nanos(pod.spec.resources.requests).items():
            if name in ("cpu", "memory") or name.startswith("hugepages-"):
                total[name] = amount
    _add(total, _nanos(pod.spec.overhead))
    return amounts({name: Quantity(n) for name, n in total.items() if n > 0}) | {"pods": 1}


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
