"""Checks that pods which ask for an extended resource reach a scheduler that may allocate it."""

from dra.api import kinds
from dra.api.claims import DeviceClass
from dra.api.extended_resources import asks_for_class
from dra.doctor.classes import drivers_of
from dra.doctor.cluster_state import ClusterState
from dra.doctor.findings import Finding, Results, listed
from dra.doctor.installation import SCHEDULER_NAME
from dra.kube.pod_routing import PodRouting, counts_as_theirs

_CHECK = "extended-resources"
_NO_API = "this cluster has no MutatingAdmissionPolicy to give them to dra"
_ENABLE_IT = (
    "Enable the feature gate MutatingAdmissionPolicy and "
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true on the API server, and run "
    f"`helm upgrade`. Or give such pods `schedulerName: {SCHEDULER_NAME}`."
)


def check_extended_resources(state: ClusterState) -> Results:
    for each in state.all(kinds.DEVICE_CLASS).values():
        if pods := _holding_unseen(state, each):
            yield (
                f"The pods {listed(pods)} ask for DeviceClass {each.name} as an extended resource, "
                "and run without a claim on nodes that publish its devices. What a device plugin "
                "gave them looks free, and can be given out again: delete them, or drain the nodes."
            )
    if state.fences is None or state.routing is None:
        return
    for each in state.all(kinds.DEVICE_CLASS).values():
        if not (each.spec.extended_resource_name or _waiting_for(state, each)):
            continue
        drivers = drivers_of(state, each)
        if fenced := drivers & state.fenced:
            yield from _behind_fence(state, state.routing, each, fenced)
        elif drivers and each.spec.extended_resource_name:
            yield from _without_fence(state, state.routing, each, drivers)


def check_routing_has_stopped(state: ClusterState) -> Results:
    """Before an uninstall: a pod's schedulerName can never be changed back."""
    for name in state.routing.bindings if state.routing else ():
        yield Finding(
            "uninstall",
            f"MutatingAdmissionPolicyBinding {name}",
            "It still gives new pods to dra's scheduler, and no other will place them.",
            f"Run `kubectl delete mutatingadmissionpolicybinding {name}` first. New pods then wait "
            "for kube-scheduler, which places them once the fence has gone.",
        )


def _behind_fence(
    state: ClusterState, routing: PodRouting, each: DeviceClass, fenced: set[str]
) -> Results:
    subject = f"DeviceClass {each.name}"
    if waiting := _waiting_for(state, each):
        yield Finding(
            _CHECK,
            subject,
            f"The pods {listed(waiting)} of kube-scheduler ask for it as an extended resource, "
            f"and the fence of {listed(fenced)} keeps its devices from them.",
            "Delete them, so that they are created again for dra's scheduler.",
        )
    if not (resource := each.spec.extended_resource_name):
        return
    if not routing.possible:
        cause, remedy = _NO_API, _ENABLE_IT
    elif not fenced <= routing.drivers:
        cause, remedy = (
            "the chart's policy that gives them to dra is missing",
            "Run `helm upgrade`.",
        )
    elif not counts_as_theirs(each, routing.drivers):
        cause = "no selector of the class names that driver, so they are not given to dra"
        remedy = f'Add the selector `device.driver == "{min(fenced)}"` to the class.'
    else:
        return
    problem = f"Pods of kube-scheduler that ask for {resource} stay pending behind the fence of"
    yield Finding(_CHECK, subject, f"{problem} {listed(fenced)}: {cause}.", remedy)


def _without_fence(
    state: ClusterState, routing: PodRouting, each: DeviceClass, drivers: set[str]
) -> Results:
    resource = each.spec.extended_resource_name
    if counts_as_theirs(each, routing.drivers):
        yield Finding(
            _CHECK,
            f"DeviceClass {each.name}",
            f"Pods that ask for {resource} are given to dra, since its selectors do not rule out "
            f"an owned driver. But its devices are those of {listed(drivers)}, which is not owned.",
            "Select by that driver's name alone, or add it to the chart's ownedDrivers.",
        )
        return
    before = f"Before you add {listed(drivers)} to ownedDrivers: "
    if not routing.possible:
        yield f"{before}pods that ask for {resource} would stay pending, as {_NO_API}."
    if waiting := _waiting_for(state, each):
        yield f"{before}the pods {listed(waiting)} wait for {resource}, and would stay pending."


def _holding_unseen(state: ClusterState, each: DeviceClass) -> list[str]:
    pods = [
        pod
        for pod in state.all(kinds.POD).values()
        if pod.spec.node_name
        and not (pod.finished or pod.status.extended_resource_claim_status)
        and asks_for_class(pod, each)
    ]
    drivers = drivers_of(state, each) if pods else set()
    slices = state.all(kinds.SLICE).values()
    nodes = {own.spec.node_name for own in slices if own.spec.driver in drivers}
    return [pod.key for pod in pods if pod.spec.node_name in nodes]


def _waiting_for(state: ClusterState, each: DeviceClass) -> list[str]:
    return [
        pod.key
        for pod in state.all(kinds.POD).values()
        if pod.spec.scheduler_name == "default-scheduler"
        and not (pod.spec.node_name or pod.deleting)
        and asks_for_class(pod, each)
    ]
