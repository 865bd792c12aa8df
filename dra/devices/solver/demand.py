"""Reads a pod's claims, split by how widely each part can be shared between pods.

DeviceRequirements   counts, alternatives and constraints, without selectors
DeviceMatcher        the requirements, and the filters that say which devices an option accepts
LayoutMatch          what a matcher's filters make of one layout
Demand               a matcher, and the claims themselves
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dra.api.claims import MOST_RESULTS, DeviceClass, DeviceConfig, ExactRequest, ResourceClaim
from dra.api.extension_views import PodGang
from dra.api.pods import Pod
from dra.api.selectors import Taint, Toleration
from dra.api.text import printable
from dra.devices.cel.selector import (
    Reads,
    Selector,
    SelectorError,
    compile_derivation,
    compile_selector,
)
from dra.devices.inventory.capacity import share_of
from dra.devices.inventory.driver_index import Named
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.layout_index import IndexKey
from dra.devices.inventory.node_devices import (
    AttributeProjection,
    Costs,
    DeviceLayout,
    DeviceStructure,
    Values,
    interned,
)
from dra.devices.inventory.slices import OPTIONAL_NODE_OPERATIONS, PLACES, Traits, comparable
from dra.devices.inventory.views import BLOCKING_EFFECTS
from dra.devices.solver.problem import union
from dra.devices.solver.solve import OpenChoices

MOST_CONFIGS = 64
_MOST_MATCHERS = 1024
_LONGEST_ERROR = 900
CORRECT_SELECTOR = "Correct the selector."
UNDECLARED = f"the node does not declare the feature {OPTIONAL_NODE_OPERATIONS}"

Claims = Sequence[tuple[ResourceClaim, Mapping[str, DeviceClass]]]


class DemandError(Exception):
    """The pod's attempt must end, whichever nodes there are."""

    def __init__(self, message: str, remedy: str = "Correct the claim.") -> None:
        super().__init__(printable(message, _LONGEST_ERROR))
        self.remedy = printable(remedy, _LONGEST_ERROR)


class RequestOption(NamedTuple):
    """A request's `exactly`, or one of its `firstAvailable`."""

    name: str
    claim: int
    # None: all that match.
    wanted: int | None
    admin: bool
    constraints: tuple[int, ...]
    # The config entries that it would bring into the allocation.
    configs: frozenset[Hashable]
    # Its place among all the options of the pod.
    number: int
    # The names of its `derivedAttributes`.
    derived: tuple[str, ...]


class Comparison(NamedTuple):
    """A matchAttribute or distinctAttribute constraint."""

    distinct: bool
    attribute: str


@dataclass(frozen=True, eq=False)
class DeviceRequirements:
    """With a `LayoutMatch` and a `HoldState`, this is all that the solver needs of a pod."""

    requests: tuple[tuple[RequestOption, ...], ...]
    constraints: tuple[Comparison, ...]
    # The attributes whose values a layout holds.
    compared: tuple[str, ...]

    def options(self) -> Iterator[RequestOption]:
        return (option for request in self.requests for option in request)

    def excess(
        self, choices: OpenChoices, wanted: Sequence[int]
    ) -> tuple[int, str, int, int] | None:
        """A claim that would outgrow an allocation: of what, how many and the limit."""
        results: dict[int, int] = {}
        configs: dict[int, frozenset[Hashable]] = {}
        for request, own in zip(self.requests, choices, strict=True):
            claim = request[0].claim
            results[claim] = results.get(claim, 0) + min(wanted[request[n].number] for n in own)
            if len(own) == 1:
                configs[claim] = configs.get(claim, frozenset()) | request[own[0]].configs
        for claim, count in results.items():
            if count > MOST_RESULTS:
                return claim, "devices", count, MOST_RESULTS
            if len(configs.get(claim, ())) > MOST_CONFIGS:
                return claim, "config entries", len(configs[claim]), MOST_CONFIGS
        return None


class DeviceFilter(NamedTuple):
    """What one option asks of each device on its own."""

    # The class's, then the request's.
    selectors: tuple[str, ...]
    tolerations: tuple[Toleration, ...]
    capacity: tuple[tuple[str, int], ...]
    # The expressions of its derived attributes. They count as its last selectors.
    derivations: tuple[str, ...]

    def obstructing_taint(self, traits: Traits) -> Taint | None:
        for taint in traits.taints:
            if taint.effect in BLOCKING_EFFECTS and not any(
                toleration.tolerates(taint) for toleration in self.tolerations
            ):
                return taint
        return None


