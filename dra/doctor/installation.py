"""Checks of the installation: versions, CRDs, programs, permissions and the fence."""

from collections.abc import Iterable

from dra.api import kinds
from dra.api.base import GROUP
from dra.doctor.cluster_state import ClusterState
from dra.doctor.findings import Finding, Results, listed
from dra.doctor.permissions import SCHEDULER_LEASE, lease_of
from dra.kube.installation import Right

SCHEDULER_NAME = "dra-scheduler"

_APPLY_CRDS = "Run `kubectl apply --server-side --force-conflicts -f manifests/chart/crds/`."
_FENCE_IT = "Run `helm upgrade` with the driver in ownedDrivers."
_OWN_IT = "Add it to the chart's ownedDrivers."


def check_versions(state: ClusterState) -> Results:
    if kinds.CLAIM not in state.served:
        yield Finding(
            "versions",
            f"Kubernetes {state.served.release}",
            "It serves no version of resource.k8s.io that has ResourceClaims.",
            "Use 1.34 or later, or enable the feature gate DynamicResourceAllocation on every "
            "component, and that API in the API server's --runtime-config.",
        )
    for each in state.all(kinds.RESOURCE_CLASS).values():
        if each.structured_parameters:
            yield Finding(
                "versions",
                f"ResourceClass {each.name}",
                "It sets structuredParameters, so pods of dra-scheduler cannot use it.",
                "Leave its pods to kube-scheduler, or move to Kubernetes 1.31 or later.",
            )


def check_crds(state: ClusterState) -> Results:
    if kinds.CLAIM in state.served and not state.served.negotiation_built_in:
        for kind in (kinds.CONTEXT, kinds.RESOURCE_CLASS):
            if kind not in state.served:
                problem = "It is not served, so no controller starts and no claim is negotiated."
                yield Finding("crds", f"CRD {kind.plural}.{GROUP}", problem, _APPLY_CRDS)
    if kinds.CLAIM in state.served and kinds.QUOTA not in state.served:
        yield f"There are no quotas without the CRD {kinds.QUOTA.plural}.{GROUP}. {_APPLY_CRDS}"
    for name in state.outdated_crds:
        problem = "It differs from that of this release of dra. Helm does not upgrade CRDs."
        yield Finding("crds", f"CRD {name}", problem, _APPLY_CRDS)


def check_programs(state: ClusterState) -> Results:
    if state.programs == []:
        yield "The chart is not installed, so no service account's permissions were checked."
    for program in (state.programs or ()) if state.leases is not None else ():
        if not state.has_leader(lease_of(program), program.namespace):
            where = f"-n {program.namespace}"
            remedy = (
                f"Look at `kubectl {where} describe pods` and `kubectl {where} logs "
                f"deployment/{program.name}`. No image is published: the value `image` must name "
                "one that you built."
            )
            yield Finding(
                "programs",
                f"Deployment {program.key}",
                f"None of its {program.spec.replicas} replicas holds the Lease "
                f"{lease_of(program)}.",
                remedy if program.spec.replicas else "Set its `replicas` above 0.",
            )
    if state.running("controller") and not state.running("scheduler"):
        unserved = state.leases is not None and not state.has_leader(SCHEDULER_LEASE)
        if unserved and not state.served.negotiation_built_in:
            yield (
                "Only controllers are installed, and no scheduler holds a Lease. On this version "
                "kube-scheduler does not negotiate with them: install dra's scheduler too."
            )
    untried = [
        pod.key
        for pod in state.all(kinds.POD).values()
        if pod.spec.scheduler_name == SCHEDULER_NAME
        and not (pod.spec.node_name or pod.deleting or pod.condition("PodScheduled"))
        and state.is_overdue(pod.metadata.creation_timestamp)
    ]
    if untried and state.leases is not None and not state.has_leader(SCHEDULER_LEASE):
        yield Finding(
            "programs",
            SCHEDULER_NAME,
            f"No scheduler has tried the pods {listed(untried)}.",
            "Start `dra scheduler`, or create the pods again without that schedulerName.",
        )


