"""Moves and other ways to make room, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from dra.api.planned_moves import Move
from dra.api.pods import Pod
from dra.cli.terminal import Piece, counted, say, some
from dra.scheduler.offline.defrag.plan import MovePlan
from dra.scheduler.offline.room_advice import RoomAdvice

_MOST_MOVES_ADVISED = 8


def as_json(plan: MovePlan) -> dict[str, Any]:
    """The fields after `starts` are there only where they have something to say."""
    starts = [_named(pod) | {"node": node} for pod, node in (*plan.fit_now, *plan.starts)]
    undecided = {"undecided": [*map(_named, plan.undecided)]} if plan.undecided else {}
    return {"moves": _moves_json(plan.moves), "starts": starts} | undecided


def print_plan(console: Console, plan: MovePlan) -> None:
    with console:
        for move in plan.moves:
            say(console, ("move ", "yellow"), *_move_text(move))
        for pod, node in plan.starts:
            say(console, ("start ", "green"), (pod.key, "bold"), f" on {node}")
        for pods, what in (
            ([start.pod for start in plan.fit_now], "Needs no move: "),
            (plan.waiting, "No moves help: "),
            (plan.undecided, "The search ended before it found moves for: "),
        ):
            if pods:
                say(console, what, some([pod.key for pod in pods], 10))
        say(console, (_summary(plan), "bold"))


def _summary(plan: MovePlan) -> str:
    starting = len(plan.starts) + len(plan.fit_now)
    if not (total := starting + len(plan.waiting) + len(plan.undecided)):
        return "No pod to make room for."
    share = f"{starting} of {counted(total, 'waiting pod')}"
    if not plan.moves:
        return f"No moves; {share} can start."
    doubt = "" if plan.is_fewest else " The search ended before it could rule out fewer."
    return f"After {counted(len(plan.moves), 'move')}, {share} can start.{doubt}"


def advice_json(advice: RoomAdvice) -> dict[str, Any]:
    found: dict[str, Any] = {"moves": _moves_json(advice.moves)} if advice.moves else {}
    if advice.add_nodes:
        found["addNodes"] = {"like": advice.add_nodes.like, "count": advice.add_nodes.number}
    return found


def advice_lines(advice: RoomAdvice, pod: Pod) -> list[list[Piece]]:
    lines: list[list[Piece]] = []
    if moves := advice.moves:
        lines.append([f"- Move {counted(len(moves), 'pod')} (`dra defrag {pod.key}`):"])
        lines += (["    ", *_move_text(move)] for move in moves[:_MOST_MOVES_ADVISED])
        if rest := moves[_MOST_MOVES_ADVISED:]:
            lines.append([f"    and {len(rest)} more"])
    if advice.add_nodes:
        like, number = advice.add_nodes
        check = f"`dra plan --add-nodes {like}={number}`"
        lines.append([f"- Add {counted(number, 'node')} like {like} ({check})."])
    return lines


def _move_text(move: Move) -> list[Piece]:
    source = move.pod.spec.node_name
    where = f"restart on {source}" if move.to == source else f"{source} -> {move.to}"
    return [(move.pod.key, "bold"), f": {where}"]


def _moves_json(moves: Sequence[Move]) -> list[dict[str, str]]:
    return [_named(pod) | {"from": pod.spec.node_name, "to": to} for pod, to in moves]


def _named(pod: Pod) -> dict[str, str]:
    return {"namespace": pod.namespace, "name": pod.name}