class Accepted(NamedTuple):
    """What one option makes of one device that matches it."""

    share: tuple[int, ...]
    # The key of a taint that it does not tolerate.
    taint: str | None
    # The values of each derived attribute.
    derived: tuple[tuple[Hashable, ...], ...]


class SelectorFailure(NamedTuple):
    """A selector's error on one device. Option, selector and device are given by number."""

    option: int
    selector: int
    device: int
    message: str


class Charges(NamedTuple):
    """What a layout's devices would draw on a quota's allowances, which are numbered from 0."""

    left: tuple[int, ...]
    # For each option, for each device. None if the option may not have it.
    costs: tuple[tuple[Costs | None, ...], ...]


@dataclass(frozen=True, eq=False)
class LayoutMatch:
    """Which devices of a layout each option accepts."""

    structure: DeviceStructure
    values: Values
    # For each option, for each device.
    accepted: tuple[tuple[Accepted | None, ...], ...]
    failures: tuple[SelectorFailure, ...]
    # Only where a quota could make a difference.
    charges: Charges | None = None

    def values_of(
        self, attribute: str, requirements: DeviceRequirements, option: RequestOption | None
    ) -> Sequence[tuple[Hashable, ...]]:
        """For each device: what the option derives under this name, or else what is published."""
        if option and attribute in option.derived:
            column = option.derived.index(attribute)
            return [own.derived[column] if own else () for own in self.accepted[option.number]]
        return self.values[requirements.compared.index(attribute)]

    @cached_property
    def without_optional_operations(self) -> "LayoutMatch | None":
        """As it is on a node whose kubelet would not skip them. None if that is no different."""
        traits = tuple(
            own._replace(problem=own.problem or UNDECLARED) if own.skip_node_operations else own
            for own in self.structure.traits
        )
        if traits == self.structure.traits:
            return None
        return replace(self, structure=replace(self.structure, traits=traits))


class DeviceMatcher:
    """Applies a pod's filters to layouts, once each. Pods with alike claims share one."""

    def __init__(
        self,
        requirements: DeviceRequirements,
        filters: tuple[DeviceFilter, ...],
        only: frozenset[str] | None,
    ) -> None:
        self.requirements = requirements
        self._only = only
        self.filters = filters
        self._selectors = [[compile_selector(e) for e in own.selectors] for own in filters]
        self._derivations = [[compile_derivation(e) for e in own.derivations] for own in filters]
        self.named = _named(self._selectors)
        self._wants_all = any(option.wanted is None for option in requirements.options())
        self._matches: WeakKeyDictionary[DeviceLayout, LayoutMatch | None] = WeakKeyDictionary()
        # Each option and selector that was true or false for some device, without failing.
        self._answered: WeakKeyDictionary[DeviceLayout, set[tuple[int, int]]] = WeakKeyDictionary()
        each = [selector.reads for own in self._selectors for selector in own]
        each += (derivation.reads for own in self._derivations for derivation in own)
        known = [reads for reads in each if reads is not None]
        reads = Reads(
            frozenset(name for own in known for name in own.attributes),
            frozenset(name for own in known for name in own.capacity),
        )
        # A derived value may have to equal a published one.
        literal = any(self._derivations)
        self.projection = AttributeProjection(
            reads if len(known) == len(each) else None, requirements.compared, literal
        )

    def match(self, layout: DeviceLayout) -> LayoutMatch | None:
        """None if the layout's devices make no difference to it."""
        try:
            return self._matches[layout]
        except KeyError:
            found = self._matches[layout] = self._match(layout)
            return found

    def works_on(self, layout: DeviceLayout, failure: SelectorFailure) -> bool:
        """Whether the selector that failed gives an answer for some device of this layout."""
        self.match(layout)
        return (failure.option, failure.selector) in self._answered[layout]

    def _match(self, layout: DeviceLayout) -> LayoutMatch | None:
        structure = layout.structure
        failures: list[SelectorFailure] = []
        self._answered[layout] = set()
        accepted = tuple(
            tuple(
                [self._accept(n, layout, device, failures) for device in range(len(layout.facts))]
            )
            for n in range(len(self.filters))
        )
        must_wait = self._wants_all and structure.has_unsettled_pool
        if failures or must_wait or any(map(any, accepted)):
            return interned(LayoutMatch, structure, layout.values, accepted, tuple(failures))
        return None

    def _accept(
        self, n: int, layout: DeviceLayout, device: int, failures: list[SelectorFailure]
    ) -> Accepted | None:
        structure, own = layout.structure, self.filters[n]
        if self._only is not None and structure.driver not in self._only:
            return None
        traits = structure.traits[device]
        # Such a device is never handed out, but may explain why nothing is.
        unusable = traits.problem or structure.unsettled >> device & 1
        for number, selector in enumerate(self._selectors[n]):
            try:
                matches = selector.matches(layout.facts[device])
            except SelectorError as error:
                if unusable:
                    break
                failures.append(SelectorFailure(n, number, device, str(error)))
                return None
            self._answered[layout].add((n, number))
            if not matches:
                return None
        share = share_of(traits.capacity, dict(own.capacity), structure.driver)
        if share is None:
            return None
        derived: list[tuple[Hashable, ...]] = []
        for number, derivation in enumerate(self._derivations[n], len(own.selectors)):
            try:
                derived.append(comparable(derivation.evaluate(layout.facts[device])))
                self._answered[layout].add((n, number))
            except SelectorError as error:
                if not unusable:
                    failures.append(SelectorFailure(n, number, device, str(error)))
                    return None
                derived.append(())
        taint = own.obstructing_taint(traits)
        return Accepted(
            share if traits.shared else (), taint.key if taint else None, tuple(derived)
        )


