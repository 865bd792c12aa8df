"""Checks of classes: that something serves each of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dra.api import kinds
from dra.api.claims import DeviceClass, ResourceClaim
from dra.api.convert import V1ALPHA3
from dra.api.routing import Negotiated, route
from dra.devices.cel.selector import DeviceFacts, SelectorError, compile_selector
from dra.doctor.allocators import causes_of
from dra.doctor.cluster_state import PATIENCE_SECONDS, ClusterState
from dra.doctor.findings import Finding, Results, listed
from dra.doctor.permissions import controller_lease


class _Match(NamedTuple):
    """The drivers whose devices a DeviceClass selects."""

    drivers: set[str]
    # The first error of a selector.
    error: str


def check_device_classes(state: ClusterState) -> Results:
    if not state.sees(kinds.SLICE, kinds.CLAIM):
        return
    negotiated = {name for names in _negotiated_classes(state).values() for name in names}
    for each in state.all(kinds.DEVICE_CLASS).values():
        subject = f"DeviceClass {each.name}"
        if each.name in state.all(kinds.RESOURCE_CLASS):
            problem = "A ResourceClass has the same name, and dra takes every claim for that one."
            yield Finding("classes", subject, problem, "Rename one of them.")
        elif each.name not in negotiated and not _may_be_negotiated(state, each):
            yield from _check_class(state, each, _match(each, state.device_facts))


def check_negotiated_classes(state: ClusterState) -> Results:
    waiting, answered = _questions(state)
    claims = state.all(kinds.CLAIM).values()
    busy = {c.driver for claim in claims for c in causes_of(state, claim) if c.is_progress}
    for driver, classes in sorted(_negotiated_classes(state).items()):
        subject, lease = f"driver {driver}", controller_lease(driver)
        in_chart = any(each.driver == driver for each in state.running("controller"))
        # Another controller, or ours with --no-leader-elect, works without such a Lease.
        expected = in_chart or any(each.name == lease for each in state.leases or ())
        led = state.has_leader(lease) or driver in busy
        start = (
            "Add its allocator to the chart's `controllers`, or run `dra controller` with it. "
            "If it is there, read its log."
        )
        if driver in state.fenced and state.programs is not None and not in_chart:
            yield Finding(
                "fence",
                subject,
                f"Nobody can allocate for its class {listed(classes)}: it is fenced, and the fence "
                "admits only a controller that the chart runs.",
                "Add its allocator to the chart's `controllers`, or take it out of ownedDrivers.",
            )
        elif driver in waiting:
            yield Finding(
                "negotiation",
                subject,
                f"Nobody has answered in {PATIENCE_SECONDS} s for the pods "
                f"{listed(waiting[driver])}, which use its class {listed(classes)}.",
                "Read its controller's log, and the events of the claims." if led else start,
            )
        elif led or state.leases is None:
            continue
        elif driver in answered and not expected:
            yield f"Driver {driver} has answered before, but no Lease shows that it still runs."
        else:
            problem = (
                f"No sign of a controller for its class {listed(classes)}: the Lease {lease} is "
                "not held."
            )
            yield Finding("negotiation", subject, problem, start)


def _check_class(state: ClusterState, each: DeviceClass, match: _Match) -> Results:
    subject = f"DeviceClass {each.name}"
    if match.error:
        problem = (
            f"Its selector fails, which ends the attempt of a pod that uses it: {match.error}."
        )
        yield Finding("classes", subject, problem, "Correct the selector.")
    elif not match.drivers:
        publishers = listed(s.spec.driver for s in state.all(kinds.SLICE).values())
        yield Finding(
            "classes",
            subject,
            "It matches no published device. "
            + (f"There are slices of {publishers}." if publishers else "There are no slices."),
            "Check that its driver runs, and compare its selectors with `kubectl get "
            "resourceslices -o yaml`. Delete the class if nothing should use it.",
        )


def drivers_of(state: ClusterState, each: DeviceClass) -> set[str]:
    """Those with a published device that the class selects."""
    return _match(each, state.device_facts).drivers


def _match(each: DeviceClass, devices: Sequence[DeviceFacts]) -> _Match:
    drivers: set[str] = set()
    try:
        selectors = [compile_selector(s.cel.expression) for s in each.spec.selectors if s.cel]
    except SelectorError as error:
        return _Match(drivers, str(error))
    first_error = ""
    for facts in devices:
        try:
            if all(selector.matches(facts) for selector in selectors):
                drivers.add(facts.driver)
        except SelectorError as error:
            first_error = first_error or str(error)
    return _Match(drivers, first_error)


def _may_be_negotiated(state: ClusterState, each: DeviceClass) -> bool:
    """On 1.31 only a claim can say so, but a class of published devices would select some."""
    return state.served.versions.get(kinds.CLAIM) == V1ALPHA3 and not each.spec.selectors


def _negotiated_classes(state: ClusterState) -> dict[str, set[str]]:
    """By driver."""
    found: dict[str, set[str]] = {}
    for each in state.all(kinds.RESOURCE_CLASS).values():
        if not each.structured_parameters:
            found.setdefault(each.driver_name, set()).add(each.name)
    for claim in state.all(kinds.CLAIM).values():
        if claim.spec.controller:
            found.setdefault(claim.spec.controller, set()).update(claim.spec.class_names())
    return found


def _questions(state: ClusterState) -> tuple[dict[str, list[str]], set[str]]:
    """The pods that have waited too long for each driver, and the drivers that have answered."""
    claims = state.all(kinds.CLAIM).values()
    answered = {driver for claim in claims for driver in claim.finalizing_drivers}
    answered |= {cause.driver for claim in claims for cause in causes_of(state, claim)}
    waiting: dict[str, list[str]] = {}
    for context in state.all(kinds.CONTEXT).values():
        asked = context.spec.potential_nodes or context.spec.selected_node
        for entry, claim, driver in _open_entries(state, context.key):
            if context.answer(entry) or causes_of(state, claim):
                answered.add(driver)
            elif asked and state.is_overdue(context.metadata.creation_timestamp):
                waiting.setdefault(driver, []).append(context.key)
    return waiting, answered


def _open_entries(state: ClusterState, pod_key: str) -> Iterator[tuple[str, ResourceClaim, str]]:
    """Each negotiated claim that the pod waits for, between its entry's name and its driver."""
    pod = state.all(kinds.POD).get(pod_key)
    if pod is None or pod.deleting:
        return
    for entry in pod.spec.resource_claims:
        claim = state.all(kinds.CLAIM).get(f"{pod.namespace}/{pod.claim_name(entry) or ''}")
        if claim and not claim.status.allocation:
            found = route(claim, state.all(kinds.RESOURCE_CLASS), state.all(kinds.DEVICE_CLASS))
            if isinstance(found, Negotiated):
                yield entry.name, claim, found.driver
