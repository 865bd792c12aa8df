"""One driver's side of the negotiation: answering a pod's context, and allocating for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from dra.api import kinds
from dra.api.allocator_reports import ProblemReason
from dra.api.claims import ResourceClaim
from dra.api.contexts import MOST_NODES
from dra.api.pods import Pod
from dra.api.routing import Negotiated, Unroutable
from dra.controller.allocator import Node, Unsuitable
from dra.controller.answers import ContextAnswer, publish
from dra.controller.cache import ClusterCache, WorkKey, is_live
from dra.controller.candidates import PreemptionCandidates
from dra.controller.claim_lifecycle import AllocationAttempt, ClaimLifecycle
from dra.controller.failing_nodes import FailingNodes
from dra.controller.hooks import HookCaller
from dra.controller.names import is_subdomain
from dra.controller.refusals import RefusedNodes
from dra.controller.reports import ClaimReports
from dra.controller.resolution import ResolvedClaim, resolve
from dra.controller.results import to_reason
from dra.controller.retries import CallFailed, RetryAfter, now
from dra.controller.views import node_view
from dra.kube.parameters import ParameterReader, ParametersError

# For trouble whose remedy no watch would show, such as a missing CRD or permission.
_UNWATCHED_SECONDS = 5.0

Pending = tuple[ResourceClaim, Negotiated | Unroutable]


@dataclass
class Waiter:
    """A pod that is being placed, or an immediate claim."""

    refusals: RefusedNodes
    priority: int
    since: float = field(default_factory=now)
    failing: FailingNodes = field(default_factory=FailingNodes)
    # The last warning, which is not repeated on every recheck.
    warned: object = None
    # Whether an object with its parameters has changed since they were resolved.
    edited: bool = False


class Negotiator:
    """`wake(key, seconds)` asks for the key to be served again."""

    def __init__(
        self,
        cache: ClusterCache,
        hooks: HookCaller,
        lifecycle: ClaimLifecycle,
        reports: ClaimReports,
        wake: Callable[[WorkKey, float], None],
        recheck_seconds: float,
    ) -> None:
        self.waiting: dict[WorkKey, Waiter] = {}
        self.parameters = ParameterReader[WorkKey](cache.client, self._on_parameters)
        self._cache = cache
        self._hooks = hooks
        self._lifecycle = lifecycle
        self._reports = reports
        self._wake = wake
        self._recheck_seconds = recheck_seconds
        self._candidates = PreemptionCandidates(cache, lifecycle, hooks.allocator)

    async def serve_claim(self, key: WorkKey) -> None:
        claim = self._cache.claims_by_uid.get(key.id)
        route = claim and claim.immediate and self._cache.route_for(self._hooks.driver, claim)
        if not (claim and route):
            self._forget(key)
            return
        waiter = self._waiter(key, 0)
        resolved = await self._resolve(key, [(claim, route)], None)
        if not isinstance(resolved, str):
            reason = waiter.refusals.reason(None) or await self._allocate(key, resolved, None, None)
            if isinstance(reason, str):
                self._warn(waiter, [claim], "Unsuitable", f"cannot allocate: {reason}")

    async def serve_pod(self, key: WorkKey) -> None:
        pod = self._cache.pods.objects.get(key.id)
        if pod is None or not is_live(pod):
            self._forget(key)
            return
        context = self._cache.context_of(pod)
        entries = self._pending_entries(pod) if context or pod.spec.node_name else {}
        if not entries:
            self.parameters.forget(key)
            # Until the pod is bound, a rollback may bring it back to the nodes that refused it.
            if pod.spec.node_name:
                self._forget(key)
            return
        waiter = self._waiter(key, pod.spec.priority)
        pending = list({claim.uid: (claim, route) for claim, route in entries.values()}.values())
        if any(self._lifecycle.needs_undo(claim) for claim, _ in pending):
            return  # The allocator would count what these claims still hold against them.
        selected = self._cache.selected_node(pod)
        asked = (*(context.spec.potential_nodes if context else ()), selected)
        names = [name for name in dict.fromkeys(asked) if is_subdomain(name)]
        resolved = await self._resolve(key, pending, pod)
        answer = ContextAnswer(entries.keys(), {}, waiter.refusals.epoch)
        if isinstance(resolved, str):
            answer.unsuitable = dict.fromkeys(names, resolved)
        elif not await self._decide(key, pod, resolved, names, selected, answer):
            return
        else:
            answer.counts = _counts_in_parameters(resolved)
        if context:
            await publish(self._cache, self._hooks.driver, context, answer)

    async def _decide(
        self,
        key: WorkKey,
        pod: Pod,
        resolved: Sequence[ResolvedClaim],
        names: Sequence[str],
        selected: str,
        answer: ContextAnswer,
    ) -> bool:
        """Fill in the answer, and allocate if the selected node suits. False if it is outdated."""
        waiter, unsuitable = self.waiting[key], answer.unsuitable
        context = self._cache.context_of(pod)
        advised = context.advice(self._hooks.driver).room if context else {}
        named = set().union(*advised.values()) & self._lifecycle.held.keys()
        nodes = await self._eligible(resolved, names, selected, unsuitable)
        if nodes:
            found = await self._hooks.unsuitable_nodes(resolved, list(nodes.values()))
            for name, node in nodes.items():
                if reason := found.get(name) or waiter.refusals.reason(node):
                    unsuitable[name] = reason
        suitable, more = nodes.keys() - unsuitable.keys(), len(names) >= MOST_NODES
        claims = [each.claim for each in resolved]
        self._reports.end_moot_failure(claims, suitable)
        avoided = waiter.failing.avoided(suitable, selected, now(), more_nodes=more)
        self._wake(key, min(waiter.failing.due - now(), self._recheck_seconds))
        if selected in suitable and selected not in avoided:
            outcome = await self._allocate(key, resolved, pod, nodes[selected])
            if not isinstance(outcome, str):
                return outcome
            unsuitable[selected] = outcome
        if pod.spec.node_name in unsuitable:  # No scheduler will tell the pod's owner.
            text = f"cannot allocate on node {selected}: {unsuitable[selected]}"
            self._warn(waiter, claims, "Unsuitable", text)
        full = [node for name, node in nodes.items() if name in unsuitable]
        unsuitable |= avoided  # Not among the full ones: no eviction would help there.
        failed = False
        if full and self._hooks.advises_on_room and (candidates := self._candidates.for_pod(pod)):
            try:
                answer.room = await self._hooks.make_room(resolved, full, candidates)
            except RetryAfter as retry:
                self._wake(key, retry.seconds)
                failed = True  # The last advice stands: pods may have been evicted on it.
        else:
            self._reports.end_problem(claims, "AllocatorFailed", "make_room")
        # A claim that is being deallocated is in the allocator's books but is no candidate, so
        # new advice would name further victims. The deallocation ends with another answer.
        going = {uid for uid in named if failed or not self._stays_allocated(uid)}
        kept = {node: uids for node, uids in advised.items() if going.intersection(uids)}
        answer.room = {**answer.room, **kept}
        return True

    def _stays_allocated(self, uid: str) -> bool:
        claim = self._cache.claims_by_uid.get(uid)
        if claim is None or claim.status.deallocation_requested:
            return False
        return self._lifecycle.is_ours(claim)

    async def _allocate(
        self, key: WorkKey, resolved: Sequence[ResolvedClaim], pod: Pod | None, node: Node | None
    ) -> str | bool:
        """The reason for a refusal; otherwise, whether the question still stood."""
        waiter = self.waiting[key]
        is_unedited = partial(self._is_unedited, waiter, resolved, node)
        attempt = AllocationAttempt(key, resolved, pod, node, waiter.since, is_unedited)
        if node and waiter.failing.starts_afresh(node.name):
            self._hooks.backoff.clear("allocate", attempt.uids)
        epoch = waiter.refusals.epoch
        try:
            outcome = await self._lifecycle.allocate(attempt)
        except RetryAfter as retry:
            self._wake(key, retry.seconds)
            return True
        if isinstance(outcome, CallFailed):
            if node:
                waiter.failing.note(node.name, to_reason(outcome.message), outcome.took)
            self._wake(key, 0)  # To answer anew. The back-off holds the next call.
            return False
        if not isinstance(outcome, Unsuitable):
            return outcome
        reason = to_reason(outcome)
        if waiter.refusals.epoch == epoch:  # Otherwise capacity has grown, and the key is woken.
            waiter.refusals.add(node, reason, now())
        return reason

    def _is_unedited(
        self, waiter: Waiter, resolved: Sequence[ResolvedClaim], node: Node | None
    ) -> bool:
        """A call may wait in the queue for minutes."""
        cache, driver = self._cache, self._hooks.driver
        known = cache.nodes.objects.get(node.name) if node else None
        return (
            not waiter.edited
            and node == (known and node_view(known))
            and all(cache.route_for(driver, each.claim) == each.route for each in resolved)
        )

    def _on_parameters(self, key: WorkKey) -> None:
        if waiter := self.waiting.get(key):
            waiter.edited = True
        self._wake(key, 0)

    async def _eligible(
        self,
        resolved: Sequence[ResolvedClaim],
        names: Sequence[str],
        selected: str,
        unsuitable: dict[str, str],
    ) -> dict[str, Node]:
        """The nodes to ask the allocator about. The others go into `unsuitable`."""
        known = self._cache.nodes
        # The scheduler may have heard of a new node before us.
        unheard_of = selected in names and selected not in known.objects
        if unheard_of and (found := await self._cache.client.get(kinds.NODE, "", selected)):
            known.observe(found)
        filters = [pair for each in resolved for pair in each.route.node_filters]
        nodes = {}
        for name in names:
            if (node := known.objects.get(name)) is None:
                unsuitable[name] = "the node does not exist"
            elif barred := [c for c, only in filters if not only.matches(name, node.labels)]:
                unsuitable[name] = f"excluded by suitableNodes of class {barred[0]}"
            else:
                nodes[name] = node_view(node)
        return nodes

    async def _resolve(
        self, key: WorkKey, pending: Sequence[Pending], pod: Pod | None
    ) -> list[ResolvedClaim] | str:
        """Or the reason why no node can suit."""
        waiter, view = self.waiting[key], self._cache.pod_view(pod) if pod else None
        resolved = []
        for claim, route in pending:
            try:
                allocator = self._hooks.allocator
                resolved.append(await resolve(allocator, claim, route, view, self.parameters, key))
            except ParametersError as error:
                reason = f"claim {claim.name}: {error}"
                self._warn(waiter, [claim], "InvalidParameters", reason)
                waiter.refusals.refresh(reason, now())
                if not error.watched:
                    self._wake(key, _UNWATCHED_SECONDS)
                return to_reason(reason)
            self._reports.end_problem([claim], "InvalidParameters")
        waiter.edited = False
        if waiter.refusals.refresh((view and view.uid, [d.terms for d in resolved]), now()):
            waiter.warned, waiter.failing = None, FailingNodes()
            for step in ("unsuitable_nodes", "make_room", "allocate"):
                self._hooks.backoff.clear(step, [claim.uid for claim, _ in pending])
        self._wake(key, min(waiter.refusals.due - now(), self._recheck_seconds))
        return resolved

    def _pending_entries(self, pod: Pod) -> dict[str, Pending]:
        """Empty until all the pod's claims exist, since the allocator must see them together."""
        entries = {}
        for entry in pod.spec.resource_claims:
            name = pod.claim_name(entry)
            if name == "":
                continue
            claim = self._cache.claims.objects.get(f"{pod.namespace}/{name}") if name else None
            if claim is None or (entry.resource_claim_template_name and not claim.made_for(pod)):
                return {}
            if not claim.immediate and (route := self._cache.route_for(self._hooks.driver, claim)):
                entries[entry.name] = (claim, route)
        return entries

    def _waiter(self, key: WorkKey, priority: int) -> Waiter:
        self._wake(key, self._recheck_seconds)
        return self.waiting.setdefault(key, Waiter(RefusedNodes(self._recheck_seconds), priority))

    def _forget(self, key: WorkKey) -> None:
        self.waiting.pop(key, None)
        self.parameters.forget(key)

    def _warn(
        self, waiter: Waiter, claims: list[ResourceClaim], reason: ProblemReason, text: str
    ) -> None:
        hook = "allocate" if reason == "Unsuitable" else ""
        self._reports.note_problem(claims, reason, text, hook)
        warning = ([claim.uid for claim in claims], text)
        if waiter.warned != warning:
            waiter.warned = warning
            self._hooks.warn(claims, reason, text)


def _counts_in_parameters(resolved: Sequence[ResolvedClaim]) -> dict[str, int]:
    """For the scheduler's quotas, which take any other v1alpha2 claim for one device."""
    classic = (each for each in resolved if each.claim.spec.parameters_ref)
    counts = {each.claim.uid: each.view.requests[0].count for each in classic}
    return {uid: count for uid, count in counts.items() if count > 1}
