"""The writes of `dra defrag --apply`.

The nodes are annotated first, and nobody is evicted until the scheduler has said that it keeps
them. From then on the plan needs no client: the annotations lead it to its end, or expire.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from dra.api import kinds
from dra.api.base import format_time
from dra.api.cluster import Node
from dra.api.planned_moves import (
    KEPT_REASON,
    MOVES_ANNOTATION,
    Move,
    NodeMoves,
    Start,
    replacement_key,
)
from dra.api.pods import Pod
from dra.kube.client import Client
from dra.kube.conflicts import retry_on_conflict
from dra.kube.errors import ApiError, NotFound
from dra.kube.scheduling_events import EVENT

# For the pods to stop and the others to be bound. Nodes are kept for no longer.
KEEP_SECONDS = 600.0
ANSWER_SECONDS = 30.0
_POLL_SECONDS = 0.25


class MovesStopped(Exception):
    """Says why, in a clause."""


class MoveRun:
    def __init__(self, client: Client, moves: Sequence[Move], starts: Sequence[Start]) -> None:
        self.evicted: list[Pod] = []
        self._client = client
        self._moves = moves
        self._starts = starts
        self._name = secrets.token_hex(4)
        # By node name, in the order written.
        self._kept: dict[str, NodeMoves] = {}

    async def run(self, obstacle: Callable[[], Awaitable[str]], say: Callable[[str], None]) -> None:
        """`obstacle` checks the plan against the cluster. Raises MovesStopped and ApiError.

        If it is cancelled after all evictions, the nodes stay kept, so that the moves still end.
        """
        try:
            await self._evict_all(dry_run=True)
            await self._keep_nodes()
            await self._await_scheduler()
            if changed := await obstacle():
                raise MovesStopped(f"the cluster has changed: {changed}")
            await self._evict_all(dry_run=False)
        except BaseException:
            await self._release_nodes()
            raise
        say("Evicted. Waiting until the pods are bound.")
        try:
            await self._await_pods()
        except MovesStopped:
            await self._release_nodes()
            raise
        await self._release_nodes()

    async def _evict_all(self, *, dry_run: bool) -> None:
        for pod, _ in self._moves:
            options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []}
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.name, "namespace": pod.namespace},
                "deleteOptions": options,
            }
            path = self._client.path(kinds.POD, pod.namespace, pod.name, "eviction")
            try:
                await self._client.request("POST", path, eviction)
            except ApiError as error:
                if not (isinstance(error, NotFound) and error.maybe_applied and not dry_run):
                    raise MovesStopped(f"pod {pod.key} cannot be evicted: {error}") from error
            if not dry_run:
                self.evicted.append(pod)

    async def _keep_nodes(self) -> None:
        until = format_time(time.time() + KEEP_SECONDS)
        moved = {pod.uid for pod, _ in self._moves}
        sources = (pod.spec.node_name for pod, _ in self._moves)
        for name in sorted({*sources, *(node for _, node in (*self._moves, *self._starts))}):
            arriving = Counter(replacement_key(pod) for pod, to in self._moves if to == name)
            staying = (p for p in await self._pods_on(name) if not (p.deleting or p.uid in moved))
            arriving.update([key for key in map(replacement_key, staying) if key in arriving])
            self._kept[name] = NodeMoves(
                run=self._name,
                until=until,
                leaving=tuple(pod.uid for pod, _ in self._moves if pod.spec.node_name == name),
                starting=tuple(pod.uid for pod, node in self._starts if node == name),
                arriving=arriving,
            )
            await self._update(name, partial(self._keep, name))

    async def _keep(self, name: str, node: Node | None) -> None:
        if node is None:
            raise MovesStopped(f"the cluster has changed: node {name} has gone")
        other = NodeMoves.of(node)
        is_anothers = other and other.run != self._name and time.time() < other.ends
        if other and is_anothers and any(other.progress(await self._pods_on(name))):
            raise MovesStopped(f"another run keeps node {name} until {other.until}")
        await self._annotate(node, self._kept[name].model_dump_json(exclude_defaults=True))

    async def _await_scheduler(self) -> None:
        """It sees nodes change in order, so its word on the last one stands for all."""
        name, moves = next(reversed(self._kept.items()))
        about = {"fieldSelector": f"involvedObject.name={name},reason={KEPT_REASON}"}
        deadline = time.monotonic() + ANSWER_SECONDS
        while time.monotonic() < deadline:
            events, _ = await self._client.list(EVENT, "default", about)
            if any(event.message == moves.acknowledgement for event in events):
                return
            await asyncio.sleep(_POLL_SECONDS)
        raise MovesStopped(
            f"no scheduler has confirmed within {ANSWER_SECONDS:g} s that it keeps the nodes. "
            "Check that `dra scheduler` runs, with the plugin PlannedMoves"
        )

    async def _await_pods(self) -> None:
        busy = dict(self._kept)
        while True:
            for name, moves in list(busy.items()):
                left = moves.progress(await self._pods_on(name))
                if not any(left):
                    del busy[name]
                elif time.time() >= moves.ends:
                    what = "stopped" if left.leaving else "been bound"
                    raise MovesStopped(f"by {moves.until}, not all pods on {name} had {what}")
                for pod, node in self._starts:
                    if pod.uid in left.starting:
                        await self._check_still_waits(pod, node)
            if not busy:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _check_still_waits(self, pod: Pod, node: str) -> None:
        now = await self._client.get(kinds.POD, pod.namespace, pod.name)
        if not now or now.uid != pod.uid or now.deleting or now.finished:
            raise MovesStopped(f"the cluster has changed: pod {pod.key} has gone")
        if now.spec.node_name not in ("", node):
            raise MovesStopped(f"the cluster has changed: pod {pod.key} is on another node")

    async def _release_nodes(self) -> None:
        async def release(node: Node | None) -> None:
            if node and (moves := NodeMoves.of(node)) and moves.run == self._name:
                await self._annotate(node, None)

        for name in self._kept:
            with suppress(ApiError):  # It expires.
                await self._update(name, release)

    async def _update(self, name: str, write: Callable[[Node | None], Awaitable[None]]) -> None:
        reread = partial(self._client.get, kinds.NODE, "", name)
        await retry_on_conflict(write, await reread(), reread)

    async def _annotate(self, node: Node, text: str | None) -> None:
        await self._client.patch(node, {"metadata": {"annotations": {MOVES_ANNOTATION: text}}})

    async def _pods_on(self, node: str) -> list[Pod]:
        pods, _ = await self._client.list(kinds.POD, "", {"fieldSelector": f"spec.nodeName={node}"})
        return [pod for pod in pods if not pod.finished]
