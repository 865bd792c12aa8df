"""A plan, as text and as JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from rich.console import Console

from dra.api import kinds
from dra.api.base import Object
from dra.api.claims import DeviceResult
from dra.api.pods import Pod
from dra.cli.gang_view import gang_line
from dra.cli.terminal import counted, say, some
from dra.devices.policy import DevicePolicy
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.offline.explanation import PRESET_REMEDY, stranded_claims
from dra.scheduler.offline.gang_summaries import GangSummary
from dra.scheduler.offline.planner import Outcome, Verdict, pending_pods
from dra.scheduler.snapshot.snapshot import Snapshot

REFUSALS = {
    Verdict.DOES_NOT_FIT: ("does not fit", "red"),
    Verdict.UNDECIDED: ("is undecided", "yellow"),
    Verdict.ERROR: ("could not be tried", "red"),
}


def input_notes(snapshot: Snapshot, policies: Iterable[DevicePolicy]) -> Iterator[str]:
    """What the input lacks, or holds in vain. Call before planning."""
    pending = pending_pods(snapshot)
    if not pending:
        yield "there is no pending pod in the input; claims and templates are planned with a pod"
    elif not snapshot.nodes:
        yield "there is no node in the input (docs/plan-input.md shows how to export a cluster)"
    claims = (claim for pod in pending for claim in claims_of(snapshot, pod))
    wanted = {name for c in claims if not c.status.allocation for name in c.spec.class_names()}
    known = {*snapshot.objects(kinds.DEVICE_CLASS), *snapshot.objects(kinds.RESOURCE_CLASS)}
    if missing := sorted(wanted - known):
        yield (
            "these classes are not in the input (docs/plan-input.md shows how to export a "
            f"cluster): {some(missing)}"
        )
    for pool in snapshot.devices.pools() if pending else ():
        for problem in pool.problems[:1]:
            yield f"pool {pool.driver}/{pool.name}: {problem}"
    for each in snapshot.quotas.problems():
        yield f"DeviceQuota {each.quota}: {each.message.rstrip('.')}"
    for policy in policies:
        if policy.driver not in snapshot.devices.counts():
            yield (
                f"the policy {type(policy).__name__} is unused: no ResourceSlice in the input is "
                f"of its driver, {policy.driver}"
            )


def doomed_presets(snapshot: Snapshot) -> Iterator[str]:
    """The pods that name their node, and so are not planned, but cannot start there."""
    pods = snapshot.objects(kinds.POD).values()
    if stranded := [pod.key for pod in pods if stranded_claims(snapshot, pod)]:
        yield f"pods that would never start: {some(stranded)}. {PRESET_REMEDY.rstrip('.')}"
    overfull = [
        info.pod.key
        for node in snapshot.nodes.values()
        for info in node.pods.values()
        if info.pod.status.phase == "Pending" and not info.pod.metadata.creation_timestamp
        if any(
            amount and node.requested.get(name, 0) > node.allocatable.get(name, 0)
            for name, amount in info.requests.items()
        )
    ]
    if overfull:
        yield f"pods whose nodeName is that of a node with too little room: {some(overfull)}"


def as_json(outcome: Outcome) -> dict[str, Any]:
    """The fields after `claims` are there only where they have something to say."""
    added = {
        "gang": outcome.gang,
        "negotiated": outcome.negotiated,
        "pluginsNotRun": outcome.plugins_not_run,
        "evicts": [_pod_json(pod) for pod in outcome.evicts],
        "awaits": [_pod_json(pod) for pod in outcome.awaits],
        "releases": [_named(claim) for claim in outcome.releases],
        "warnings": outcome.warnings,
        "undecided": outcome.verdict is Verdict.UNDECIDED,
    }
    return {
        **_named(outcome.pod),
        "node": outcome.node or None,
        "reason": outcome.reason,
        "claims": {name: [*map(_device_json, found)] for name, found in outcome.claims.items()},
        **{name: value for name, value in added.items() if value},
    }


def print_plan(
    console: Console,
    outcomes: Sequence[Outcome],
    gangs: Sequence[GangSummary],
    unplanned: Sequence[str],
) -> None:
    with console:
        for _, alike in groupby(outcomes, lambda o: id(o) if o.node else (o.verdict, o.reason)):
            first, *others = alike
            name = (first.pod.key, "bold")
            if first.node:
                say(console, name, " -> ", (first.node, "green"))
            else:
                say(console, name, " ", REFUSALS[first.verdict])
                say(console, first.reason, indent=2, hang=0)
            print_placement(console, first)
            if others:
                say(console, "The same for ", some([o.pod.key for o in others], 10), indent=2)
        planned = {(outcome.pod.namespace, outcome.gang) for outcome in outcomes}
        for gang in gangs:
            if (gang.namespace, gang.name) in planned:
                say(console, ("Gang ", "bold"), *gang_line(gang), ".")
        for line in unplanned:
            say(console, ("Not planned: ", "red"), f"{line}.")
        incomplete = " Part of the input was not planned." if unplanned else ""
        say(console, (_summary(outcomes) + incomplete, "bold"))


def print_placement(console: Console, outcome: Outcome) -> None:
    """The devices, and what has to go for them."""
    for name, results in outcome.claims.items():
        if driver := outcome.negotiated.get(name):
            say(console, f"claim {name} ", (f"depends on its driver {driver}", "yellow"), indent=2)
        for (request, driver, pool), group in groupby(
            results, lambda result: (result.request, result.driver, result.pool)
        ):
            devices = (", ".join(map(_device_text, group)), "cyan")
            origin = (f" ({driver}/{pool})", "dim")
            say(console, f"claim {name}, {request}: ", devices, origin, indent=2)
    for name in outcome.plugins_not_run:
        say(console, (f"depends on the WebAssembly plugin {name}", "yellow"), indent=2)
    for warning in outcome.warnings:
        say(console, ("warning: ", "yellow"), warning, indent=2)
    for pod in outcome.evicts:
        where = f" (priority {pod.spec.priority}, on {pod.spec.node_name})"
        say(console, ("evicts ", "red"), pod.key, where, indent=2)
    for pod in outcome.awaits:
        say(console, ("waits for ", "yellow"), f"{pod.key}, which is terminating", indent=2)
    for claim in outcome.releases:
        say(console, ("releases ", "yellow"), f"the unused claim {claim.key}", indent=2)


def _summary(outcomes: Sequence[Outcome]) -> str:
    if not outcomes:
        return "No pending pods."
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    placed = sum(bool(outcome.node) for outcome in outcomes)
    unchecked = sum(bool(outcome.plugins_not_run) for outcome in outcomes)
    evicted = sum(len(outcome.evicts) for outcome in outcomes)
    parts = {
        f"{placed} of {counted(len(outcomes), 'pod')} placed": True,
        f"{verdicts[Verdict.DEPENDS]} depending on a driver": verdicts[Verdict.DEPENDS],
        f"{unchecked} depending on a plugin": unchecked,
        f"{verdicts[Verdict.UNDECIDED]} undecided": verdicts[Verdict.UNDECIDED],
        f"{counted(evicted, 'pod')} evicted": evicted,
    }
    return ", ".join(part for part, applies in parts.items() if applies) + "."


def _named(obj: Object) -> dict[str, Any]:
    return {"namespace": obj.namespace, "name": obj.name}


def _pod_json(pod: Pod) -> dict[str, Any]:
    return _named(pod) | {"node": pod.spec.node_name, "priority": pod.spec.priority}


def _device_json(result: DeviceResult) -> dict[str, Any]:
    found = {name: getattr(result, name) for name in ("request", "driver", "pool", "device")}
    if result.consumed_capacity:
        found["consumedCapacity"] = {k: str(v) for k, v in result.consumed_capacity.items()}
    return found | ({"adminAccess": True} if result.admin_access else {})


def _device_text(result: DeviceResult) -> str:
    remarks = [f"{name}={amount}" for name, amount in result.consumed_capacity.items()]
    remarks += ["admin access"] * result.admin_access
    remarks += [f"once {condition}" for condition in result.binding_conditions]
    return result.device + (f" [{', '.join(remarks)}]" if remarks else "")
