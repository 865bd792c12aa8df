"""What a pod's claims ask for, split by how widely each part can be shared between pods.

Form    counts, alternatives and constraints: with a Match and a state, all the solver needs
Shape   a form, and the filters that say which devices each alternative accepts
Match   what a shape's filters make of one layout
Demand  a shape, and the claims themselves
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dra.api.claims import MOST_RESULTS, DeviceClass, DeviceConfig, ExactRequest, ResourceClaim
from dra.api.pods import Pod
from dra.api.selectors import Taint, Toleration
from dra.api.text import printable
from dra.devices.cel.selector import Reads, SelectorError, compile_selector
from dra.devices.inventory.capacity import share_of
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_devices import Layout, Lens, Structure, Values, interned
from dra.devices.inventory.slices import PLACES, Traits
from dra.devices.inventory.views import BLOCKING_EFFECTS
from dra.devices.solver.problem import union
from dra.devices.solver.solve import Open

MOST_CONFIGS = 64
_MOST_SHAPES = 1024
_LONGEST_ERROR = 900

Claims = Sequence[tuple[ResourceClaim, Mapping[str, DeviceClass]]]


class DemandError(Exception):
    """The pod's attempt must end, whichever nodes there are."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message, _LONGEST_ERROR))


class Option(NamedTuple):
    """A request's `exactly`, or one of its `firstAvailable`."""

    name: str
    claim: int
    # None: all that match.
    wanted: int | None
    admin: bool
    constraints: tuple[int, ...]
    # The config entries that it would bring into the allocation.
    configs: frozenset[Hashable]
    # Its place among all the options of the form.
    number: int


class Comparison(NamedTuple):
    distinct: bool
    attribute: str


@dataclass(frozen=True, eq=False)
class Form:
    requests: tuple[tuple[Option, ...], ...]
    constraints: tuple[Comparison, ...]
    # The attributes whose values a layout holds.
    compared: tuple[str, ...]

    def options(self) -> Iterator[Option]:
        return (option for request in self.requests for option in request)

    def excess(self, choices: Open, wanted: Sequence[int]) -> tuple[int, str, int, int] | None:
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


class Filter(NamedTuple):
    # The class's, then the request's.
    selectors: tuple[str, ...]
    tolerations: tuple[Toleration, ...]
    capacity: tuple[tuple[str, int], ...]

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


class Fault(NamedTuple):
    option: int
    selector: int
    device: int
    message: str


@dataclass(frozen=True, eq=False)
class Match:
    structure: Structure
    values: Values
    # For each option, for each device.
    accepted: tuple[tuple[Accepted | None, ...], ...]
    faults: tuple[Fault, ...]


class Shape:
    def __init__(self, form: Form, filters: tuple[Filter, ...], only: frozenset[str]) -> None:
        self.form = form
        self._only = only
        self._filters = filters
        self._selectors = [[compile_selector(e) for e in own.selectors] for own in filters]
        self._wants_all = any(option.wanted is None for option in form.options())
        self._matches: WeakKeyDictionary[Layout, Match | None] = WeakKeyDictionary()
        each = [selector.reads for own in self._selectors for selector in own]
        known = [reads for reads in each if reads is not None]
        reads = Reads(
            frozenset(name for own in known for name in own.attributes),
            frozenset(name for own in known for name in own.capacity),
        )
        self.lens = Lens(reads if len(known) == len(each) else None, form.compared, literal=False)

    def match(self, layout: Layout) -> Match | None:
        """None if the layout's devices make no difference to it."""
        try:
            return self._matches[layout]
        except KeyError:
            found = self._matches[layout] = self._match(layout)
            return found

    def _match(self, layout: Layout) -> Match | None:
        structure = layout.structure
        if self._only and structure.driver not in self._only:
            return None
        faults: list[Fault] = []
        accepted = tuple(
            tuple([self._accept(n, layout, device, faults) for device in range(len(layout.facts))])
            for n in range(len(self._filters))
        )
        must_wait = self._wants_all and structure.has_unsettled_pool
        if faults or must_wait or any(map(any, accepted)):
            return interned(Match, structure, layout.values, accepted, tuple(faults))
        return None

    def _accept(self, n: int, layout: Layout, device: int, faults: list[Fault]) -> Accepted | None:
        structure, own = layout.structure, self._filters[n]
        traits = structure.traits[device]
        for number, selector in enumerate(self._selectors[n]):
            try:
                if not selector.matches(layout.facts[device]):
                    return None
            except SelectorError as error:
                if traits.problem or structure.unsettled >> device & 1:
                    break  # It is never handed out, but may explain why nothing is.
                faults.append(Fault(n, number, device, str(error)))
                return None
        share = share_of(traits.capacity, dict(own.capacity), structure.driver)
        if share is None:
            return None
        taint = own.obstructing_taint(traits)
        return Accepted(share if traits.shared else (), taint.key if taint else None)


