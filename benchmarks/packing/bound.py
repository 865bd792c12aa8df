"""How much of the GPUs any scheduler could fill, even one that knew all the pods beforehand.

A linear programme. Each GPU is a path from empty to full, whose steps are the shares on it, so
only real configurations of a GPU count. CPU and memory are pooled among the nodes of one size and
model, and pods may be split, which can only raise the result.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from scipy.optimize import linprog
from scipy.sparse import coo_array

from benchmarks.packing.trace import WHOLE, TraceNode, TracePod, supply


class Bounds(NamedTuple):
    """Percentages of the GPUs."""

    # If it may refuse any pod.
    choosing: float
    # If it takes the pods in turn for as long as all can be made to fit, and only then chooses.
    in_turn: float


def bounds(nodes: Sequence[TraceNode], pods: Sequence[TracePod]) -> Bounds:
    """As pods come in random order, the first of them count as the same share of each kind."""
    counts = Counter(pods)
    # By variable: its coefficient in each row. Every row is at most its limit, or else 0.
    columns: list[dict[Hashable, float]] = []
    limits: dict[Hashable, float] = {("at most", pod): count for pod, count in counts.items()}
    gains: list[float] = []
    steps = _steps(pod.share for pod in counts if pod.gpus)
    for node, alike in Counter(nodes).items():
        limits |= {(node, "cpu"): alike, (node, "memory"): alike, (node, 0): alike * node.gpus}
        for pod in filter(lambda pod: _fits(pod, node), counts):
            gains.append(100 * pod.asked / supply(nodes))
            columns.append(
                {
                    ("at most", pod): 1,
                    ("at least", pod): -1,
                    (node, "cpu"): pod.cpu / max(node.cpu, 1),
                    (node, "memory"): pod.memory / max(node.memory, 1),
                    (node, "shares", pod.share): pod.gpus,
                }
            )
        for used, share in steps:
            gains.append(0)
            columns.append({(node, used): 1, (node, used + share): -1, (node, "shares", share): -1})
    # The last variable is the share of every kind of pod that has to be placed.
    possible = (pod for pod in counts if any(_fits(pod, node) for node in set(nodes)))
    columns.append({("at least", pod): counts[pod] for pod in possible} | {"all": 1})
    limits["all"] = 1
    first = _most([0] * len(gains) + [1], columns, limits, 0)
    choosing, in_turn = (_most([*gains, 0], columns, limits, n) for n in (0, first * (1 - 1e-6)))
    return Bounds(choosing, in_turn)


def _fits(pod: TracePod, node: TraceNode) -> bool:
    small = pod.cpu <= node.cpu and pod.memory <= node.memory and pod.gpus <= node.gpus
    return small and (not (pod.gpus and pod.models) or node.model in pod.models)


def _steps(shares: Iterable[int]) -> list[tuple[int, int]]:
    """How much of a GPU is used, and a share that can follow. Larger shares come first."""
    steps, reached = [], {0}
    for share in sorted(set(shares) - {0}, reverse=True):
        for used in range(WHOLE - share + 1):
            if used in reached:
                steps.append((used, share))
                reached.add(used + share)
    return steps


def _most(
    gains: Sequence[float],
    columns: Sequence[Mapping[Hashable, float]],
    limits: Mapping[Hashable, float],
    least_of_last: float,
) -> float:
    rows: dict[Hashable, int] = {}
    entries = [
        (value, rows.setdefault(row, len(rows)), number)
        for number, column in enumerate(columns)
        for row, value in column.items()
    ]
    values, *places = zip(*entries, strict=True)
    result = linprog(
        [-gain for gain in gains],
        coo_array((values, tuple(places))),
        [limits.get(row, 0) for row in rows],
        bounds=[(0, None)] * (len(columns) - 1) + [(least_of_last, None)],
    )
    if not result.success:
        raise RuntimeError(f"the linear programme has no solution: {result.message}")
    return float(-result.fun)
