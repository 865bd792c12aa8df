"""Placing on one real node, with the policies' say.

A policy only ever narrows a request's candidates. The solver then solves the whole pod again, so
nothing that a policy yields can make an allocation invalid.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from dra.api.claims import Opaque
from dra.api.errors import describe_invalid
from dra.api.extension_views import Node
from dra.api.redaction import redacted
from dra.devices.explain.diagnosis import Miss, blocked_devices
from dra.devices.explain.reasons import Check, Reason
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_devices import Site
from dra.devices.inventory.node_index import positions
from dra.devices.placement import policy_input
from dra.devices.placement.allocations import Pick
from dra.devices.policy import Device, DevicePolicy, PolicyRequest
from dra.devices.solver.demand import MOST_CONFIGS, Demand, DemandError, Option
from dra.devices.solver.node_problem import Plan, Scene
from dra.devices.solver.problem import Budget, Need, union
from dra.devices.solver.quality import align
from dra.devices.solver.solve import solve

MOST_YIELDS = 1_000
_LONGEST_PARAMETERS = 10 * 1024
_STEPS_PER_CALL = 10
# Enough that a node on which a policy yields without end counts as a hard one.
_STEPS_PER_YIELD = 2
_END = object()


class Placement(NamedTuple):
    plan: Plan
    picks: Sequence[Pick]


class _Offer(NamedTuple):
    devices: int
    # The policy that made it, what it was asked, and the devices as it saw them.
    author: tuple[DevicePolicy, PolicyRequest, Sequence[Device]] | None = None


def chooses(policy: DevicePolicy) -> bool:
    return getattr(policy.choose, "__func__", None) is not DevicePolicy.choose


class Consultation:
    """`sites` are the node's own, one for each part of the scene."""

    def __init__(
        self,
        inventory: Inventory,
        policies: Mapping[str, DevicePolicy],
        demand: Demand,
        scene: Scene,
        node: str,
        sites: Sequence[Site],
    ) -> None:
        self._devices = [sites[slot.part].devices[slot.position] for slot in scene.slots]
        self._inventory = inventory
        self._policies = policies
        self._demand = demand
        self._scene = scene
        self._node = node
        self._sites = sites
        self._refusal: Miss | None = None
        self._refused_by_choice = False

    def configured(self, plan: Plan) -> Placement:
        """The plan as it is, with the config of the policies, none of which chooses."""
        picks: list[Pick] = []
        for option, devices in zip(self._scene.options(plan), plan.picks, strict=True):
            pick = self._pick(option, devices)
            for policy, own in self._askable(option, devices):
                request, shown = self._request(policy, plan, picks, own)
                pick = pick._replace(
                    configs=pick.configs + self._configure(policy, request, list(shown))
                )
            picks.append(pick)
        return self._checked(Placement(plan, picks))

    def chosen(self, first: Plan, budget: Budget) -> Placement | Miss:
        """`first` is the plan without policies."""
        if found := self._extend(first, self._needs(first), [], budget):
            return self._checked(found)
        if any(len(request) > 1 for request in self._scene.form.requests):
            for plan in islice(self._scene.plans(budget), 1, None):
                if found := self._extend(align(self._scene, plan), self._needs(plan), [], budget):
                    return self._checked(found)
        assert self._refusal is not None  # Only a policy can turn down a plan that fits.
        return self._refusal

    def _needs(self, plan: Plan) -> list[Need]:
        return [self._scene.needs[option.number] for option in self._scene.options(plan)]

    def _extend(
        self, plan: Plan, needs: Sequence[Need], picks: Sequence[Pick], budget: Budget
    ) -> Placement | None:
        """Fix the next request's devices. `plan` meets `needs`, in which earlier ones are fixed."""
        number = len(picks)
        if number == len(needs):
            return Placement(plan, picks)
        option = self._scene.options(plan)[number]
        for devices, author in self._offers(plan, needs, picks, budget):
            fixed = [*needs[:number], needs[number].among(devices), *needs[number + 1 :]]
            solved: Sequence[int] | None = plan.picks
            if devices != plan.picks[number]:
                solved = solve(fixed, self._scene.stock, budget)
            if solved is not None:
                pick = self._pick(option, devices)
                pick = pick._replace(configs=self._configure(*author) if author else ())
                if found := self._extend(Plan(plan.choices, solved), fixed, [*picks, pick], budget):
                    return found
        return None

    def _offers(
        self, plan: Plan, needs: Sequence[Need], picks: Sequence[Pick], budget: Budget
    ) -> Iterator[_Offer]:
        number = len(picks)
        option, need = self._scene.options(plan)[number], needs[number]
        unruled = need.candidates
        for policy, own in self._askable(option, need.candidates):
            unruled &= ~own
            budget.spend(_STEPS_PER_CALL)
            request, shown = self._request(policy, plan, picks, own)
            if not chooses(policy):
                for devices in self._defaults(plan, needs, number, own, budget):
                    own_choice = [device for device, bit in shown.items() if bit & devices]
                    yield _Offer(devices, (policy, request, own_choice))
            elif len(shown) >= need.wanted:
                yield from self._choices(policy, request, shown, budget)
            self._note_refusal(policy, option, own)
        yield from map(_Offer, self._defaults(plan, needs, number, unruled, budget))

    def _defaults(
        self, plan: Plan, needs: Sequence[Need], number: int, allowed: int, budget: Budget
    ) -> Iterator[int]:
        """The solver's choice; then, for a later policy that turns it down, ones apart from it."""
        picks = None if plan.picks[number] & ~allowed else plan.picks
        while allowed:
            narrowed = [*needs[:number], needs[number].among(allowed), *needs[number + 1 :]]
            if (picks := picks or solve(narrowed, self._scene.stock, budget)) is None:
                return
            yield picks[number]
            allowed, picks = allowed & ~picks[number], None

    def _choices(
        self,
        policy: DevicePolicy,
        request: PolicyRequest,
        shown: Mapping[Device, int],
        budget: Budget,
    ) -> Iterator[_Offer]:
        with _blame(policy, "choose", request):
            answers = iter(policy.choose(request, list(shown)))
        seen = set()
        for _ in range(MOST_YIELDS):
            budget.spend(_STEPS_PER_YIELD)
            with _blame(policy, "choose", request):
                answer = next(answers, _END)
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
                yield _Offer(devices, (policy, request, chosen))

    def _askable(self, option: Option, devices: int) -> Iterator[tuple[DevicePolicy, int]]:
        """Admin access takes nothing, so no policy is asked about it."""
        for driver, policy in () if option.admin else self._policies.items():
            own = union(
                1 << n for n in positions(devices) if self._devices[n].pool.driver == driver
            )
            if own:
                yield policy, own

    def _request(
        self, policy: DevicePolicy, plan: Plan, picks: Sequence[Pick], devices: int
    ) -> tuple[PolicyRequest, dict[Device, int]]:
        """With the devices that earlier requests have left, each with its bit."""
        options, scene = self._scene.options(plan), self._scene
        option = options[len(picks)]
        for earlier, taken in zip(options[: len(picks)], plan.picks, strict=False):
            if not earlier.admin or earlier.claim == option.claim:
                devices &= ~taken | scene.stock.shared
        shown = {self._show(option, n): 1 << n for n in positions(devices)}
        pools = {self._devices[n].pool for n in positions(devices)}
        default = plan.picks[len(picks)]
        counts = {own: scene.needs[own.number].wanted for own in options}
        request = PolicyRequest(
            option.name,
            counts[option],
            policy_input.show_claim(self._demand, option, counts, policy),
            Node(self._node, dict(self._inventory.nodes.labels(self._node))),
            [device for device, bit in shown.items() if bit & default and not default & ~devices],
            [policy_input.show_pick(self._demand, pick, policy.driver) for pick in picks],
            [
                use
                for site in self._sites
                for pool in site.pools
                if pool.key in pools
                for use in policy_input.show_allocations(pool, self._inventory.ledger)
            ],
        )
        return request, shown

    def _show(self, option: Option, device: int) -> Device:
        return policy_input.show_device(
            self._devices[device], self._scene.spot(option, device).share
        )

    def _pick(self, option: Option, devices: int) -> Pick:
        return Pick.at(self._sites, option, self._scene.spots(option, devices))

    def _configure(
        self, policy: DevicePolicy, request: PolicyRequest, chosen: Sequence[Device]
    ) -> tuple[Opaque, ...]:
        with _blame(policy, "configure", request):
            parameters = policy.configure(request, chosen)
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

    def _note_refusal(self, policy: DevicePolicy, option: Option, free: int) -> None:
        """The first to be noted is the deepest, which an earlier request's choice cannot mend."""
        if self._refusal is None or (chooses(policy) and not self._refused_by_choice):
            self._refused_by_choice = chooses(policy)
            reason = Reason(
                Check.POLICY,
                requests=(option.name,),
                needed=self._scene.needs[option.number].wanted,
                free=free.bit_count(),
                detail=type(policy).__name__,
                # A policy sees all the holds of a pool, also those on other nodes.
                resolvable=any(
                    self._inventory.ledger.holdings(p.key) for s in self._sites for p in s.pools
                ),
            )
            self._refusal = Miss(reason, option.claim, 0, blocked_devices(self._scene, [option]))

    def _checked(self, placement: Placement) -> Placement:
        for number, claim in enumerate(self._demand.claims):
            own = [pick for pick in placement.picks if pick.option.claim == number]
            if added := [config for pick in own for config in pick.configs]:
                copied = {config for pick in own for config in pick.option.configs}
                if len(copied) + len(added) > MOST_CONFIGS:
                    raise DemandError(
                        f"claim {claim.name}: with those of policy "
                        f"{type(self._policies[added[0].driver]).__name__}, its allocation would "
                        f"have more than {MOST_CONFIGS} config entries; split the claim"
                    )
        return placement


@contextmanager
def _blame(policy: DevicePolicy, hook: str, request: PolicyRequest) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # No hook awaits, so even a cancellation is its own doing.
        # The pod's owner reads this, and the policy has seen the config of other claims too.
        seen = [use.config for use in (*request.earlier, *request.allocations)]
        text = describe_invalid(error) if isinstance(error, ValidationError) else str(error)
        text = redacted(text, [request.claim.parameters, request.claim.class_parameters, seen])
        raise DemandError(
            f"policy {type(policy).__name__} failed in {hook}: {type(error).__name__}: {text}"
        ) from error
