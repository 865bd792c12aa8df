"""The cycle for foreign pods: our first profile's rules, less what belongs to binding."""

from collections.abc import Hashable, Iterable

from dra.api.cluster import Node
from dra.scheduler.claims.needs import NegotiatedElsewhere
from dra.scheduler.claims.ownership import negotiators_of
from dra.scheduler.cycle.placing import Placements
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import (
    ClusterEvent,
    Code,
    CycleState,
    Plugin,
    Pod,
    PostFilterResult,
    Status,
    kinds,
)
from dra.scheduler.framework.status import PlainCause, Rejections
from dra.scheduler.live.foreign.declined_nodes import DeclinedNodes
from dra.scheduler.live.foreign.preemption import ForeignPreemption, is_reported
from dra.scheduler.plugins.dynamic_resources.plugin import DynamicResources
from dra.scheduler.plugins.preemption.plugin import DefaultPreemption
from dra.scheduler.snapshot.changes import WRITTEN

_NOT_BOUND = PlainCause("Read the pod's events to see why its own scheduler refuses the node.")


class OtherScheduler(Plugin):
    """Filters last, so that the nodes it refuses are fit in every other way."""

    name = "OtherScheduler"

    def __init__(self, negotiates_itself: bool) -> None:
        self._negotiates_itself = negotiates_itself

    def events(self) -> Iterable[ClusterEvent]:
        return [ClusterEvent(kinds.NODE, WRITTEN, self._is_worth_a_try)]

    def signature(self, pod: Pod) -> Hashable:
        """It answers for ForeignPreemption too."""
        declined = DeclinedNodes.of(self.handle.snapshot, pod)
        return None if declined.nodes or declined.refusals else is_reported(pod)

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if self._negotiates_itself:
            state.put(NegotiatedElsewhere())
        refusals = DeclinedNodes.of(self.handle.snapshot, pod)
        if state.now < refusals.not_before:
            return Status.pending(
                f"pausing, as {pod.spec.scheduler_name} did not bind the pod in time",
                refusals.not_before - state.now,
                _NOT_BOUND.remedy,
            )
        return None if refusals.nodes else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        snapshot = self.handle.snapshot
        refusals = DeclinedNodes.of(snapshot, pod)
        known = (snapshot.nodes[name].node for name in refusals.nodes if name in snapshot.nodes)
        refused = snapshot.index.mask(node.name for node in known if refusals.stands(node))
        reason = f"node(s) on which {pod.spec.scheduler_name} did not bind the pod"
        wait = max(refusals.next_round - state.now, 0.0)
        return [(nodes & refused, Status(Code.UNRESOLVABLE, reason, wait, _NOT_BOUND))]

    def post_filter(
        self, state: CycleState, pod: Pod, rejections: Rejections
    ) -> PostFilterResult | None:
        snapshot = self.handle.snapshot
        refusals = DeclinedNodes.of(snapshot, pod)
        if state.now >= refusals.next_round and any(s.plugin == self.name for _, s in rejections):
            refusals.start_round()
            return PostFilterResult(Status(Code.SUCCESS, "trying those nodes again", 0))
        claims = filter(None, map(snapshot.claims.current.get, pod.claim_keys()))
        if self._negotiates_itself and any(negotiators_of(snapshot, each) for each in claims):
            # Stops DynamicResources from undoing a negotiation that is not ours.
            return PostFilterResult(Status.success())
        return None

    def _is_worth_a_try(self, pod: Pod, old: Node | None, new: Node) -> bool:
        return not DeclinedNodes.of(self.handle.snapshot, pod).stands(new)


def foreign_profile(name: str, base: Profile, negotiates_itself: bool, patience: float) -> Profile:
    """Shares the plugins of `base`. Only DynamicResources and preemption get to act: volumes and
    permits are the other scheduler's business. It has `patience` seconds for its own evictions.
    """
    other = OtherScheduler(negotiates_itself)
    other.handle = base.plugins[0].handle
    devices = [plugin for plugin in base.plugins if isinstance(plugin, DynamicResources)]
    profile = Profile(name, [*base.plugins, other], other.handle.snapshot, base.gang_config)
    preemption = [
        ForeignPreemption(plugin, devices, patience)
        for plugin in base.plugins
        if isinstance(plugin, DefaultPreemption)
    ]
    profile.events = base.events | {each.name: [*each.events()] for each in (other, *preemption)}
    for hook in ("start", "permit", "bind", "post_bind", "unreserve"):
        profile.at[hook] = []
    profile.placements = Placements(profile.snapshot, devices)
    profile.filters.pre_filters = [other, *base.filters.pre_filters]
    profile.at["post_filter"] = [other, *devices, *preemption]
    others = [p for p in base.at["post_filter_group"] if not isinstance(p, DefaultPreemption)]
    profile.at["post_filter_group"] = [*preemption, *others]
    profile.at["reserve"] = profile.at["pre_bind"] = [*devices]
    profile.at["let_go"] = [] if negotiates_itself else [*devices]
    profile.always_asked = {other.name}
    return profile
