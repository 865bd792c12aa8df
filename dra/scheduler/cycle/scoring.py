"""PreScore and Score: which of the feasible nodes are best."""

from collections.abc import Sequence

from dra.api.pods import Pod
from dra.scheduler.cycle.plugin_calls import HookFailed, ask, guarded, implementing, misbehaved
from dra.scheduler.framework import Code, CycleState, Plugin
from dra.scheduler.framework.status import MAX_SCORE
from dra.scheduler.snapshot.node_numbers import NodeNumbers


class Scorers:
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._pre_scorers = implementing(plugins, "pre_score")
        self._scorers = [p for p in implementing(plugins, "score", "score_nodes") if p.weight]
        self._packers = implementing(plugins, "pack")

    def best(self, state: CycleState, pod: Pod, nodes: int) -> int:
        """Those of `nodes` that have the highest weighted sum, and pack best. Raises HookFailed."""
        skipped = set()
        for plugin in self._pre_scorers:
            status = ask(plugin, "pre_score", state, pod, nodes)
            if status.code is Code.SKIP:
                skipped.add(plugin.name)
            elif status.code is not Code.SUCCESS:
                problem = misbehaved(plugin, "pre_score", status.reason)
                raise HookFailed(status if status.code is Code.ERROR else problem)
        scorers = [plugin for plugin in self._scorers if plugin.name not in skipped]
        if not state.packs:
            return _highest(scorers, state, pod, nodes)
        nodes = _highest([p for p in scorers if not p.yields_to_packing], state, pod, nodes)
        for plugin in self._packers if nodes.bit_count() > 1 else ():
            nodes = guarded(plugin, "score", plugin.pack, state, pod, nodes)
        return _highest([p for p in scorers if p.yields_to_packing], state, pod, nodes)


def _highest(scorers: Sequence[Plugin], state: CycleState, pod: Pod, nodes: int) -> int:
    totals = NodeNumbers()
    for plugin in scorers:
        totals = totals.plus(guarded(plugin, "score", _weighted, plugin, state, pod, nodes))
    return totals.highest(nodes)


def _weighted(plugin: Plugin, state: CycleState, pod: Pod, nodes: int) -> NodeNumbers:
    weighted, scored = NodeNumbers(), 0
    for mask, score in plugin.normalize(state, pod, plugin.score_nodes(state, pod, nodes)):
        if not (isinstance(score, int) and 0 <= score <= MAX_SCORE):
            raise ValueError(f"the score {score!r} is not a whole number from 0 to {MAX_SCORE}")
        weighted.flip(mask & ~scored, score * plugin.weight)
        scored |= mask
    return weighted
