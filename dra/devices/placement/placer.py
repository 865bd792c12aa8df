"""Where a pod's published claims fit, which devices they get, and why not."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from dra.api.claims import AllocationResult, ResourceClaim
from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.devices.explain.diagnosis import Miss
from dra.devices.explain.holders import locate
from dra.devices.explain.reasons import Check, Reason
from dra.devices.explain.shortfalls import Gap, Gaps
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_devices import Lens, Site
from dra.devices.inventory.slices import PublishedDevice
from dra.devices.placement.allocations import Pick, allocations
from dra.devices.placement.policy_cache import Recall, reads_only_devices
from dra.devices.placement.policy_calls import Consultation, Placement, chooses
from dra.devices.placement.solver_cache import (
    MOST_EFFORT,
    Faulted,
    Fit,
    Parts,
    Purse,
    Undecided,
    Verdicts,
)
from dra.devices.policy import DevicePolicy
from dra.devices.solver.demand import Claims, Demand, DemandError, Shape
from dra.devices.solver.node_problem import Scene
from dra.devices.solver.packing import Part
from dra.devices.solver.problem import OutOfBudgetError, union
from dra.devices.solver.quality import Grade, scores

__all__ = ["MOST_EFFORT", "Demand", "DemandError", "Placer", "Survey"]

_Outcome = Fit | Miss | Undecided


@dataclass(frozen=True)
class Survey:
    """`fits`, `undecided` and the masks of `refusals` divide the surveyed nodes between them."""

    fits: int
    # Best first.
    scores: list[tuple[int, int]]
    refusals: list[tuple[int, Reason]]
    undecided: int
    # The solver's work, which is none for what it had solved before.
    steps: int


class Placer:
    def __init__(
        self,
        inventory: Inventory,
        policies: Sequence[DevicePolicy] = (),
        spread: bool = False,
        only: frozenset[str] = frozenset(),
    ) -> None:
        """Given `only`, it hands out no other driver's devices."""
        self._only = only
        self._inventory = inventory
        self._verdicts = Verdicts(spread)
        self._gaps = Gaps()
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
        self._recall = Recall() if all(map(reads_only_devices, policies)) else None

    @property
    def consults(self) -> bool:
        """Whether a policy has a say, which may depend on the pod."""
        return bool(self._choosing)

    def what_if(
        self, without: Collection[str], plus: Sequence[ResourceClaim], nodes: int
    ) -> AbstractContextManager[None]:
        """The inventory's, for a question about these nodes. One node sees few of the changes."""
        inventory = self._inventory
        if (without or plus) and nodes.bit_count() == 1 and not self._policies:
            sites = inventory.sites(next(inventory.nodes.names(nodes), ""))
            pools = {pool.key.name for site in sites for pool in site.pools}
            held = inventory.ledger.claims
            without = [uid for uid in without if uid in held and _draws_on(held[uid], pools)]
            plus = [claim for claim in plus if claim.uid in held or _draws_on(claim, pools)]
        return inventory.what_if(without, plus)

    def situation(
        self, node: str, without: Collection[str], plus: Mapping[str, Sequence[ResourceClaim]]
    ) -> object:
        """Equal for as long as `allocate` would choose alike there, after such a `what_if`.

        `plus` is by the names of the pools that the claims draw on.
        """
        if self._policies:
            return object()
        inventory = self._inventory
        sites = inventory.sites(node)
        pools = [pool.key for site in sites for pool in site.pools]
        holdings = (own for key in pools for own in inventory.ledger.holdings(key).values())
        staying = [holding for own in holdings for holding in own if holding.uid not in without]
        added = [claim for key in pools for claim in plus.get(key.name, ())]
        return self, inventory.scarcity(), inventory.nodes.bit(node), sites, staying, added

    def demand(self, claims: Claims, pod: Pod | None) -> Demand:
        """For all the unallocated, published claims of one pod, each with its classes by name."""
        return Demand(self._inventory, claims, pod, self._only)

    def survey(self, demand: Demand, nodes: int, effort: int = 0) -> Survey:
        purse = Purse(effort)
        grades: dict[Grade, int] = {}
        refusals: dict[tuple[Reason, int | None], int] = {}
        undecided = 0
        for mask, outcome in self._outcomes(demand, nodes, purse):
            if isinstance(outcome, Fit):
                grades[outcome.grade] = grades.get(outcome.grade, 0) | mask
            elif isinstance(outcome, Miss):
                key = outcome.reason, outcome.claim
                refusals[key] = refusals.get(key, 0) | mask
            else:
                undecided |= mask
        return Survey(
            union(grades.values()),
            scores(grades),
            [(mask, _named(demand, *key)) for key, mask in refusals.items()],
            undecided,
            purse.spent,
        )

    def rules_out(self, demand: Demand) -> bool:
        """Whether it is certain to fit on no node, whatever a policy would say."""
        self._verdicts.trim()
        purse = Purse(0)
        return all(
            isinstance(self._verdicts.of(demand.shape.form, parts, purse), Miss)
            for parts, _ in self._groups(demand.shape, self._inventory.nodes.all)
        )

    def gaps(self, demand: Demand, nodes: int) -> list[tuple[int, Sequence[Gap]]]:
        """The sets of alike nodes on which counting shows that devices are lacking."""
        form, groups = demand.shape.form, self._groups(demand.shape, nodes)
        return [(mask, own) for parts, mask in groups if (own := self._gaps.of(form, parts))]

    def devices(self, demand: Demand, node: str) -> list[PublishedDevice]:
        """As the node's gaps number them."""
        return [device for site in self._sites(demand.shape, node) for device in site.devices]

    def allocate(
        self, demand: Demand, node: str, now: float, effort: int = 0
    ) -> list[AllocationResult] | Reason:
        """One allocation for each claim, in order. Holds nothing."""
        bit = self._inventory.nodes.bit(node)
        if not bit:
            return Reason(Check.NO_NODE)
        [(parts, _)] = self._groups(demand.shape, bit)
        outcome: _Outcome | Placement = self._solve(demand, parts, bit, Purse(effort))
        if isinstance(outcome, Fit) and not _involves(parts, self._policies):
            sites = self._sites(demand.shape, node)
            outcome = Placement(outcome.plan, [Pick.at(sites, *own) for own in outcome.spots])
        elif isinstance(outcome, Fit):
            scene = Scene(demand.shape.form, parts, self._verdicts.taste)
            outcome = self._place(demand, scene, node, outcome, Purse(effort))
        if isinstance(outcome, Placement):
            return allocations(demand, outcome.picks, node, now)
        return self._reason(demand, outcome, node)

    def explain(self, demand: Demand, nodes: int) -> Reason:
        """The nearest miss among these nodes."""
        misses = [
            (_nearness(outcome), next(self._inventory.nodes.names(mask)), outcome)
            for mask, outcome in self._outcomes(demand, nodes, Purse(0))
            if not isinstance(outcome, Fit)
        ]
        if not misses:
            return Reason(Check.NO_NODE)
        _, node, outcome = min(misses, key=lambda miss: miss[:2])
        return self._reason(demand, outcome, node)

    def _outcomes(self, demand: Demand, nodes: int, purse: Purse) -> Iterator[tuple[int, _Outcome]]:
        self._verdicts.trim()
        for parts, mask in self._groups(demand.shape, nodes):
            outcome = self._solve(demand, parts, mask, purse)
            if isinstance(outcome, Fit) and _involves(parts, self._choosing):
                yield from self._consulted(demand, parts, mask, outcome, purse)
            else:
                yield mask, outcome

    def _consulted(
        self, demand: Demand, parts: Parts, nodes: int, fit: Fit, purse: Purse
    ) -> Iterator[tuple[int, _Outcome]]:
        """Node by node. `fit` is the outcome on all of them without policies."""
        form, index, channels = demand.shape.form, self._inventory.nodes, self._inventory.channels()
        scene: Scene | None = None

        def ask(node: str) -> _Outcome:
            nonlocal scene
            scene = scene or Scene(form, parts, self._verdicts.taste)
            placed = self._place(demand, scene, node, fit, purse)
            if not isinstance(placed, Placement):
                return placed
            return fit if placed.plan == fit.plan else Fit.of(scene, placed.plan)

        for node in index.names(nodes):
            if self._recall is None:
                yield index.bit(node), ask(node)
            else:
                sites = [channel.site(node) for channel in channels]
                question = form, parts, node, purse.effort
                yield index.bit(node), self._recall.answer(question, fit, sites, ask)

    def _groups(self, shape: Shape, nodes: int) -> list[tuple[Parts, int]]:
        """The nodes, divided by all that matters about their devices."""
        nodes &= self._inventory.nodes.all
        self._verdicts.follow(self._inventory.scarcity())
        groups: list[tuple[Parts, int]] = []
        covered = several = 0
        for found in self._parts(shape, shape.lens, nodes):
            reached = union(mask for _, mask in found)
            several |= covered & reached
            covered |= reached
            groups += [((part,), mask) for part, mask in found]
        if several:
            # Values are compared between sites there, so their numbering within each will not do.
            product: list[tuple[Parts, int]] = [((), several)]
            for found in self._parts(shape, shape.lens._replace(literal=True), several):
                product = _refine(product, found)
            groups = [(parts, mask & ~several) for parts, mask in groups] + product
        return [(parts, mask) for parts, mask in [*groups, ((), nodes & ~covered)] if mask]

    def _parts(self, shape: Shape, lens: Lens, nodes: int) -> Iterator[list[tuple[Part, int]]]:
        """For each channel."""
        only = None
        if nodes and not nodes & nodes - 1:
            only = next(self._inventory.nodes.names(nodes))
        for channel in self._inventory.channels():
            yield [
                (Part(match, state), among)
                for layout, states in channel.groups(lens, only).items()
                if union(states.values()) & nodes and (match := shape.match(layout))
                for state, mask in states.items()
                if (among := mask & nodes)
            ]

    def _sites(self, shape: Shape, node: str) -> list[Site]:
        """One for each of the node's parts."""
        return [
            site
            for channel in self._inventory.channels()
            if (site := channel.site(node))
            and any(map(shape.match, channel.groups(shape.lens, node)))
        ]

    def _solve(self, demand: Demand, parts: Parts, nodes: int, purse: Purse) -> _Outcome:
        verdict = self._verdicts.of(demand.shape.form, parts, purse)
        if isinstance(verdict, Faulted):
            site = self._sites(demand.shape, next(self._inventory.nodes.names(nodes)))[verdict.part]
            raise demand.selector_error(verdict.fault, str(site.devices[verdict.fault.device]))
        return verdict

    def _place(
        self, demand: Demand, scene: Scene, node: str, fit: Fit, purse: Purse
    ) -> Placement | Miss | Undecided:
        sites = self._sites(demand.shape, node)
        consultation = Consultation(self._inventory, self._policies, demand, scene, node, sites)
        if not _involves(scene.parts, self._choosing):
            return consultation.configured(fit.plan)
        budget = purse.budget()
        try:
            return consultation.chosen(fit.plan, budget)
        except OutOfBudgetError:
            return Undecided(budget.steps)
        finally:
            purse.settle(budget)

    def _reason(self, demand: Demand, outcome: Miss | Undecided, node: str) -> Reason:
        if isinstance(outcome, Undecided):
            return Reason(Check.UNDECIDED, resolvable=True, node=node)
        [(parts, _)] = self._groups(demand.shape, self._inventory.nodes.bit(node))
        scene = Scene(demand.shape.form, parts, self._verdicts.taste)
        reason = replace(_named(demand, outcome.reason, outcome.claim), node=node)
        sites = self._sites(demand.shape, node)
        return locate(reason, outcome.blocked, scene, sites, self._inventory.ledger)