class Demand:
    """The unallocated, published claims of one pod. Given `only`, no other driver counts."""

    def __init__(
        self,
        inventory: Inventory,
        claims: Claims,
        pod: Pod | None,
        only: frozenset[str] | None = None,
    ) -> None:
        self.claims = [claim for claim, _ in claims]
        self.pod = pod
        # For policies.
        self.gang: PodGang | None = None
        # For each option.
        self.sources: list[tuple[ExactRequest, DeviceClass]] = []
        self._inventory = inventory
        self._filters: list[DeviceFilter] = []
        self._comparisons: list[Comparison] = []
        requests = [
            request
            for number, (claim, classes) in enumerate(claims)
            for request in self._read_claim(number, claim, classes)
        ]
        self.matcher = _matcher(
            tuple(requests), tuple(self._comparisons), tuple(self._filters), only
        )

    def drivers(self, nodes: int) -> set[str]:
        """The drivers with a device on one of these nodes that matches a request."""
        return {driver for own in self.matching() for driver, mask in own.items() if mask & nodes}

    def matching(self) -> list[dict[str, int]]:
        """For each option, by driver: the nodes with a device that matches it, free or not."""
        found: list[dict[str, int]] = [{} for _ in self.sources]
        for driver_index in self._inventory.driver_indexes():
            groups = driver_index.groups(self.matcher.projection, named=self.matcher.named)
            for layout, states in groups.items():
                if match := self.matcher.match(layout):
                    driver, nodes = layout.structure.driver, union(states.values())
                    for own, accepted in zip(found, match.accepted, strict=True):
                        if any(accepted):
                            own[driver] = own.get(driver, 0) | nodes
        return found

    def always_fails(self, failure: SelectorFailure) -> bool:
        """Whether the selector fails on every device of the cluster that it is tried on."""
        return not any(
            self.matcher.works_on(layout, failure)
            for driver_index in self._inventory.driver_indexes()
            for layout in driver_index.groups(self.matcher.projection)
        )

    def describe(self, failure: SelectorFailure, device: str) -> str:
        option = list(self.matcher.requirements.options())[failure.option]
        where = _selector_name(*self.sources[failure.option], failure.selector)
        return (
            f"claim {self.claims[option.claim].name}, request {option.name}: "
            f"{where} failed on device {device}: {failure.message}"
        )

    def _read_claim(
        self, number: int, claim: ResourceClaim, classes: Mapping[str, DeviceClass]
    ) -> Iterator[tuple[RequestOption, ...]]:
        spec = claim.spec.devices
        scopes = {}
        for position, constraint in enumerate(spec.constraints):
            if bool(constraint.match_attribute) == bool(constraint.distinct_attribute):
                raise DemandError(
                    f"claim {claim.name}: constraints[{position}] must set either "
                    "matchAttribute or distinctAttribute"
                )
            scopes[len(self._comparisons)] = constraint.requests
            attribute = constraint.match_attribute or constraint.distinct_attribute
            self._comparisons.append(Comparison(bool(constraint.distinct_attribute), attribute))
        for request in spec.requests:
            options = []
            for name, exact in request.alternatives():
                device_class = _checked(exact, classes, f"claim {claim.name}, request {name}")
                configs: list[Hashable] = [
                    (device_class.name, n) for n in range(len(device_class.spec.config))
                ]
                configs += (n for n, c in enumerate(spec.config) if applies(c, name))
                options.append(
                    RequestOption(
                        name,
                        number,
                        None if exact.allocation_mode == "All" else exact.count or 1,
                        exact.admin_access and request.exactly is not None,
                        tuple(n for n, scope in scopes.items() if _names(scope, name)),
                        frozenset(configs),
                        len(self.sources),
                        tuple(each.name for each in exact.derived_attributes),
                    )
                )
                self.sources.append((exact, device_class))
                self._filters.append(device_filter(exact, device_class))
            if not options:
                raise DemandError(
                    f"claim {claim.name}, request {request.name}: set exactly or firstAvailable"
                )
            yield tuple(options)