def check_permissions(state: ClusterState) -> Results:
    for program in state.programs or ():
        account = f"ServiceAccount {program.namespace}/{program.account}"
        if missing := state.missing_rights.get(program.key):
            remedy = "Restore the chart's roles and bindings with `helm upgrade`, or grant these."
            yield Finding("permissions", account, f"It may not {_describe(missing)}.", remedy)
        if excess := state.excess_rights.get(program.key):
            remedy = "Remove the binding that grants this. Mount a Secret that an extension needs."
            yield Finding("permissions", account, f"It may {_describe(excess)}.", remedy)


def check_fence(state: ClusterState) -> Results:
    if state.fences is None:
        return
    running = list(state.running("scheduler"))
    owned = {driver for each in running for driver in each.option("--own")}
    sole = any(each.has_flag("--sole-scheduler") for each in running)
    for driver, fault in sorted(state.fences.faults.items()):
        problem = f"Its fence does not count: {fault}."
        yield Finding("fence", f"driver {driver}", problem, _FENCE_IT)
    unfenced = owned - state.fenced - state.fences.faults.keys()
    for driver in () if sole else sorted(unfenced):
        yield Finding(
            "fence",
            f"driver {driver}",
            "dra's scheduler owns it, but no admission policy keeps other schedulers from "
            "allocating the same devices, so dra allocates none that it publishes.",
            _FENCE_IT,
        )
    # Without --own, a scheduler that watches the fences owns the drivers that they cover.
    stranded = state.fenced - owned if owned or sole or not running else set()
    for driver in sorted(stranded) if state.programs is not None else ():
        yield Finding(
            "fence",
            f"driver {driver}",
            "It is fenced, but no scheduler of the chart owns it, so pods that need it stay "
            "pending.",
            f"{_OWN_IT} Or delete the ValidatingAdmissionPolicy that names it.",
        )
    published = {each.spec.driver for each in state.all(kinds.SLICE).values()}
    schedulers = _schedulers_by_driver(state)
    for driver in sorted(published - state.fenced - owned - state.fences.faults.keys()):
        names = schedulers.get(driver, set())
        if SCHEDULER_NAME in names and len(names) > 1 and (sole or not running):
            yield Finding(
                "fence",
                f"driver {driver}",
                f"Pods of {listed(names)} hold its devices, and it has no fence: with "
                "--sole-scheduler, a device can be given away twice.",
                f"{_OWN_IT} Leave out soleScheduler.",
            )
        elif running and not (sole or owned):
            yield Finding(
                "fence",
                f"driver {driver}",
                "It has no fence, and dra's scheduler is not the sole scheduler, so pods of "
                f"{SCHEDULER_NAME} that need its devices stay pending.",
                f"{_OWN_IT} Or, if nothing else allocates devices here, set soleScheduler.",
            )
        elif not sole:
            only = "leaves it to other schedulers" if owned else "needs --sole-scheduler to use it"
            yield f"Driver {driver} has no fence, so dra's scheduler {only}."


def _schedulers_by_driver(state: ClusterState) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    claims = state.all(kinds.CLAIM)
    for pod in state.all(kinds.POD).values():
        for claim in (claims[key] for key in pod.claim_keys() if key in claims):
            allocation = claim.status.allocation
            for result in allocation.devices.results if allocation else ():
                found.setdefault(result.driver, set()).add(pod.spec.scheduler_name)
    return found


def _describe(rights: Iterable[Right]) -> str:
    verbs: dict[str, list[str]] = {}
    for right in rights:
        resource, slash, part = right.resource.partition("/")
        target = ".".join(filter(None, (resource, right.group))) + slash + part
        verbs.setdefault(target, []).append(right.verb)
    return "; ".join(f"{', '.join(each)} {target}" for target, each in verbs.items())
