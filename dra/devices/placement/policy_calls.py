"""Calls the policies' hooks to choose and configure devices on one real node.

A policy only ever narrows a request's candidates. The solver then solves the whole pod again, so
nothing that a policy yields can make an allocation invalid.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from numbers import Real
from typing import NamedTuple

from pydantic import BaseModel

from dra.api.claims import Opaque
from dra.api.errors import exception_text
from dra.api.extension import HookTimeout, Unsuitable
from dra.api.extension_views import Node
from dra.api.redaction import OthersParameters, redacted
from dra.devices.explain.diagnosis import NodeMiss, blocked_devices
from dra.devices.explain.reasons import Check, Reason
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_devices import NodeDevices
from dra.devices.inventory.node_index import positions
from dra.devices.placement import policy_input
from dra.devices.placement.allocations import RequestPick
from dra.devices.policy import Device, DevicePolicy, PolicyRequest
from dra.devices.solver.demand import MOST_CONFIGS, Demand, DemandError, RequestOption
from dra.devices.solver.node_problem import NodeProblem, Solution
from dra.devices.solver.problem import Need, StepBudget, union
from dra.devices.solver.quality import align
from dra.devices.solver.solve import solve

MOST_YIELDS = 1_000
_LONGEST_PARAMETERS = 10 * 1024
_STEPS_PER_CALL = 10
# Enough that a node on which a policy yields without end counts as a hard one.
_STEPS_PER_YIELD = 2
_END = object()


class PolicyTimeout(DemandError):
    """Unlike a policy's other faults, it may not happen again."""


class ChosenDevices(NamedTuple):
    """A solution on one real node, with the devices and config of each request."""

    solution: Solution
    picks: Sequence[RequestPick]


class _PolicyOffer(NamedTuple):
    """Devices to try for one request."""

    devices: int
    # The policy that made it, what it was asked, and the devices as it saw them.
    author: tuple[DevicePolicy, PolicyRequest, Sequence[Device]] | None = None


class PolicyError(Exception):
    """A hook failed on one node, which is therefore refused."""

    def __init__(self, policy: DevicePolicy, hook: str, node: str, error: str) -> None:
        name = type(policy).__name__
        super().__init__(f"policy {name} failed in {hook} on node {node}: {error}")
        self.miss = NodeMiss(Reason(Check.POLICY_ERROR, detail=name, error=str(self)), None, 0)


def defines(policy: DevicePolicy, hook: str) -> bool:
    return getattr(getattr(policy, hook), "__func__", None) is not getattr(DevicePolicy, hook)


def chooses(policy: DevicePolicy) -> bool:
    return defines(policy, "choose")


