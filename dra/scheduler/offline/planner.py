"""Where pending pods would go: the real scheduling cycle, run on a snapshot with no cluster.

Only the plain hooks run. Each plan is carried out on the snapshot, which
is left as the cluster would be afterwards.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from dra.api import kinds
from dra.api.claims import AllocationResult, DeviceResult, ResourceClaim
from dra.api.pods import Pod
from dra.api.routing import Negotiated
from dra.devices.policy import DevicePolicy
from dra.scheduler.claims.needs import claims_of, route_in
from dra.scheduler.claims.quota_order import in_borrowing_order
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.status import Unanswered, refused_for
from dra.scheduler.offline import simulation
from dra.scheduler.offline.executor import OfflineExecutor
from dra.scheduler.offline.gang_summaries import name_of
from dra.scheduler.profiles import build_profiles
from dra.scheduler.snapshot.placement import Nomination
from dra.scheduler.snapshot.snapshot import Snapshot

# The built-in plugins settle within a few. Another might ask for a retry for ever.
_MOST_CYCLES = 12


class Verdict(StrEnum):
    FITS = "fits"
    DEPENDS = "depends-on-driver"
    DEPENDS_ON_PLUGIN = "depends-on-plugin"
    DOES_NOT_FIT = "does-not-fit"
    UNDECIDED = "undecided"
    ERROR = "error"


_MAY_CHANGE = (Verdict.DOES_NOT_FIT, Verdict.UNDECIDED)


@dataclass
class Outcome:
    pod: Pod
    verdict: Verdict = Verdict.DOES_NOT_FIT
    # Empty unless it fits, or depends only on drivers and on plugins that were not run.
    node: str = ""
    # Empty if it fits. Names objects of all namespaces.
    reason: str = ""
    # By claim name: the devices, and the driver of each that has yet to be negotiated.
    claims: dict[str, tuple[DeviceResult, ...]] = field(default_factory=dict)
    negotiated: dict[str, str] = field(default_factory=dict)
    # The WebAssembly plugins of its profile, which run only in the live scheduler.
    plugins_not_run: tuple[str, ...] = ()
    # What has to go first: pods to evict, pods that are terminating already, and claims.
    evicts: list[Pod] = field(default_factory=list)
    awaits: list[Pod] = field(default_factory=list)
    releases: list[ResourceClaim] = field(default_factory=list)
    # The last cycle, or what kept the pod from having one.
    decision: Decision | None = None
    gate: Status | None = None
    # The name of its gang.
    gang: str = ""

    @property
    def warnings(self) -> list[str]:
        """How selectors and policies failed elsewhere, if it was placed all the same."""
        placement = self.decision.placement if self.decision else None
        return [message for _, message in placement.warnings] if placement else []


def pending_pods(snapshot: Snapshot) -> list[Pod]:
    """In the order in which they were put into the snapshot."""
    pods = snapshot.objects(kinds.POD).values()
    return [pod for pod in pods if not (pod.spec.node_name or pod.finished or pod.deleting)]


def negotiating_drivers(snapshot: Snapshot, pod: Pod) -> dict[str, str]:
    """By claim name, for the pod's unallocated negotiated claims."""
    return {
        claim.name: route.driver
        for claim in claims_of(snapshot, pod)
        if not claim.status.allocation
        and isinstance(route := route_in(snapshot, claim), Negotiated)
    }


def devices_of(snapshot: Snapshot, pod: Pod) -> dict[str, tuple[DeviceResult, ...]]:
    """By claim name, each named as its driver calls it. An unallocated claim has none."""
    found = {}
    for claim in claims_of(snapshot, pod):
        allocation = claim.status.allocation or AllocationResult()
        found[claim.name] = tuple(
            result.replace(device=allocation.device_name(result))
            for result in allocation.devices.results
        )
    return found


