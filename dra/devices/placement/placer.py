"""Where a pod's published claims fit, which devices they get, and why not."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakSet

from dra.api.claims import AllocationResult
from dra.api.errors import InputError
from dra.api.extension_views import PodGang
from dra.api.pods import Pod
from dra.devices.explain.diagnosis import NodeMiss
from dra.devices.explain.holders import locate
from dra.devices.explain.reasons import Check, Reason
from dra.devices.explain.shortfalls import Shortfall, ShortfallCache
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_devices import NodeDevices, idle_state
from dra.devices.inventory.slices import OPTIONAL_NODE_OPERATIONS, PublishedDevice
from dra.devices.placement import coarse_states
from dra.devices.placement.alike_nodes import alike_nodes, maybe_nearest
from dra.devices.placement.allocations import RequestPick, allocations
from dra.devices.placement.policy_cache import PolicyCache, reads_only_devices
from dra.devices.placement.policy_calls import (
    ChosenDevices,
    PolicyError,
    PolicySearch,
    chooses,
    defines,
)
from dra.devices.placement.selector_failures import FailedSelector, failed_selectors
from dra.devices.placement.solver_cache import (
    MOST_EFFORT,
    NodeFit,
    NodeUses,
    Parts,
    SearchBudget,
    SolverCache,
    Undecided,
)
from dra.devices.policy import DevicePolicy
from dra.devices.solver.allowances import Allowances
from dra.devices.solver.demand import Claims, Demand, DemandError, DeviceMatcher
from dra.devices.solver.node_problem import NodeProblem
from dra.devices.solver.packing import DeviceLosses, MatchedDevices
from dra.devices.solver.problem import OutOfBudgetError, union
from dra.devices.solver.quality import Grade, preference_scores, scores

__all__ = ["MOST_EFFORT", "Demand", "DemandError", "DeviceSurvey", "Placer"]

_Outcome = NodeFit | NodeMiss | Undecided


@dataclass(frozen=True)
class DeviceSurvey:
    """`fits`, `undecided` and the masks of `refusals` divide the surveyed nodes between them."""

    fits: int
    # Best first.
    scores: list[tuple[int, int]]
    refusals: list[tuple[int, Reason]]
    undecided: int
    # The solver's work, which is none for what it had solved before.
    steps: int
    # A selector's and a policy's failure on these nodes, if any, by the reason of its event.
    warnings: Mapping[str, str]
    # Those of `fits` on which the devices take some of the node's own resources.
    node_uses: Sequence[tuple[NodeUses, int]] = ()
    # As `scores`, without the default choices.
    preferences: Sequence[tuple[int, int]] = ()
    # Whether `scores` overlook how full shared devices are.
    coarse: bool = False


class Placer:
    """Answers for many nodes at once by solving each distinct node state once."""

    def __init__(
        self,
        inventory: Inventory,
        policies: Sequence[DevicePolicy] = (),
        spread: bool = False,
        only: Callable[[], frozenset[str] | None] = lambda: None,
        allowances: Callable[[Demand], Allowances | None] = lambda demand: None,
        gang_of: Callable[[Pod], PodGang | None] = lambda pod: None,
    ) -> None:
        """It hands out the devices of the drivers that `only()` gives; with None, of all."""
        self._only = only
        self._gang_of = gang_of
        # What the pod's quota leaves it, as things stand.
        self.allowances = allowances
        self._inventory = inventory
        self._solver_cache = SolverCache(spread)
        self._shortfalls = ShortfallCache()
        self._policies: dict[str, DevicePolicy] = {}
        for policy in policies:
            name = type(policy).__name__
            if not (policy.driver and isinstance(policy.driver, str)):
                raise InputError(f"The policy {name} names no driver. Set its `driver`.")
            if other := self._policies.get(policy.driver):
                raise InputError(
                    f"The policies {type(other).__name__} and {name} are both for the driver "
                    f"{policy.driver}. Keep one."
                )
            self._policies[policy.driver] = policy
        self._choosing = {driver for driver, policy in self._policies.items() if chooses(policy)}
        self._ranking = self._choosing | {p.driver for p in policies if defines(p, "score")}
        # A policy that only configures is called on the chosen node alone, until it fails there.
        # For such claims it is then called on every node, so that the next attempt takes another.
        self._configure_failed: WeakSet[DeviceMatcher] = WeakSet()
        self._policy_cache = PolicyCache() if all(map(reads_only_devices, policies)) else None

    @property
    def consults(self) -> bool:
        """Whether a policy has a say, which may depend on the pod."""
        return bool(self._ranking or self._configure_failed)

    def situation(self, node: str) -> object:
        """All that `allocate` depends on but the holdings of its pools. None with a policy."""
        inventory = self._inventory
        bit = inventory.nodes.bit(node)
        declares = bit & inventory.nodes.declaring(OPTIONAL_NODE_OPERATIONS)
        where = bit, declares, inventory.node_devices(node)
        return None if self._policies else (self, inventory.scarcity(), where)

    def demand(self, claims: Claims, pod: Pod | None) -> Demand:
        """For all the unallocated, published claims of one pod, each with its classes by name."""
        demand = Demand(self._inventory, claims, pod, self._only())
        if pod and self._policies:
            demand.gang = self._gang_of(pod)
        return demand

    def survey(
        self, demand: Demand, nodes: int, effort: int = 0, *, coarse: bool = False
    ) -> DeviceSurvey:
        """`coarse` saves work on shared devices, and changes nothing but `scores`."""
        search_budget = SearchBudget(effort)
        grades: dict[Grade, int] = {}
        refusals: dict[tuple[Reason, int | None], int] = {}
        node_uses: dict[NodeUses, int] = {}
        undecided = 0
        allowances, requirements = self.allowances(demand), demand.matcher.requirements
        coarse = coarse and not (self._policies or allowances)
        groups = self._groups_within(demand.matcher, nodes, allowances, coarse)
        matches = {part.match for parts, _ in groups for part in parts} if coarse else ()
        failed = self._failed_selectors(demand, groups)
        warnings = {"SelectorFailed": failed[0].message} if failed else {}
        for mask, outcome in self._outcomes(demand, groups, search_budget):
            if isinstance(outcome, NodeFit):
                grades[outcome.grade] = grades.get(outcome.grade, 0) | mask
                if uses := outcome.node_uses:
                    node_uses[uses] = node_uses.get(uses, 0) | mask
            elif isinstance(outcome, NodeMiss):
                key = outcome.reason, outcome.claim
                if outcome.reason.error:
                    warnings.setdefault("PolicyFailed", outcome.reason.error)
                    key = replace(outcome.reason, error=""), outcome.claim
                refusals[key] = refusals.get(key, 0) | mask
            else:
                undecided |= mask
        return DeviceSurvey(
            union(grades.values()),
            scores(grades),
            [(mask, _named(demand, *key)) for key, mask in refusals.items()],
            undecided,
            search_budget.spent,
            warnings,
            list(node_uses.items()),
            preference_scores(grades),
            any(coarse_states.applies_to(requirements, match) for match in matches),
        )

    def ruled_out(self, demand: Demand, nodes: int) -> int:
        """Those of `nodes` on which it is certain not to fit, whatever a policy would say."""
        search_budget, requirements = SearchBudget(0), demand.matcher.requirements
        return union(
            mask
            for parts, mask in self._groups(demand, nodes)
            if isinstance(self._solver_cache.of(requirements, parts, search_budget), NodeMiss)
        )

    def fits_if_empty(self, demand: Demand, nodes: int, allowances: Allowances | None) -> int:
        """Those of `nodes` on which it might fit within these allowances, were nothing held."""
        requirements, search_budget, fits = demand.matcher.requirements, SearchBudget(0), 0
        for parts, mask in self._groups_within(demand.matcher, nodes, allowances) if nodes else ():
            idle = tuple([part._replace(state=idle_state(part.match.structure)) for part in parts])
            if not isinstance(self._solver_cache.of(requirements, idle, search_budget), NodeMiss):
                fits |= mask
        return fits

    def shortfalls(self, demand: Demand, nodes: int) -> list[tuple[int, Sequence[Shortfall]]]:
        """The sets of alike nodes on which counting shows that devices are lacking."""
        requirements, groups = demand.matcher.requirements, self._groups(demand, nodes)
        return [
            (mask, own)
            for parts, mask in groups
            if (own := self._shortfalls.of(requirements, parts))
        ]

    def devices(self, demand: Demand, node: str) -> list[PublishedDevice]:
        """As the node's shortfalls number them."""
        return [
            device
            for device_set in self._device_sets(demand.matcher, node)
            for device in device_set.devices
        ]

    def allocate(
        self, demand: Demand, node: str, now: float, effort: int = 0, losses: DeviceLosses = ()
    ) -> list[AllocationResult] | Reason:
        """One allocation for each claim, in order. Holds nothing.

        `losses` steer the choice, unless a policy or the node's own resources had a say in it.
        """
        bit = self._inventory.nodes.bit(node)
        if not bit:
            return Reason(Check.NO_NODE)
        [(parts, _)] = groups = self._groups(demand, bit)
        failed = self._failed_selectors(demand, groups)
        if self._inventory.takes_node_resources or _involves(parts, self._policies):
            losses = ()
        solve = partial(self._solver_cache.of, demand.matcher.requirements, parts)
        outcome: _Outcome | ChosenDevices = solve(SearchBudget(effort), losses)
        if losses and not isinstance(outcome, NodeFit):  # The budget may do in the usual order.
            outcome = solve(SearchBudget(effort))
        if isinstance(outcome, NodeFit) and not _involves(parts, self._policies):
            device_sets = self._device_sets(demand.matcher, node)
            outcome = ChosenDevices(
                outcome.solution, [RequestPick.at(device_sets, *own) for own in outcome.refs]
            )
        elif isinstance(outcome, NodeFit):
            problem = NodeProblem(demand.matcher.requirements, parts, self._solver_cache.strategy)
            outcome = self._place(demand, problem, node, outcome, SearchBudget(effort))
        if isinstance(outcome, ChosenDevices):
            return allocations(demand, outcome.picks, node, now)
        return self._reason(demand, outcome, node, failed)

    def explain(self, demand: Demand, nodes: int) -> Reason:
        """The nearest miss among these nodes."""
        if not (self._policies or self.allowances(demand)):
            nodes = maybe_nearest(self._inventory, demand.matcher, nodes)
        groups = self._groups(demand, nodes)
        failed = self._failed_selectors(demand, groups)
        misses = [
            (_nearness(outcome), next(self._inventory.nodes.names(mask)), outcome)
            for mask, outcome in self._outcomes(demand, groups, SearchBudget(0))
            if not isinstance(outcome, NodeFit)
        ]
        if not misses:
            return Reason(Check.NO_NODE)
        _, node, outcome = min(misses, key=lambda miss: miss[:2])
        return self._reason(demand, outcome, node, failed)

    def _outcomes(
        self, demand: Demand, groups: Sequence[tuple[Parts, int]], search_budget: SearchBudget
    ) -> Iterator[tuple[int, _Outcome]]:
        asked = self._policies if demand.matcher in self._configure_failed else self._ranking
        for parts, mask in groups:
            outcome = self._solver_cache.of(demand.matcher.requirements, parts, search_budget)
            if isinstance(outcome, NodeFit) and _involves(parts, asked):
                yield from self._with_policies(demand, parts, mask, outcome, search_budget)
            else:
                yield mask, outcome

    def _with_policies(
        self, demand: Demand, parts: Parts, nodes: int, fit: NodeFit, search_budget: SearchBudget
    ) -> Iterator[tuple[int, _Outcome]]:
        """Node by node. `fit` is the outcome on all of them without policies."""
        requirements, index = demand.matcher.requirements, self._inventory.nodes
        driver_indexes = self._inventory.driver_indexes()
        problem: NodeProblem | None = None

        def ask(node: str) -> _Outcome:
            nonlocal problem
            problem = problem or NodeProblem(requirements, parts, self._solver_cache.strategy)
            placed = self._place(demand, problem, node, fit, search_budget)
            if not isinstance(placed, ChosenDevices):
                return placed
            own = fit if placed.solution == fit.solution else NodeFit.of(problem, placed.solution)
            return own.scored(sum(pick.score for pick in placed.picks))

        for node in index.names(nodes):
            if self._policy_cache is None:
                yield index.bit(node), ask(node)
            else:
                device_sets = [driver_index.on_node(node) for driver_index in driver_indexes]
                question = requirements, parts, node, search_budget.effort
                yield index.bit(node), self._policy_cache.answer(question, fit, device_sets, ask)

    def _groups(self, demand: Demand, nodes: int) -> list[tuple[Parts, int]]:
        return self._groups_within(demand.matcher, nodes, self.allowances(demand))

    def _groups_within(
        self,
        matcher: DeviceMatcher,
        nodes: int,
        allowances: Allowances | None,
        coarse: bool = False,
    ) -> list[tuple[Parts, int]]:
        self._solver_cache.follow(self._inventory.scarcity())
        return alike_nodes(self._inventory, matcher, nodes, allowances, coarse)

    def _device_sets(self, matcher: DeviceMatcher, node: str) -> list[NodeDevices]:
        """One for each of the node's parts."""
        bit = self._inventory.nodes.bit(node)
        return [
            device_set
            for driver_index in self._inventory.driver_indexes()
            if (device_set := driver_index.on_node(node))
            and any(map(matcher.match, driver_index.groups(matcher.projection, bit)))
        ]

    def _failed_selectors(
        self, demand: Demand, groups: Sequence[tuple[Parts, int]]
    ) -> list[FailedSelector]:
        def device_at(nodes: int, part: int, position: int) -> PublishedDevice:
            node = next(self._inventory.nodes.names(nodes))
            return self._device_sets(demand.matcher, node)[part].devices[position]

        return failed_selectors(demand, groups, device_at)

    def _place(
        self,
        demand: Demand,
        problem: NodeProblem,
        node: str,
        fit: NodeFit,
        search_budget: SearchBudget,
    ) -> ChosenDevices | NodeMiss | Undecided:
        device_sets = self._device_sets(demand.matcher, node)
        search = PolicySearch(self._inventory, self._policies, demand, problem, node, device_sets)
        budget = search_budget.budget()
        try:
            if _involves(problem.parts, self._choosing):
                return search.chosen(fit.solution, budget)
            return search.configured(fit.solution)
        except PolicyError as error:
            if not _involves(problem.parts, self._ranking):
                self._configure_failed.add(demand.matcher)
            return error.miss
        except OutOfBudgetError:
            return Undecided(budget.steps)
        finally:
            search_budget.settle(budget)

    def _reason(
        self,
        demand: Demand,
        outcome: NodeMiss | Undecided,
        node: str,
        failed: Sequence[FailedSelector],
    ) -> Reason:
        if isinstance(outcome, Undecided):
            return Reason(Check.UNDECIDED, resolvable=True, node=node)
        [(parts, _)] = self._groups(demand, self._inventory.nodes.bit(node))
        problem = NodeProblem(demand.matcher.requirements, parts, self._solver_cache.strategy)
        error = next((own.message for own in failed if own.bears_on(outcome)), outcome.reason.error)
        reason = replace(_named(demand, outcome.reason, outcome.claim), node=node, error=error)
        device_sets = self._device_sets(demand.matcher, node)
        return locate(reason, outcome.blocked, demand, problem, device_sets, self._inventory.ledger)


def _involves(parts: Sequence[MatchedDevices], drivers: Collection[str]) -> bool:
    return bool(drivers) and any(part.match.structure.driver in drivers for part in parts)


def _named(demand: Demand, reason: Reason, claim: int | None) -> Reason:
    return reason if claim is None else replace(reason, claim=demand.claims[claim].name)


def _nearness(outcome: NodeMiss | Undecided) -> tuple[float, ...]:
    """Lower is nearer: where only a policy fails or objects, then where the pod may yet fit."""
    if isinstance(outcome, Undecided):
        return (1,)
    reason = outcome.reason
    if reason.test in (Check.POLICY_ERROR, Check.POLICY):
        return 0, reason.test is Check.POLICY
    return 2, not reason.resolvable, reason.test is Check.SELECTORS, outcome.distance
