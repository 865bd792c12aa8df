"""What would be left without anyone to look after it, if dra went now."""

from dra.api import kinds
from dra.api.errors import InputError
from dra.api.extended_resources import asks_for_class
from dra.api.pods import Pod
from dra.doctor.cluster_state import ClusterState
from dra.doctor.findings import Finding, Results, listed
from dra.doctor.installation import SCHEDULER_NAME
from dra.kube.pod_routing import counts_as_theirs


def check_claims_are_released(state: ClusterState) -> Results:
    if not state.sees(kinds.CLAIM, kinds.POD):
        raise InputError("Cannot tell without listing all pods and claims. Ask for that right.")
    ours = {each.driver for each in state.running("controller")}
    held: dict[str, list[str]] = {}
    for claim in state.all(kinds.CLAIM).values():
        for driver in claim.finalizing_drivers:
            if driver in ours or not state.programs:
                held.setdefault(driver, []).append(claim.key)
    for driver, claims in sorted(held.items()):
        yield Finding(
            "uninstall",
            f"driver {driver}",
            f"Only its controller can release the claims {listed(claims)}.",
            "Delete their pods, and any claim that is immediate, and wait for their release.",
        )


def check_scheduler_is_unused(state: ClusterState) -> Results:
    for name in sorted(state.scheduler_names or [SCHEDULER_NAME]):
        yield from _users_of(state, name)


def _users_of(state: ClusterState, name: str) -> Results:
    if workloads := [key for key, named in state.workloads.items() if named == name]:
        yield Finding(
            "uninstall",
            name,
            f"The next pods of {listed(workloads)} would stay pending.",
            "Take that schedulerName out of their pod templates. Let a Job finish, or delete it.",
        )
    pods = state.all(kinds.POD).values()
    ours = [pod for pod in pods if pod.spec.scheduler_name == name and not pod.deleting]
    if pending := [pod.key for pod in ours if not pod.spec.node_name]:
        yield Finding(
            "uninstall",
            name,
            f"No other scheduler will place the pods {listed(pending)}.",
            "Delete them, and take that schedulerName out of their workloads.",
        )
    placed = {pod.key: _may_be_routed(state, pod) for pod in ours if pod.spec.node_name}
    if named := [key for key, routed in placed.items() if not routed]:
        yield Finding(
            "uninstall",
            name,
            f"The pods {listed(named)} would keep running, but their replacements would stay "
            "pending.",
            "Take that schedulerName out of whatever makes them, then delete them or let them "
            "finish.",
        )
    if routed := [key for key, routed in placed.items() if routed]:
        yield (
            f"The pods {listed(routed)} keep running. They ask for an extended resource, so their "
            f"replacements go to kube-scheduler unless they name {name} themselves."
        )


def _may_be_routed(state: ClusterState, pod: Pod) -> bool:
    """Whether the chart's policy may have given it the name. Its workload's template then tells."""
    owners = {each.kind for each in pod.metadata.owner_references if each.controller}
    template_is_read = owners <= {"ReplicaSet", "StatefulSet", "DaemonSet", "Job"}
    return bool(template_is_read and state.routing and state.routing.possible) and any(
        counts_as_theirs(each, state.fenced) and asks_for_class(pod, each)
        for each in state.all(kinds.DEVICE_CLASS).values()
    )
