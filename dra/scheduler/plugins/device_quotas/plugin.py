"""DeviceQuotas: refuses the nodes on which a pod would pass a limit, and keeps reclaimed room."""

from collections.abc import Collection, Hashable, Iterable

from dra.api.claims import ResourceClaim
from dra.api.contexts import PodSchedulingContext
from dra.api.slices import ResourceSlice
from dra.devices.placement.placer import DemandError, Placer
from dra.scheduler.claims.needs import ClaimNeeds, find_needs, uses_devices, with_extended_claim
from dra.scheduler.claims.quota_allowances import PodDemands, allowances_for
from dra.scheduler.claims.quota_order import accounts_for
from dra.scheduler.framework import Action, ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import Rejections
from dra.scheduler.plugins.device_quotas.limits import limit_rejections, negotiated_excess
from dra.scheduler.snapshot.changes import ANY, NOMINATION, WRITTEN
from dra.scheduler.snapshot.nominees import nominees_ahead_of

# Whether a claim has room for one more pod says nothing about quotas.
_ANY_CONSUMERS = 2**31


class DeviceQuotas(Plugin):
    """Its filter comes before those that count room, or a full cluster would hide a limit."""

    watches = (kinds.QUOTA,)

    def setup(self) -> None:
        self._snapshot = self.handle.snapshot
        self._quotas = self._snapshot.quotas
        self._placer = Placer(self._snapshot.devices)

    def events(self) -> Iterable[ClusterEvent]:
        freed = Action.UPDATE | Action.DELETE
        return [
            ClusterEvent(kinds.CLAIM, freed, self._is_same_team, _all_if_given_up),
            ClusterEvent(kinds.CONTEXT, freed, self._is_same_team, _all_if_deselected),
            ClusterEvent(kinds.POD, Action.DELETE, self._is_same_team),
            ClusterEvent(
                NOMINATION, freed, lambda pod, old, _: self._is_same_team(pod, old.pod, None)
            ),
            ClusterEvent(kinds.SLICE, ANY, affects=_all_if_devices_changed),
            ClusterEvent(kinds.NODE, WRITTEN),
            ClusterEvent(kinds.DEVICE_CLASS, ANY),
            ClusterEvent(kinds.RESOURCE_CLASS, ANY),
        ]

    def signature(self, pod: Pod) -> Hashable:
        """What it reads of the claims is in the signature of DynamicResources."""
        own = self._quotas.signature(pod)
        return own if self._quotas.of_pod(pod) else NodeLocal(own)

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        quotas = self._quotas
        if not (quotas.objects or quotas.reclaimers):
            return Status.skip()
        if not quotas.reclaiming:
            self._find_reclaimers()
        if self._may_take_borrowers_room(pod, state.now):
            quotas.reclaimers.add(pod.uid)
        return None if quotas.of_pod(pod) and uses_devices(self._snapshot, pod) else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        wanted = state.get(PodDemands)
        return limit_rejections(self._quotas, wanted, pod, nodes) if wanted else []

    def _find_reclaimers(self) -> None:
        """Their room is kept from pods of any priority, or an evicted borrower's successor would
        take it again. One stays a reclaimer for as long as it is nominated.
        """
        nominees, reclaimers = self._snapshot.nominees, self._quotas.reclaimers
        reclaimers.intersection_update(nominees if self._quotas.objects else ())
        for uid, info in nominees.items():
            if uid in reclaimers or info.assumed:
                continue
            if self._stays_within_guarantee(info.pod, info.nominated_node):
                gang = self._snapshot.gangs.of(info.pod)
                reclaimers.update(nominees.keys() & gang.waiting.keys() if gang else [uid])

    def _may_take_borrowers_room(self, pod: Pod, now: float) -> bool:
        """A borrower need not start first, only to be evicted."""
        snapshot, quotas = self._snapshot, self._quotas
        if not (snapshot.nominees and any(each.may_reclaim for each in quotas.of_pod(pod))):
            return False
        ahead = [info.pod for info in nominees_ahead_of(snapshot, pod, now)]
        borrowers = [each for each in ahead if each.uid not in quotas.reclaimers]
        # Its own team's would evict it again.
        if not ahead or any(self._is_same_team(pod, each, None) for each in borrowers):
            return False
        gang = snapshot.gangs.of(pod)
        may_evict = pod.spec.preemption_policy != "Never"
        return may_evict and self._stays_within_guarantee(pod, "", gang.needed() if gang else 1)

    def _stays_within_guarantee(self, pod: Pod, node: str, copies: int = 1) -> bool:
        """On this node, or without one on any."""
        snapshot, quotas, copies = self._snapshot, self._quotas, max(copies, 1)
        if not any(each.guaranteed for each in quotas.of_pod(pod)):
            return False
        needs = find_needs(snapshot, pod, _ANY_CONSUMERS, node)
        if isinstance(needs, ClaimNeeds) and not node:
            classes = snapshot.extended_resources.to_claim(pod)
            needs = with_extended_claim(snapshot, pod, needs, classes)
        if not isinstance(needs, ClaimNeeds):
            return False
        with snapshot.transaction(), quotas.within_guarantees(pod.namespace):
            for claim in [snapshot.claims.by_uid[uid] for uid in snapshot.claims.unheld]:
                if self._is_same_team(pod, claim, None):
                    snapshot.claims.release(claim)
            if negotiated_excess(quotas, needs, pod):
                return False
            if not any(each.may_reclaim for each in accounts_for(snapshot, pod)):
                return False
            pending = [(claim, route.classes) for claim, route in needs.published]
            try:
                demand = self._placer.demand(pending, pod)
            except DemandError:
                return False
            nodes = snapshot.index.bit(node) if node else snapshot.index.all
            allowances = allowances_for(quotas, demand, copies)
            return not pending or bool(self._placer.fits_if_empty(demand, nodes, allowances))

    def _is_same_team(
        self, pod: Pod, old: ResourceClaim | PodSchedulingContext | Pod, new: object
    ) -> bool:
        return not set(self._quotas.of(old.namespace)).isdisjoint(self._quotas.of_pod(pod))


def _all_if_given_up(old: ResourceClaim, new: ResourceClaim | None) -> Collection[str] | None:
    """Or left idle, since an idle claim can be released."""
    if new is None or len(new.finalizing_drivers) < len(old.finalizing_drivers):
        return None
    before, after = old.status, new.status
    let_go = before.reserved_for and not after.reserved_for
    return None if let_go or (before.allocation and not after.allocation) else ()


def _all_if_deselected(
    old: PodSchedulingContext, new: PodSchedulingContext | None
) -> Collection[str] | None:
    """Or its own pod, if a driver's advice has changed: that may give another count."""
    if old.spec.selected_node and not (new and new.spec.selected_node):
        return None
    return [old.key] if new and new.metadata.annotations != old.metadata.annotations else ()


def _all_if_devices_changed(
    old: ResourceSlice | None, new: ResourceSlice | None
) -> Collection[str] | None:
    return () if old and new and old.spec == new.spec else None
