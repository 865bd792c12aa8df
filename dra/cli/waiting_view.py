"""Pods that wait, grouped by cause, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from dra.api.pods import Pod
from dra.cli import explain_view
from dra.cli.terminal import counted, say, some
from dra.scheduler.offline.waiting import WaitingPods, by_cause

_MOST_OF_A_CAUSE = 10


def as_json(waiting: Sequence[WaitingPods]) -> list[dict[str, Any]]:
    return [
        {"kind": kind.value, "title": kind.heading, "entries": [*map(_entry, entries)]}
        for kind, entries in by_cause(waiting).items()
    ]


def print_waiting(console: Console, waiting: Sequence[WaitingPods]) -> None:
    with console:
        for kind, entries in by_cause(waiting).items():
            say(console, (kind.heading, "bold"), f": {_pods(entries)}")
            for each in entries[:_MOST_OF_A_CAUSE]:
                say(console, (_name(each), "blue"), indent=2)
                for line in explain_view.in_brief(each.explanation):
                    say(console, line, indent=4)
                if remedy := _remedy(each):
                    say(console, ("Would help: ", "green"), remedy, indent=4)
            if rest := entries[_MOST_OF_A_CAUSE:]:
                say(console, f"and {_pods(rest)} more: {some([*map(_name, rest)])}", indent=2)
            console.line()
        if waiting:
            say(console, f"Waiting: {_pods(waiting)}. For all about one, run `dra explain POD`.")
        else:
            say(console, "No pod waits.")


def print_workload(
    console: Console, title: str, pods: Sequence[Pod], waiting: Sequence[WaitingPods]
) -> None:
    finished = sum(pod.finished for pod in pods)
    placed = sum(bool(pod.spec.node_name) and not pod.finished for pod in pods)
    counts = {"on nodes": placed, "finished": finished, "waiting": len(pods) - placed - finished}
    parts = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    say(console, (title, "bold"), f" has {counted(len(pods), 'pod')}: {parts}.")
    for kind, entries in by_cause(waiting).items():
        names = [pod.name for each in entries for pod in each.pods]
        say(console, f"{kind.heading}: {some(names)}", indent=2)
    console.line()


def _entry(waiting: WaitingPods) -> dict[str, Any]:
    return explain_view.as_json(waiting.explanation) | {
        "workload": waiting.workload or None,
        "pods": [pod.name for pod in waiting.pods],
        "brief": explain_view.in_brief(waiting.explanation),
        "remedy": _remedy(waiting),
    }


def _remedy(waiting: WaitingPods) -> str:
    found = waiting.explanation
    return (found.chief and found.chief.remedy) or next(iter(found.remedies), "")


def _name(waiting: WaitingPods) -> str:
    first, *others = waiting.pods
    more = f" and {len(others)} more" if others else ""
    return first.key + more + (waiting.workload and f" ({waiting.workload})")


def _pods(waiting: Sequence[WaitingPods]) -> str:
    return counted(sum(len(each.pods) for each in waiting), "pod")
