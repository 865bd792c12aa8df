"""Finds pods that need two drivers. If only one has a fence, no scheduler may allocate both."""

from collections.abc import Iterator, Mapping

from dra.api import kinds
from dra.api.claims import NEGOTIATED_POOL
from dra.api.extended_resources import asks_for_class
from dra.api.pods import Pod
from dra.doctor.classes import drivers_of
from dra.doctor.cluster_state import ClusterState
from dra.doctor.findings import Finding, Results, listed


def check_mixed_drivers(state: ClusterState) -> Results:
    sole = any(each.has_flag("--sole-scheduler") for each in state.running("scheduler"))
    if state.fences is None or (sole and not state.fenced):
        return
    classes = state.all(kinds.DEVICE_CLASS)
    by_class = {name: drivers_of(state, each) for name, each in classes.items()}
    pods_by_needs: dict[frozenset[frozenset[str]], list[str]] = {}
    for pod in state.all(kinds.POD).values():
        needs = frozenset(frozenset(each) for each in _needs(state, pod, by_class) if each)
        if len(needs) > 1 and not pod.deleting:
            pods_by_needs.setdefault(needs, []).append(pod.key)
    for needs, pods in pods_by_needs.items():
        unfenced = {driver for each in needs if not each & state.fenced for driver in each}
        fenced = {driver for each in needs for driver in each} & state.fenced
        if fenced and unfenced:
            yield Finding(
                "fence",
                f"driver {listed(unfenced)}",
                f"The pods {listed(pods)} need it together with {listed(fenced)}, which only dra "
                "allocates. It has no fence, so such pods stay pending from now on.",
                "Add it to the chart's ownedDrivers.",
            )
        elif len(unfenced) > 1:
            yield (
                f"The pods {listed(pods)} need {listed(unfenced)} together: put all of these in "
                "ownedDrivers, or none."
            )


def _needs(state: ClusterState, pod: Pod, by_class: Mapping[str, set[str]]) -> Iterator[set[str]]:
    """For each request for published devices, the drivers of which any one would do."""
    for name, each in state.all(kinds.DEVICE_CLASS).items():
        if asks_for_class(pod, each):
            yield by_class[name]
    for claim in filter(None, map(state.all(kinds.CLAIM).get, pod.claim_keys())):
        if allocation := claim.status.allocation:
            # A running pod stands for its successors. A pending one needs these no longer.
            results = allocation.devices.results if pod.spec.node_name else ()
            yield from ({each.driver} for each in results if each.pool != NEGOTIATED_POOL)
            continue
        for request in claim.spec.devices.requests:
            names = (option.device_class_name for _, option in request.alternatives())
            yield {driver for name in names for driver in by_class.get(name, ())}