def _draws_on(claim: ResourceClaim, pools: Collection[str]) -> bool:
    allocation = claim.status.allocation
    return bool(allocation and [r for r in allocation.devices.results if r.pool in pools])


def _involves(parts: Sequence[Part], drivers: Collection[str]) -> bool:
    return bool(drivers) and any(part.match.structure.driver in drivers for part in parts)


def _refine(
    groups: Sequence[tuple[Parts, int]], found: Sequence[tuple[Part, int]]
) -> list[tuple[Parts, int]]:
    refined = []
    for parts, rest in groups:
        for part, mask in found:
            if common := rest & mask:
                refined.append(((*parts, part), common))
                rest ^= common
                if not rest:
                    break
        if rest:
            refined.append((parts, rest))
    return refined


def _named(demand: Demand, reason: Reason, claim: int | None) -> Reason:
    return reason if claim is None else replace(reason, claim=demand.claims[claim].name)


def _nearness(outcome: Miss | Undecided) -> tuple[int, ...]:
    """Lower is nearer: where only a policy objects, then where the pod may yet fit, and so on."""
    if isinstance(outcome, Undecided):
        return (1,)
    reason = outcome.reason
    if reason.test is Check.POLICY:
        return (0,)
    return 2, not reason.resolvable, reason.test is Check.SELECTORS, outcome.distance
