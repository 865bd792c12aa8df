"""Putting a question to drivers through the pod's context, and waiting for the outcome."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from dra.api import kinds
from dra.api.allocator_reports import AllocatorActivity
from dra.api.claims import ResourceClaim
from dra.api.contexts import PodSchedulingContext
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.kube import ApiError
from dra.kube.conflicts import retry_on_conflict
from dra.kube.contexts import write_question
from dra.scheduler.claims.driver_waits import waiting_for_driver
from dra.scheduler.claims.memory import memory_of
from dra.scheduler.claims.needs import ClaimNeeds
from dra.scheduler.claims.negotiation import Answers, Question, own_context
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.framework import Status
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# A wait shorter than this is not worth a write to the pod, nor deciding again.
_NOTICEABLE_SECONDS = 1.0


class DriverQuestions:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self._snapshot = snapshot
        self._live = live
        self._contexts = live.informer(kinds.CONTEXT)

    async def negotiate(
        self, needs: ClaimNeeds, pod: Pod, question: Question, hold: float
    ) -> Status | None:
        """None once the claims are allocated.

        The pod keeps its room on the node until its drivers have been silent for `hold` seconds.
        """
        pending = needs.negotiated
        waiting = f"waiting for driver {', '.join(sorted(needs.drivers))} to " + (
            f"allocate on node {question.selected_node}" if question.selected_node else "answer"
        )

        def claims() -> list[ResourceClaim]:
            known = self._snapshot.claims.by_uid
            return [known[each.claim.uid] for each in pending if each.claim.uid in known]

        def allocated() -> bool:
            return all(claim.status.allocation for claim in claims())

        def answered() -> bool:
            if allocated():
                return True
            answers = Answers(self._snapshot, pod, pending, memory_of(self._snapshot, pod))
            if answers.context is None or not question.is_asked_by(answers.context):
                return True
            if question.selected_node:
                return answers.refuses(question.selected_node)
            return answers.complete

        def activities() -> list[AllocatorActivity]:
            return [found for claim in claims() if (found := AllocatorActivity.of(claim))]

        def has_news(seen: list[AllocatorActivity], shown: Status) -> bool:
            changed = activities() != seen or waiting_for_driver(waiting, claims()) != shown
            return changed or answered()

        began = time.monotonic()
        if objection := await self._ask(pod, question):
            return objection
        watched = [(kinds.CONTEXT, pod.key), *((kinds.CLAIM, each.claim.key) for each in pending)]
        while not answered():
            # Only a change shows that a controller lives: its clock may differ from ours.
            seen, status = activities(), waiting_for_driver(waiting, claims())
            patience = hold and max([hold, *(each.valid_seconds for each in seen)])
            news = partial(has_news, seen, status)
            if not await self.wait(pod, status.reason, news, watched, patience):
                return status
        # After a long wait, the node may no longer be fit for the pod.
        if allocated() and time.monotonic() - began < _NOTICEABLE_SECONDS:
            return None
        return waiting_for_driver(waiting, claims(), retry_after=0)

    async def wait(
        self,
        pod: Pod,
        message: str,
        holds: Callable[[], object],
        watched: Iterable[tuple[Kind[Any], str]],
        timeout: float,
    ) -> bool:
        """Until it holds, with the message in the pod's condition if that takes a while."""
        with self._shown_as_waiting(pod, message):
            return await self._live.until(holds, watched, timeout)

    @contextmanager
    def _shown_as_waiting(self, pod: Pod, message: str) -> Iterator[None]:
        self._live.pod_status.not_scheduled(pod, message, delay=_NOTICEABLE_SECONDS)
        try:
            yield
        finally:
            self._live.pod_status.withdraw(pod)

    async def withdraw_selection(self, pod: Pod) -> None:
        """Or a driver could allocate later, for a node that we would no longer choose."""
        if (context := own_context(self._snapshot, pod)) and context.spec.selected_node:
            await self._ask(pod, Question(context.spec.potential_nodes, ""))

    async def canvass(self, needs: ClaimNeeds, pod: Pod, nodes: int) -> None:
        """Have the drivers answer for nodes that only evictions would open. Selects none."""
        index = self._snapshot.index
        answers = Answers(self._snapshot, pod, needs.negotiated, memory_of(self._snapshot, pod))
        listed = answers.context.spec.potential_nodes if answers.context else ()
        if new := nodes & index.all & ~index.mask(listed):
            page = answers.question(next(index.names(new)), nodes, time.time()).potential_nodes
            if answers.context:
                # In the old one, "suitable" could not be told from "not answered yet".
                await self._live.client.delete(answers.context)
            await self._ask(pod, Question(page, ""))

    async def close(self, pod: Pod) -> None:
        if context := own_context(self._snapshot, pod):
            try:
                await self._live.client.delete(context)
            except ApiError as error:
                log.warning("The context of pod %s stays until the pod goes: %s", pod.key, error)

    async def _ask(self, pod: Pod, question: Question) -> Status | None:
        client = self._live.client

        async def attempt(context: PodSchedulingContext | None) -> Status | None:
            if context and not context.controlled_by(pod):
                return foreign_context(pod)
            if not (context and question.is_asked_by(context)):
                nodes = question.potential_nodes, question.selected_node
                self._contexts.observe(await write_question(client, pod, context, *nodes))
            return None

        async def reread() -> PodSchedulingContext | None:
            if context := await client.get(kinds.CONTEXT, pod.namespace, pod.name):
                self._contexts.observe(context)
            return context

        return await retry_on_conflict(attempt, self._contexts.objects.get(pod.key), reread)


def foreign_context(pod: Pod) -> Status:
    return Status.pending(
        f"the PodSchedulingContext {pod.name} belongs to another pod; "
        "delete it if it does not go by itself",
        remedy=f"Run `kubectl delete podschedulingcontext -n {pod.namespace} {pod.name}`.",
    )
