"""Writing one driver's answer into a context that other drivers write too."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from dra.api.contexts import (
    MOST_NODES,
    Advice,
    ClaimAnswer,
    PodSchedulingContext,
    advice_annotation,
)
from dra.controller.cache import ClusterCache
from dra.kube.conflicts import retry_on_conflict


@dataclass
class ContextAnswer:
    # By their names in the pod's `resourceClaims`.
    entries: Collection[str]
    # Unsuitable node -> the reason.
    unsuitable: dict[str, str]
    epoch: str = ""
    room: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def listed_nodes(self, selected: str) -> tuple[str, ...]:
        selected_first = sorted(self.unsuitable, key=lambda node: (node != selected, node))
        return tuple(sorted(selected_first[:MOST_NODES]))

    def advice(self, context: PodSchedulingContext) -> Advice:
        listed = self.listed_nodes(context.spec.selected_node)
        reasons: dict[str, tuple[str, ...]] = {}
        for node in listed:
            reason = self.unsuitable[node]
            reasons[reason] = (*reasons.get(reason, ()), node)
        return Advice(
            reasons=reasons,
            room={node: self.room[node] for node in listed if node in self.room},
            epoch=self.epoch if len(context.spec.potential_nodes) >= MOST_NODES else "",
            counts=self.counts,
        )


async def publish(
    cache: ClusterCache, driver: str, asked: PodSchedulingContext, answer: ContextAnswer
) -> None:
    """Writes only what differs. Gives up if the question has changed: that is answered next."""

    async def attempt(context: PodSchedulingContext | None) -> None:
        if context and (context.uid, context.spec) == (asked.uid, asked.spec):
            await _write(cache, driver, context, answer)

    known = cache.contexts.objects.get(asked.key)
    await retry_on_conflict(attempt, known, lambda: cache.contexts.reread(asked))


async def _write(
    cache: ClusterCache, driver: str, context: PodSchedulingContext, answer: ContextAnswer
) -> None:
    """A refusal is never stored without its advice: that comes before it, and goes after it.

    A preemptor that saw the refusal alone would give up its nomination, just as the room is free.
    """
    nodes, advice = answer.listed_nodes(context.spec.selected_node), answer.advice(context)
    withdrawn = {n: uids for n, uids in context.advice(driver).room.items() if n not in nodes}
    context = await _advise(cache, driver, context, advice.replace(room=withdrawn | advice.room))
    before = {entry.name: entry for entry in context.status.resource_claims}
    after = before | {n: ClaimAnswer(name=n, unsuitable_nodes=nodes) for n in answer.entries}
    if after != before:
        status = {"status": {"resourceClaims": [entry.wire() for entry in after.values()]}}
        context = cache.contexts.observe(await cache.client.patch(context, status, "status"))
    if withdrawn:
        await _advise(cache, driver, context, advice)


async def _advise(
    cache: ClusterCache, driver: str, context: PodSchedulingContext, advice: Advice
) -> PodSchedulingContext:
    name, text = advice_annotation(driver), advice.encode()
    if context.metadata.annotations.get(name) == text:
        return context
    changes = {"metadata": {"annotations": {name: text}}}
    return cache.contexts.observe(await cache.client.patch(context, changes))