class Demand:
    """The unallocated, published claims of one pod. Given `only`, no other driver counts."""

    def __init__(
        self,
        inventory: Inventory,
        claims: Claims,
        pod: Pod | None,
        only: frozenset[str] = frozenset(),
    ) -> None:
        self.claims = [claim for claim, _ in claims]
        self.pod = pod
        # For each option.
        self.sources: list[tuple[ExactRequest, DeviceClass]] = []
        self._inventory = inventory
        self._filters: list[Filter] = []
        self._comparisons: list[Comparison] = []
        requests = [
            request
            for number, (claim, classes) in enumerate(claims)
            for request in self._read_claim(number, claim, classes)
        ]
        self.shape = _shape(tuple(requests), tuple(self._comparisons), tuple(self._filters), only)

    def drivers(self, nodes: int) -> set[str]:
        """The drivers with a device on one of these nodes that matches a request."""
        return {driver for own in self.matching() for driver, mask in own.items() if mask & nodes}

    def matching(self) -> list[dict[str, int]]:
        """For each option, by driver: the nodes with a device that matches it, free or not."""
        found: list[dict[str, int]] = [{} for _ in self.sources]
        for channel in self._inventory.channels():
            for layout, states in channel.groups(self.shape.lens).items():
                if match := self.shape.match(layout):
                    driver, nodes = layout.structure.driver, union(states.values())
                    for own, accepted in zip(found, match.accepted, strict=True):
                        if any(accepted):
                            own[driver] = own.get(driver, 0) | nodes
        return found

    def selector_error(self, fault: Fault, device: str) -> DemandError:
        option = list(self.shape.form.options())[fault.option]
        where = _selector_name(self.sources[fault.option][1], fault.selector)
        return DemandError(
            f"claim {self.claims[option.claim].name}, request {option.name}: "
            f"{where} failed on device {device}: {fault.message}"
        )

    def _read_claim(
        self, number: int, claim: ResourceClaim, classes: Mapping[str, DeviceClass]
    ) -> Iterator[tuple[Option, ...]]:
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
                    Option(
                        name,
                        number,
                        None if exact.allocation_mode == "All" else exact.count or 1,
                        exact.admin_access and request.exactly is not None,
                        tuple(n for n, scope in scopes.items() if _names(scope, name)),
                        frozenset(configs),
                        len(self.sources),
                    )
                )
                self.sources.append((exact, device_class))
                self._filters.append(_filter(exact, device_class))
            if not options:
                raise DemandError(
                    f"claim {claim.name}, request {request.name}: set exactly or firstAvailable"
                )
            yield tuple(options)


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
        raise DemandError(f"{where}: class {exact.device_class_name} does not exist")
    for number, selector in enumerate(device_class.spec.selectors + exact.selectors):
        try:
            if selector.cel is None:
                raise SelectorError("it has no cel expression")
            compile_selector(selector.cel.expression)
        except SelectorError as error:
            name = _selector_name(device_class, number)
            raise DemandError(f"{where}: {name} is invalid: {error}") from None
    return device_class


def _selector_name(device_class: DeviceClass, number: int) -> str:
    if (own := number - len(device_class.spec.selectors)) >= 0:
        return f"selectors[{own}]"
    return f"selectors[{number}] of class {device_class.name}"


def _filter(exact: ExactRequest, device_class: DeviceClass) -> Filter:
    selectors = device_class.spec.selectors + exact.selectors
    return Filter(
        tuple(selector.cel.expression for selector in selectors if selector.cel),
        exact.tolerations,
        tuple((name, amount.nanos) for name, amount in exact.capacity.requests.items()),
    )


@lru_cache(maxsize=_MOST_SHAPES)
def _shape(
    requests: tuple[tuple[Option, ...], ...],
    constraints: tuple[Comparison, ...],
    filters: tuple[Filter, ...],
    only: frozenset[str],
) -> Shape:
    compared = (*PLACES, *sorted({constraint.attribute for constraint in constraints}))
    return Shape(interned(Form, requests, constraints, compared), filters, only)
