"""Which pods may be moved, which have to go together, and what a move does to a snapshot."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dra.api import kinds
from dra.api.planned_moves import controller_of
from dra.api.pods import Pod, PodStatus
from dra.devices.quotas.charges import ROUNDING
from dra.scheduler.framework.eviction import EvictionPolicy, Victim
from dra.scheduler.offline import simulation
from dra.scheduler.plugins.preemption.costs import EvictionCosts, VictimPods, pods_of
from dra.scheduler.plugins.preemption.victims import Victims
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.placement import on_node
from dra.scheduler.snapshot.snapshot import Snapshot

# By API group and kind. Of other controllers, we cannot tell what an eviction makes them do.
_REPLACING_CONTROLLERS = frozenset(
    {
        *(("apps", kind) for kind in ("ReplicaSet", "Deployment", "StatefulSet")),
        ("", "ReplicationController"),
        ("batch", "Job"),
    }
)
# How owners ask the autoscalers to leave a pod alone.
_STAYS = (
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
)
# Among what a unit frees. No resource can have this name.
DEVICES = ""


@dataclass(frozen=True)
class MoveLimits:
    """What a snapshot does not tell."""

    # Whether the pod's scheduler would send it where a plan says.
    follows_plans: Callable[[Pod], bool] = lambda pod: True
    # By a Job's UID: how many of its pods may be evicted before it fails.
    evictions_left: Mapping[str, int] = field(default_factory=dict)
    # Whether the snapshot has every claim template. Files may leave them out.
    knows_templates: bool = False


class Unit(NamedTuple):
    """A pod, or a gang that moves whole, as seen from one node."""

    pods: VictimPods
    priority: int
    # On that node, by resource.
    frees: Mapping[str, int]


class _ReplacedPods(EvictionPolicy):
    grounds = "to make room"

    def __init__(self, snapshot: Snapshot, limits: MoveLimits) -> None:
        self._snapshot = snapshot
        self._limits = limits

    def may_evict(self, preemptor: Pod, victim: Victim) -> bool:
        return all(map(self._is_replaced, victim))

    def _is_replaced(self, pod: Pod) -> bool:
        owner, gang = controller_of(pod), self._snapshot.gangs.of(pod)
        claims = self._snapshot.claims.reserved_for(pod.uid)
        return (
            owner is not None
            and (owner.api_version.rpartition("/")[0], owner.kind) in _REPLACING_CONTROLLERS
            and not any(pod.metadata.annotations.get(key) == value for key, value in _STAYS)
            # Its gang is not settled, or could not start again.
            and not (gang and (gang.waiting or gang.missing() or gang.finished()))
            and not (gang and gang.spec.problem)
            # Its data would go with it.
            and not any(volume.ephemeral for volume in pod.spec.volumes)
            # Only their drivers know whether there are such devices elsewhere.
            and not any(c.status.allocation and c.status.allocation.negotiated_by for c in claims)
            and self._limits.follows_plans(pod)
            and not self._lacks_template(pod)
        )

    def _lacks_template(self, pod: Pod) -> bool:
        """A pod outlives its claim's template, but its replacement would never get a claim."""
        templates = self._snapshot.objects(kinds.CLAIM_TEMPLATE)
        names = filter(None, (c.resource_claim_template_name for c in pod.spec.resource_claims))
        return self._limits.knows_templates and any(
            f"{pod.namespace}/{name}" not in templates for name in names
        )


class MovablePods:
    """Judges the pods as they are when it is made."""

    def __init__(self, snapshot: Snapshot, limits: MoveLimits, staying: Collection[str]) -> None:
        """`staying` are UIDs."""
        policy = _ReplacedPods(snapshot, limits)
        self._snapshot = snapshot
        self._limits = limits
        self._victims = Victims(snapshot, policy, Pod())
        self._costs = EvictionCosts(policy, snapshot.objects(kinds.DISRUPTION_BUDGET).values(), ())
        self._units: dict[str, list[Unit]] = {}
        for name, node in snapshot.nodes.items():
            victims = dict.fromkeys(map(self._victims.of, node.pods.values()))
            free = (v for v in victims if v and not any(info.pod.uid in staying for info in v))
            units = [self._unit(victim, name) for victim in free if self.allow([victim])]
            self._units[name] = sorted(units, key=_most_useful_first)

    def on(self, node: str) -> list[Unit]:
        return self._units[node]

    def allow(self, victims: Collection[VictimPods]) -> bool:
        """Whether budgets, Jobs and gangs can do without all of these at once."""
        pods, left = pods_of(victims), self._limits.evictions_left
        owners = Counter(owner.uid for info in pods if left and (owner := controller_of(info.pod)))
        return (
            not self._costs.lower_bound(pods).violations
            and not any(map(self._costs.has_several_budgets, pods))
            and all(count <= left.get(uid, count) for uid, count in owners.items())
            and len(self._victims.completed(victims)) == len(victims)
        )

    def _unit(self, victim: VictimPods, node: str) -> Unit:
        frees: Counter[str] = Counter()
        for info in victim:
            if info.pod.spec.node_name == node:
                frees.update(info.requests)
            if info.pod.spec.node_name == node or self._snapshot.devices.pools_span_nodes():
                frees[DEVICES] += self._devices_of(info)
        return Unit(victim, max(info.pod.spec.priority for info in victim), frees)

    def _devices_of(self, info: PodInfo) -> int:
        claims = self._snapshot.claims.reserved_for(info.pod.uid)
        return sum(len(c.status.allocation.devices.results) for c in claims if c.status.allocation)


class Guarantees:
    """How much of its guarantees each team holds now. A move to another model may not lower it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._quotas = snapshot.quotas
        accounts = self._quotas.accounts()
        self._held = {a: min(a.used, a.guaranteed) for a in accounts if a.guaranteed}

    def are_kept(self) -> bool:
        self._quotas.settle()
        return all(account.used + ROUNDING >= held for account, held in self._held.items())


def _most_useful_first(unit: Unit) -> tuple[int, str]:
    return -unit.frees[DEVICES], unit.pods[0].pod.key


def delete_pod(snapshot: Snapshot, pod: Pod) -> None:
    """The claims that were made for it go too, whatever finalizers they have."""
    own = [claim for claim in snapshot.claims.reserved_for(pod.uid) if claim.controlled_by(pod)]
    simulation.delete(snapshot, pod)
    for claim in own:
        snapshot.claims.release(claim)


def replace_pod(snapshot: Snapshot, pod: Pod) -> Pod:
    """Evict it, and return the pending pod that takes its place. That keeps its name and UID."""
    delete_pod(snapshot, pod)
    status = PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)
    snapshot.put(replacement := on_node(pod, "").replace(status=status))
    return replacement