class PolicySearch:
    """Looks for a solution that the policies accept. `device_sets` has one for each part."""

    def __init__(
        self,
        inventory: Inventory,
        policies: Mapping[str, DevicePolicy],
        demand: Demand,
        problem: NodeProblem,
        node: str,
        device_sets: Sequence[NodeDevices],
    ) -> None:
        self._devices = [
            device_sets[ranked.part].devices[ranked.position] for ranked in problem.ranking
        ]
        self._inventory = inventory
        self._policies = policies
        self._demand = demand
        self._problem = problem
        self._node = node
        self._device_sets = device_sets
        self._refusal: NodeMiss | None = None
        self._refused_by_choice = False

    def configured(self, solution: Solution) -> ChosenDevices:
        """The solution as it is, with the config and scores of policies that do not choose."""
        picks: list[RequestPick] = []
        for option, devices in zip(self._problem.options(solution), solution.picks, strict=True):
            pick = self._pick(option, devices)
            for policy, own in self._askable(option, devices):
                request, shown = self._request(policy, solution, picks, own)
                pick = self._completed(pick, policy, request, list(shown))
            picks.append(pick)
        return self._checked(ChosenDevices(solution, picks))

    def chosen(self, first: Solution, budget: StepBudget) -> ChosenDevices | NodeMiss:
        """`first` is the solution without policies."""
        if found := self._extend(first, self._needs(first), [], budget):
            return self._checked(found)
        if any(len(request) > 1 for request in self._problem.requirements.requests):
            for solution in islice(self._problem.solutions(budget), 1, None):
                if found := self._extend(
                    align(self._problem, solution), self._needs(solution), [], budget
                ):
                    return self._checked(found)
        assert self._refusal is not None  # Only a policy can turn down a solution that fits.
        return self._refusal

    def _needs(self, solution: Solution) -> list[Need]:
        return [self._problem.needs[option.number] for option in self._problem.options(solution)]

    def _extend(
        self,
        solution: Solution,
        needs: Sequence[Need],
        picks: Sequence[RequestPick],
        budget: StepBudget,
    ) -> ChosenDevices | None:
        """Fix the next request's devices. `solution` meets `needs`, with earlier ones fixed."""
        number = len(picks)
        if number == len(needs):
            return ChosenDevices(solution, picks)
        option = self._problem.options(solution)[number]
        for devices, author in self._offers(solution, needs, picks, budget):
            fixed = [*needs[:number], needs[number].among(devices), *needs[number + 1 :]]
            solved: Sequence[int] | None = solution.picks
            if devices != solution.picks[number]:
                solved = solve(fixed, self._problem.supply, budget)
            if solved is not None:
                pick = self._pick(option, devices)
                pick = self._completed(pick, *author) if author else pick
                if found := self._extend(
                    Solution(solution.choices, solved), fixed, [*picks, pick], budget
                ):
                    return found
        return None

    def _offers(
        self,
        solution: Solution,
        needs: Sequence[Need],
        picks: Sequence[RequestPick],
        budget: StepBudget,
    ) -> Iterator[_PolicyOffer]:
        number = len(picks)
        option, need = self._problem.options(solution)[number], needs[number]
        unruled = need.candidates
        for policy, own in self._askable(option, need.candidates):
            unruled &= ~own
            budget.spend(_STEPS_PER_CALL)
            request, shown = self._request(policy, solution, picks, own)
            objection = ""
            if not chooses(policy):
                for devices in self._defaults(solution, needs, number, own, budget):
                    own_choice = [device for device, bit in shown.items() if bit & devices]
                    yield _PolicyOffer(devices, (policy, request, own_choice))
            elif len(shown) >= need.wanted:
                try:
                    yield from self._choices(policy, request, shown, budget)
                except Unsuitable as unsuitable:
                    objection = exception_text(unsuitable)
            self._note_refusal(policy, option, own, objection)
        yield from map(_PolicyOffer, self._defaults(solution, needs, number, unruled, budget))

    def _defaults(
        self,
        solution: Solution,
        needs: Sequence[Need],
        number: int,
        allowed: int,
        budget: StepBudget,
    ) -> Iterator[int]:
        """The solver's choice; then, for a later policy that turns it down, ones apart from it."""
        picks = None if solution.picks[number] & ~allowed else solution.picks
        while allowed:
            narrowed = [*needs[:number], needs[number].among(allowed), *needs[number + 1 :]]
            if (picks := picks or solve(narrowed, self._problem.supply, budget)) is None:
                return
            yield picks[number]
            allowed, picks = allowed & ~picks[number], None

    def _choices(
        self,
        policy: DevicePolicy,
        request: PolicyRequest,
        shown: Mapping[Device, int],
        budget: StepBudget,
    ) -> Iterator[_PolicyOffer]:
        with _blame(policy, "choose", request):
            answers = iter(policy._hook_timer.call("choose", policy.choose, request, list(shown)))
        seen = set()
        for _ in range(MOST_YIELDS):
            budget.spend(_STEPS_PER_YIELD)
            with _blame(policy, "choose", request):
                answer = policy._hook_timer.call("choose", next, answers, _END)
                if answer is _END:
                    return
                if not isinstance(answer, list | tuple | set | frozenset) or not all(
                    isinstance(device, Device) and device in shown for device in answer
                ):
                    raise ValueError("it must yield lists of the devices in `free`")
                chosen = list(answer)
                devices = union(shown[device] for device in chosen)
                if devices.bit_count() < len(chosen):
                    raise ValueError("it yielded a list that has one device twice")
            if len(chosen) == request.count and devices not in seen:
                seen.add(devices)
                yield _PolicyOffer(devices, (policy, request, chosen))

    def _askable(self, option: RequestOption, devices: int) -> Iterator[tuple[DevicePolicy, int]]:
        """Admin access takes nothing, so no policy is asked about it."""
        for driver, policy in () if option.admin else self._policies.items():
            own = union(
                1 << n for n in positions(devices) if self._devices[n].pool.driver == driver
            )
            if own:
                yield policy, own

    def _request(
        self, policy: DevicePolicy, solution: Solution, picks: Sequence[RequestPick], devices: int
    ) -> tuple[PolicyRequest, dict[Device, int]]:
        """With the devices that earlier requests have left, each with its bit."""
        options, problem = self._problem.options(solution), self._problem
        option = options[len(picks)]
        for earlier, taken in zip(options[: len(picks)], solution.picks, strict=False):
            if not earlier.admin or earlier.claim == option.claim:
                devices &= ~taken | problem.supply.shared
        shown = {self._show(option, n): 1 << n for n in positions(devices)}
        pools = {self._devices[n].pool for n in positions(devices)}
        default = solution.picks[len(picks)]
        counts = {own: problem.needs[own.number].wanted for own in options}
        request = PolicyRequest(
            option.name,
            counts[option],
            policy_input.show_claim(self._demand, option, counts, policy),
            Node(self._node, dict(self._inventory.nodes.labels(self._node))),
            [device for device, bit in shown.items() if bit & default and not default & ~devices],
            [policy_input.show_pick(self._demand, pick, policy.driver) for pick in picks],
            [
                use
                for device_set in self._device_sets
                for pool in device_set.pools
                if pool.key in pools
                for use in policy_input.show_allocations(pool, self._inventory.ledger)
            ],
        )
        return request, shown

    def _show(self, option: RequestOption, device: int) -> Device:
        return policy_input.show_device(
            self._devices[device], self._problem.ref(option, device).share
        )

    def _pick(self, option: RequestOption, devices: int) -> RequestPick:
        return RequestPick.at(self._device_sets, option, self._problem.refs(option, devices))

    def _completed(
        self,
        pick: RequestPick,
        policy: DevicePolicy,
        request: PolicyRequest,
        chosen: Sequence[Device],
    ) -> RequestPick:
        with _blame(policy, "score", request):
            score = policy._hook_timer.call("score", policy.score, request, list(chosen))
            if not (isinstance(score, Real) and 0 <= float(score) <= 100):
                raise ValueError("it must return a number from 0 to 100")
        configs = pick.configs + self._configure(policy, request, chosen)
        return pick._replace(configs=configs, score=pick.score + float(score))

    def _configure(
        self, policy: DevicePolicy, request: PolicyRequest, chosen: Sequence[Device]
    ) -> tuple[Opaque, ...]:
        with _blame(policy, "configure", request):
            parameters = policy._hook_timer.call("configure", policy.configure, request, chosen)
            if parameters is None:
                return ()
            if isinstance(parameters, BaseModel):
                parameters = parameters.model_dump(mode="json", by_alias=True)
            if not isinstance(parameters, Mapping):
                raise ValueError("it must return a mapping, a pydantic model or None")
            text = json.dumps(dict(parameters), allow_nan=False)
            if len(text) > _LONGEST_PARAMETERS:
                raise ValueError(f"its parameters are longer than {_LONGEST_PARAMETERS} bytes")
            return (Opaque(driver=policy.driver, parameters=json.loads(text)),)

    def _note_refusal(
        self, policy: DevicePolicy, option: RequestOption, free: int, objection: str
    ) -> None:
        """The first to be noted is the deepest, which an earlier request's choice cannot mend."""
        if self._refusal is None or (chooses(policy) and not self._refused_by_choice):
            self._refused_by_choice = chooses(policy)
            reason = Reason(
                Check.POLICY,
                requests=(option.name,),
                needed=self._problem.needs[option.number].wanted,
                free=free.bit_count(),
                detail=type(policy).__name__,
                objection=objection,
                # A policy sees all the holds of a pool, also those on other nodes.
                resolvable=any(
                    self._inventory.ledger.holdings(p.key)
                    for s in self._device_sets
                    for p in s.pools
                ),
            )
            self._refusal = NodeMiss(
                reason, option.claim, 0, blocked_devices(self._problem, [option])
            )

    def _checked(self, chosen: ChosenDevices) -> ChosenDevices:
        for number, claim in enumerate(self._demand.claims):
            own = [pick for pick in chosen.picks if pick.option.claim == number]
            if added := [config for pick in own for config in pick.configs]:
                copied = {config for pick in own for config in pick.option.configs}
                if len(copied) + len(added) > MOST_CONFIGS:
                    raise DemandError(
                        f"claim {claim.name}: with those of policy "
                        f"{type(self._policies[added[0].driver]).__name__}, its allocation would "
                        f"have more than {MOST_CONFIGS} config entries; split the claim",
                        "Split the claim into several.",
                    )
        return chosen


@contextmanager
def _blame(policy: DevicePolicy, hook: str, request: PolicyRequest) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise
    except HookTimeout as error:
        raise PolicyTimeout(f"policy {type(policy).__name__} failed in {hook}: {error}") from error
    except BaseException as error:  # No hook awaits, so even a cancellation is its own doing.
        if hook == "choose" and isinstance(error, Unsuitable):
            raise
        # The pod's owner reads this, and the policy has seen the config of other claims too.
        seen = [use.config for use in (*request.earlier, *request.allocations)]
        own = [request.claim.parameters, request.claim.class_parameters]
        text = redacted(exception_text(error), [own, OthersParameters(seen)])
        raise PolicyError(
            policy, hook, request.node.name, f"{type(error).__name__}: {text}"
        ) from error