def _named(options: Sequence[Sequence[Selector]]) -> Named:
    """Nothing, unless each option has a selector that names values. Of several, the last counts."""
    found = []
    for selectors in options:
        naming = [(n, each.named) for n, each in enumerate(selectors) if each.named]
        if not naming:
            return ()
        position, (attribute, values) = naming[-1]
        earlier = tuple(each.expression for each in selectors[:position])
        found.append((IndexKey(attribute, earlier), values))
    return found


def applies(config: DeviceConfig, request: str) -> bool:
    return _names(config.requests, request)


def _names(scope: Sequence[str], request: str) -> bool:
    return not scope or request in scope or request.partition("/")[0] in scope


def _checked(exact: ExactRequest, classes: Mapping[str, DeviceClass], where: str) -> DeviceClass:
    if exact.allocation_mode not in ("ExactCount", "All", ""):
        raise DemandError(
            f"{where}: dra does not implement allocationMode {exact.allocation_mode}; "
            "use ExactCount or All"
        )
    if exact.count < 0 or any(amount.nanos < 0 for amount in exact.capacity.requests.values()):
        raise DemandError(f"{where}: count and capacity must not be negative")
    device_class = classes.get(exact.device_class_name)
    if device_class is None:
        raise DemandError(
            f"{where}: class {exact.device_class_name} does not exist",
            f"Create the DeviceClass {exact.device_class_name}.",
        )
    for number, selector in enumerate(device_class.spec.selectors + exact.selectors):
        try:
            if selector.cel is None:
                raise SelectorError("it has no cel expression")
            compile_selector(selector.cel.expression)
        except SelectorError as error:
            name = _selector_name(exact, device_class, number)
            raise DemandError(f"{where}: {name} is invalid: {error}", CORRECT_SELECTOR) from None
    for number, derived in enumerate(exact.derived_attributes):
        try:
            compile_derivation(derived.expression)
        except SelectorError as error:
            raise DemandError(f"{where}: derivedAttributes[{number}] is invalid: {error}") from None
    return device_class


def _selector_name(exact: ExactRequest, device_class: DeviceClass, number: int) -> str:
    own = number - len(device_class.spec.selectors)
    if own >= len(exact.selectors):
        return f"derivedAttributes[{own - len(exact.selectors)}]"
    if own >= 0:
        return f"selectors[{own}]"
    return f"selectors[{number}] of class {device_class.name}"


def device_filter(exact: ExactRequest, device_class: DeviceClass) -> DeviceFilter:
    selectors = device_class.spec.selectors + exact.selectors
    return DeviceFilter(
        tuple(selector.cel.expression for selector in selectors if selector.cel),
        exact.tolerations,
        tuple((name, amount.nanos) for name, amount in exact.capacity.requests.items()),
        tuple(each.expression for each in exact.derived_attributes),
    )


def lone_matcher(only_filter: DeviceFilter) -> DeviceMatcher:
    """Of a request for one such device. Raises SelectorError."""
    option = RequestOption("", 0, 1, False, (), frozenset(), 0, ())
    return _matcher(((option,),), (), (only_filter,), None)


@lru_cache(maxsize=_MOST_MATCHERS)
def _matcher(
    requests: tuple[tuple[RequestOption, ...], ...],
    constraints: tuple[Comparison, ...],
    filters: tuple[DeviceFilter, ...],
    only: frozenset[str] | None,
) -> DeviceMatcher:
    compared = (*PLACES, *sorted({constraint.attribute for constraint in constraints}))
    return DeviceMatcher(
        interned(DeviceRequirements, requests, constraints, compared), filters, only
    )
