"""An explanation, as text and as JSON."""

from dataclasses import asdict
from typing import Any

from rich.console import Console

from dra.api.claims import ResourceClaim
from dra.cli import defrag_view, plan_view
from dra.cli.gang_view import gang_line
from dra.cli.terminal import Piece, counted, say, some, text
from dra.scheduler.offline.explanation import Explanation, Standing
from dra.scheduler.offline.planner import Verdict
from dra.scheduler.offline.room_advice import RoomAdvice
from dra.telemetry.ids import trace_id, trace_link

_MOST_BLOCKERS = 12


def as_json(found: Explanation) -> dict[str, Any]:
    return plan_view.as_json(found.outcome) | {
        "state": found.state.value,
        "kind": found.kind and found.kind.value,
        "blockers": [asdict(blocker) for blocker in found.blockers],
        "nearestMiss": found.nearest_miss,
        "faults": found.faults,
        "remarks": found.remarks,
        "drivers": [asdict(answer) for answer in found.drivers],
        "reports": [asdict(report) for report in found.reports],
        "remedies": found.remedies,
        "reported": found.reported,
        "events": found.events,
    }


def headline(found: Explanation) -> str:
    """It follows the pod's name."""
    return text(*_headline(found)).plain


def in_brief(found: Explanation) -> list[str]:
    """The gist, in a line or two."""
    if not (chief := found.chief):
        said = [each.message for each in found.reports[:1]] or [found.reported]
        return [f"{found.outcome.pod.name} {headline(found)}", *filter(None, said)]
    share = f"{len(chief.nodes)} of {found.nodes_in_cluster} " if chief.nodes else ""
    return [share + chief.reason, *filter(None, [found.nearest_miss])]


def trace_of(claim: ResourceClaim, jaeger: str | None = None) -> dict[str, str]:
    return {"claim": claim.name, "id": trace_id(claim.uid), "link": trace_link(claim.uid, jaeger)}


def print_explanation(
    console: Console, found: Explanation, traces: list[dict[str, str]], advice: RoomAdvice
) -> None:
    def section(title: str, lines: list[list[Piece]]) -> None:
        if lines:
            console.line()
            say(console, (title, "bold"))
            for pieces in lines:
                say(console, *pieces, indent=2)

    say(console, (found.outcome.pod.key, "bold"), " ", *_headline(found))
    plan_view.print_placement(console, found.outcome)
    section("Its gang", [gang_line(found.gang)] if found.gang else [])
    section("What blocks it", _blockers(found))
    section("Nearest miss", [[found.nearest_miss]] if found.nearest_miss else [])
    section("Faulty devices", [[fault] for fault in found.faults])
    section("What drivers say", _reports(found) + _refusals(found))
    section("Also", [[remark] for remark in found.remarks])
    if found.reported and (found.differs or not found.blockers):
        remark = ", which differs" if found.blockers else ""
        section(f"What its scheduler last reported{remark}", [[found.reported]])
    section("Its latest warnings", [[event] for event in found.events])
    planned = defrag_view.advice_lines(advice, found.outcome.pod)
    remedies: list[list[Piece]] = [["- ", remedy] for remedy in found.remedies]
    section("What would help", planned + remedies)
    if traces:
        console.line()
        say(console, ("Traces", "bold"))
    for trace in traces:  # Not wrapped, which would break a link.
        console.print(text(f"  {trace['claim']}: {trace['link'] or trace['id']}"), soft_wrap=True)


def _headline(found: Explanation) -> list[Piece]:
    outcome = found.outcome
    node = (outcome.node, "green")
    match found.state:
        case Standing.BOUND if any(each.reason == "DeviceFailed" for each in found.reports):
            return ["is bound to ", node, ", but ", ("a device has failed", "red"), "."]
        case Standing.BOUND if found.faults:
            return ["is bound to ", node, ", but ", ("holds a faulty device", "red"), "."]
        case Standing.BOUND:
            return ["is bound to ", node, "."]
        case Standing.STUCK:
            return [f"is on {outcome.node}, but ", ("cannot start", "red"), f": {outcome.reason}."]
        case Standing.FINISHED:
            return [f"has finished ({outcome.pod.status.phase})."]
        case Standing.DELETING:
            return ["is being deleted", f" from {outcome.node}." if outcome.node else "."]
        case Standing.HELD:
            return [
                ("is held back by its scheduler", "red"),
                ", although ",
                node,
                " has room for it.",
            ]
        case Standing.BLOCKED_BY_DRIVER:
            return [("is blocked by a driver", "red"), "."]
        case Standing.UNKNOWN:
            return ["waits, and ", (outcome.reason, "yellow"), "."]
        case Verdict.DEPENDS:
            return ["would go to ", node, ", if the drivers of its claims agree."]
        case Verdict.DEPENDS_ON_PLUGIN:
            return ["would go to ", node, ", if the WebAssembly plugins of its profile agree."]
        case Verdict.FITS if outcome.evicts or outcome.awaits or outcome.releases:
            return ["would fit on ", node, " once room is made."]
        case Verdict.FITS:
            return ["would fit on ", node, " now."]
        case Verdict.UNDECIDED:
            return ["is ", (outcome.reason, "yellow")]
        case verdict:
            return [plan_view.REFUSALS[verdict], "."]


def _blockers(found: Explanation) -> list[list[Piece]]:
    lines: list[list[Piece]] = []
    for blocker in found.blockers[:_MOST_BLOCKERS]:
        if blocker.nodes:
            share = f"{len(blocker.nodes)} of {found.nodes_in_cluster} "
            lines.append([(share, "red"), blocker.reason, (f": {some(blocker.nodes)}", "dim")])
        else:
            lines.append([blocker.reason])
    if rest := sum(len(blocker.nodes) for blocker in found.blockers[_MOST_BLOCKERS:]):
        lines.append([f"{counted(rest, 'more node')} for other reasons; -o json has them all"])
    return lines


def _reports(found: Explanation) -> list[list[Piece]]:
    return [
        [(each.driver, "cyan"), f", for claim {each.claim} since {each.since}: {each.message}"]
        for each in found.reports
    ]


def _refusals(found: Explanation) -> list[list[Piece]]:
    # Such a driver refuses every node, in the words of its report.
    unusable = {each.driver for each in found.reports if each.reason == "InvalidParameters"}
    return [
        [(answer.driver, "cyan"), f" refuses {some(nodes)}: {reason}"]
        for answer in found.drivers
        if answer.driver not in unusable
        for reason, nodes in list(answer.refusals.items())[:_MOST_BLOCKERS]
    ]