class Planner:
    def __init__(
        self,
        snapshot: Snapshot,
        config: SchedulerConfig | None = None,
        *,
        policies: Sequence[str | DevicePolicy] = (),
        source: str = "the config",
        makes_room: bool = True,
    ) -> None:
        """Raises InputError, which names the config by `source`."""
        self.snapshot = snapshot
        self._makes_room = makes_room
        config = config or SchedulerConfig()
        self._wasm_plugins = {
            profile.scheduler_name: tuple(e.name for e in profile.plugins if e.wasm and e.enabled)
            for profile in config.profiles
        }
        config, self.notes = config.without_wasm()
        self._profiles = build_profiles(config, snapshot, policies=policies, source=source)
        self._first = next(iter(self._profiles.values()))
        self.policies = self._first.plugins[0].handle.policies
        # Grows with whatever could change another pod's outcome.
        self._changes = 0
        # By UID.
        self._outcomes: dict[str, Outcome] = {}
        # By key: where an unallocated negotiated claim was first wanted.
        self._selected: dict[str, str] = {}

    def profile_of(self, pod: Pod) -> Profile:
        return self._profiles.get(pod.spec.scheduler_name, self._first)

    def in_queue_order(self, pods: Iterable[Pod]) -> list[Pod]:
        return sorted(pods, key=self._first.sort_key)

    def plan(
        self,
        now: float,
        pods: Iterable[Pod] | None = None,
        progress: Callable[[int, int], object] = lambda tried, total: None,
    ) -> list[Outcome]:
        """In the order tried. `pods` are pending pods of the snapshot: by default, all of them.

        A pod without a node is tried again for as long as others' placements could help it.
        """
        queue = self.in_queue_order(pending_pods(self.snapshot) if pods is None else pods)
        self._outcomes = {
            pod.uid: Outcome(pod, gang=name_of(self.snapshot.gangs.of(pod))) for pod in queue
        }
        tried_at: dict[str, int] = {}

        def is_due(pod: Pod) -> bool:
            may_change = self._outcomes[pod.uid].verdict in _MAY_CHANGE
            return may_change and tried_at.get(pod.uid) != self._changes

        while due := list(filter(is_due, queue)):
            for pod in filter(is_due, in_borrowing_order(self.snapshot, due, self._first.sort_key)):
                tried = self._try(self._outcomes[pod.uid], now)
                tried_at |= {each.uid: self._changes for each in tried}
                progress(len(tried_at), len(queue))
        return list(self._outcomes.values())

    def _try(self, outcome: Outcome, now: float) -> list[Pod]:
        """Returns the pods that were tried: with a member, all that its gang needs."""
        pod, snapshot = outcome.pod, self.snapshot
        profile = self.profile_of(pod)
        if gate := profile.gate(pod):
            outcome.gate, outcome.reason = gate, gate.reason
            outcome.verdict = Verdict.ERROR if gate.code is Code.ERROR else Verdict.DOES_NOT_FIT
            return [pod]
        for member in profile.group_of(pod):
            simulation.await_first_consumer(snapshot, claims_of(snapshot, member))
        plan = self._run_cycles(profile, outcome, now)
        tried = [decision.pod for decision in plan.decisions]
        if self._makes_room and not (plan.placements or plan.decisions[0].keeps_room):
            ended = tuple(Nomination(each, "") for each in tried)
            OfflineExecutor(Plan(plan.decisions, nominations=ended), profile).run()
        for decision in plan.decisions:
            own = self._outcomes.get(decision.pod.uid) or Outcome(decision.pod)
            own.decision, own.gate = decision, None
            if decision.code is Code.SUCCESS:
                self._note_placed(own, decision.node)
            else:
                own.verdict, own.reason = _refusal(decision)
        return tried

    def _run_cycles(self, profile: Profile, outcome: Outcome, now: float) -> Plan:
        pod, heard = outcome.pod, False
        # A driver's allocation is available, unless it says otherwise, on the selected node only.
        selected = next(filter(None, map(self._selected.get, pod.claim_keys())), "")
        for _ in range(_MOST_CYCLES):
            plan = profile.plan(profile.group_of(pod), now, selected)
            decision = plan.decisions[-1]
            if plan.placements or self._makes_room:
                OfflineExecutor(plan, profile).run()
            if plan.placements or decision.code is Code.ERROR:
                break
            makes_room = decision.room or plan.evictions or plan.releases
            made_room = self._makes_room and makes_room and self._note_room(outcome, plan)
            if made_room or any(each.retry_after == 0 for each in plan.decisions):
                continue
            # Preemption has a question for the drivers before it evicts anyone.
            if heard or not (decision.commits and negotiating_drivers(self.snapshot, pod)):
                break
            simulation.hear_drivers(self.snapshot, pod)
            heard = True
        return plan

    def _note_placed(self, outcome: Outcome, node: str) -> None:
        pod = outcome.pod
        self._changes += 1
        outcome.node, outcome.claims = node, devices_of(self.snapshot, pod)
        outcome.negotiated = negotiating_drivers(self.snapshot, pod)
        first = next(iter(self._wasm_plugins.values()))
        outcome.plugins_not_run = self._wasm_plugins.get(pod.spec.scheduler_name, first)
        sure = Verdict.DEPENDS_ON_PLUGIN if outcome.plugins_not_run else Verdict.FITS
        outcome.verdict = Verdict.DEPENDS if outcome.negotiated else sure
        outcome.reason = "; ".join(
            [f"claim {name} depends on its driver {by}" for name, by in outcome.negotiated.items()]
            + [f"depends on the WebAssembly plugin {name}" for name in outcome.plugins_not_run]
        )
        for name in outcome.negotiated:
            self._selected.setdefault(f"{pod.namespace}/{name}", node)

    def _note_room(self, outcome: Outcome, plan: Plan) -> bool:
        """Whether anything went. If the plan only waits for others to leave, they leave now."""
        snapshot = self.snapshot
        nodes = dict.fromkeys(filter(None, (each.nominated_node for each in plan.decisions)))
        pods = [eviction.victim for eviction in plan.evictions]
        claims = [claim for release in plan.releases for claim in release.claims]
        if not (pods or claims) and nodes:
            pods, claims = simulation.on_their_way_out(snapshot, outcome.pod, nodes)
            for pod in pods:
                simulation.delete(snapshot, pod)
            for claim in claims:
                snapshot.claims.release(claim)
        for pod in pods:
            self._note_gone(pod, outcome)
        for claim in claims:
            if claim.key not in (each.key for each in outcome.releases):
                outcome.releases.append(claim)
                self._changes += 1
        for node in nodes if pods or claims else ():
            simulation.withdraw_refusal(snapshot, outcome.pod, node)
        return bool(pods or claims)

    def _note_gone(self, victim: Pod, outcome: Outcome) -> None:
        self._changes += 1
        if planned := self._outcomes.get(victim.uid):
            # It does not run yet, so it only loses its place in the plan.
            self._outcomes[victim.uid] = Outcome(
                planned.pod, evicts=planned.evicts, gang=planned.gang
            )
            self.snapshot.put(planned.pod)
        elif victim.deleting:
            outcome.awaits.append(victim)
        else:
            outcome.evicts.append(victim)
            simulation.spend_budgets(self.snapshot, victim)


def _refusal(decision: Decision) -> tuple[Verdict, str]:
    if decision.code is Code.ERROR:
        return Verdict.ERROR, decision.message(None)
    if undecided := refused_for(decision.rejections, Unanswered.UNDECIDED).bit_count():
        return Verdict.UNDECIDED, (
            f"undecided: the search for devices ran out of budget on {undecided} of "
            f"{decision.nodes_in_cluster} nodes, where the pod may or may not fit."
        )
    return Verdict.DOES_NOT_FIT, decision.message(None)
