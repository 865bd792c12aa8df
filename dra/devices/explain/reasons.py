"""Why claims do not fit, as data, and the one place that puts it into words."""

from dataclasses import dataclass
from enum import StrEnum

from dra.api.quantity import Quantity
from dra.api.text import printable
from dra.devices.inventory.ledger import Holder

_MOST_NAMED = 3
_NOTHING = Quantity(0)
_LONGEST_SUMMARY = 200
_LONGEST_DESCRIPTION = 700


class Check(StrEnum):
    """The test that a node failed."""

    NO_NODE = "no-node"
    LIMIT = "limit"
    SELECTORS = "selectors"
    UNUSABLE = "unusable"
    UNDECLARED = "undeclared"
    POOL = "pool"
    TAINT = "taint"
    ATTRIBUTE = "attribute"
    FREE = "free"
    CAPACITY = "capacity"
    VANISHED = "vanished"
    COUNTERS = "counters"
    COMPATIBILITY = "compatibility"
    MATCH = "match"
    DISTINCT = "distinct"
    TOGETHER = "together"
    QUOTA = "quota"
    POLICY = "policy"
    POLICY_ERROR = "policy-error"
    UNDECIDED = "undecided"


class Remedy(StrEnum):
    """A way to end a shortage of devices. A reason gives only those that would."""

    RELEASE = "release"
    ADD_NODE = "add-node"
    ADD_LARGER_NODE = "add-larger-node"
    FEWER = "fewer"
    SMALLER_SHARE = "smaller-share"
    DROP_CONSTRAINT = "drop-constraint"
    WIDEN = "widen"


# For each test: the summary, what is needed, what the node has, and the remedy. For a shortage,
# that is only the wording of Remedy.RELEASE.
_WORDING = {
    Check.NO_NODE: ("no node to try", "no node is left to try", "", "Add a node."),
    Check.LIMIT: (
        "an allocation would be too large",
        "{subject} {needs} {needed} {detail}, and an allocation holds at most {free}",
        "",
        "Split the claim into several.",
    ),
    Check.SELECTORS: (
        "too few devices match {subject}",
        "{subject} {needs} {devices}",
        "has {free} matching its class, selectors and capacity",
        "Check the class, selectors and capacity against `dra status`, and that the driver runs.",
    ),
    Check.UNUSABLE: (
        "devices for {subject} are unusable: {detail}",
        "{subject} {needs} {devices}",
        "has {free} usable, because {detail}",
        "Upgrade dra, or have the field removed or corrected.",
    ),
    Check.UNDECLARED: (
        "devices for {subject} set skipNodeOperations, but {detail}",
        "{subject} {needs} {devices}",
        "has {free} usable, and the others set skipNodeOperations",
        "Turn that feature on in the node's kubelet, or have the driver drop skipNodeOperations.",
    ),
    Check.POOL: (
        "a pool is incomplete or invalid",
        "{subject} {needs} {devices}",
        "must wait, because {detail}",
        "Wait for the driver to publish the whole pool, or read its log.",
    ),
    Check.TAINT: (
        "devices for {subject} have the taint {detail}",
        "{subject} {needs} {devices}",
        "has {free} without the taint {detail}",
        "Tolerate the taint in the request, or have it removed.",
    ),
    Check.ATTRIBUTE: (
        "too few devices for {subject} have the attribute {detail}",
        "{subject} {needs} {devices}",
        "has {free} with the attribute {detail}, which a constraint compares",
        "Check the constraint's attribute against the driver's ResourceSlices, or drop it.",
    ),
    Check.FREE: (
        "too few free devices for {subject}",
        "{subject} {needs} {devices}",
        "has {free} free",
        "free some devices",
    ),
    Check.CAPACITY: (
        "too little is left of capacity {detail} on shared devices for {subject}",
        "{subject} {needs} {devices} with {share}",
        "has {free} with that much left, and its other devices have at most {left}",
        "free some {detail} on a shared device",
    ),
    Check.VANISHED: (
        "counters are unknown while a device that vanished is held",
        "{subject} {needs} {devices}",
        "has {free} free, as its counters are unknown while a device that vanished is held",
        "Release the claim that holds the device, or have the driver publish it again.",
    ),
    Check.COUNTERS: (
        "too little is left of shared counters for {subject}",
        "{subject} {needs} {devices}",
        "has {free} free, but too little of the counters that they share",
        "free some partitions",
    ),
    Check.COMPATIBILITY: (
        "the devices for {subject} have no compatibility group in common",
        "{subject} {needs} {devices}",
        "has {free} free, but their compatibilityGroups do not allow that many at once",
        "free some partitions",
    ),
    Check.MATCH: (
        "too few free devices with the same {detail} for {subject}",
        "{subject} {needs} {needed} with the same {detail}",
        "has {free} free",
        "free devices with the same {detail}",
    ),
    Check.DISTINCT: (
        "too few free devices with distinct {detail} for {subject}",
        "{subject} {needs} {needed} with distinct {detail}",
        "has {free} free",
        "free devices with another {detail}",
    ),
    Check.TOGETHER: (
        "{subject} cannot be met at once",
        "{subject} {needs} {devices} at once",
        "has {free} free, of which no choice meets every request and constraint",
        "free some devices",
    ),
    Check.QUOTA: (
        "the free devices would take the team past its quota",
        "the team's quota leaves too little",
        "has only such devices free as would take the team past it",
        "Wait for other devices, free some of the team's, or raise the limit in its DeviceQuota.",
    ),
    Check.POLICY: (
        "policy {detail} accepts no devices for {subject}{objection}",
        "{subject} {needs} {devices}",
        "has {free} free, but policy {detail} offered no usable choice{objection}",
        "Check the policy {detail} and its settings, or give it more free devices to choose from.",
    ),
    Check.POLICY_ERROR: (
        "policy {detail} failed",
        "",
        "",
        "Fix the policy {detail}, or run without it.",
    ),
    Check.UNDECIDED: (
        "undecided: the search ran out of budget",
        "the search for devices ran out of budget",
        "may or may not fit",
        "Simplify the claims: fewer alternatives and constraints, or narrower selectors.",
    ),
}
_REMEDIES = {
    Remedy.ADD_NODE: "add a node with such devices",
    Remedy.ADD_LARGER_NODE: "add a node with more such devices",
    Remedy.FEWER: "ask for fewer",
    Remedy.SMALLER_SHARE: "ask for less {detail}",
    Remedy.DROP_CONSTRAINT: "drop the {constraint}",
    Remedy.WIDEN: "loosen the class, selectors or capacity",
}
_CONSTRAINTS = {Check.MATCH: "matchAttribute", Check.DISTINCT: "distinctAttribute"}
# These count free devices.
SHORTAGES = (
    Check.FREE,
    Check.CAPACITY,
    Check.COUNTERS,
    Check.COMPATIBILITY,
    Check.MATCH,
    Check.DISTINCT,
    Check.TOGETHER,
)
_GUARD_SELECTOR = "Correct the selector or guard its lookup, and check it against `dra status`."
_FREE_AND_TOLERATE = (
    "On a node with the taint {detail}, free some devices, and also tolerate the taint or have it "
    "removed."
)
# A survey leaves out which pool, as that would differ from node to node.
_UNSETTLED_POOL = "a pool is incomplete or invalid"


@dataclass(frozen=True)
class CapacityShortage:
    """Of one capacity, on the shared device that comes nearest to having enough."""

    asked: Quantity | None = None
    # What the device's request policy makes of that.
    needed: Quantity = _NOTHING
    left: Quantity = _NOTHING


@dataclass(frozen=True)
class Reason:
    """Why published claims do not fit on a node. It is the `cause` of a status that says so."""

    test: Check
    # The claim's name; empty if the reason is about no single claim.
    claim: str = ""
    requests: tuple[str, ...] = ()
    needed: int = 0
    free: int = 0
    # The attribute, taint, field, capacity, pool or policy that the test is about.
    detail: str = ""
    # What a policy gave as its reason.
    objection: str = ""
    # Whether releasing claims might help. Never False when it would. If it is False, the reason
    # is that of the node with nothing held.
    resolvable: bool = False
    # The changes to the claims that would end a shortage.
    claim_changes: tuple[Remedy, ...] = ()
    # Of a taint: too few devices would be free even if it were tolerated.
    also_held: bool = False
    # The rest is known only of a single node: `explain` and `allocate` give it, a survey does not.
    node: str = ""
    # Of the devices that would help: those in use, and the partitions whose counters others use.
    held: int = 0
    overlapped: int = 0
    capacity: CapacityShortage = CapacityShortage()
    holders: tuple[Holder, ...] = ()
    # How a policy or a selector failed.
    error: str = ""

    @property
    def request(self) -> str:
        return self.requests[0] if self.requests else ""

    @property
    def undecided(self) -> bool:
        return self.test is Check.UNDECIDED

    @property
    def summary(self) -> str:
        """The same for all nodes that fail the same way."""
        return printable(self._fill(_WORDING[self.test][0]), _LONGEST_SUMMARY)

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        """Each would do alone. Empty where `test` has only one remedy."""
        if self.test in SHORTAGES and self.resolvable:
            return Remedy.RELEASE, Remedy.ADD_NODE, *self.claim_changes
        if self.test in SHORTAGES or (self.test is Check.SELECTORS and self.free):
            return Remedy.ADD_LARGER_NODE, *self.claim_changes
        return ()

    @property
    def remedy(self) -> str:
        if self.error and self.test is Check.SELECTORS:
            return _GUARD_SELECTOR
        text = _FREE_AND_TOLERATE if self.also_held else _WORDING[self.test][3]
        if self.remedies:
            *others, last = (_REMEDIES.get(each, text) for each in self.remedies)
            text = ", ".join([*others, f"or {last}." if others else f"{last}."])
        return printable(self._fill(text[0].upper() + text[1:]), _LONGEST_DESCRIPTION)

    def describe(self, namespace: str | None) -> str:
        """Given a namespace, names no object of any other. Given None, names them all."""
        _, need, supply, _ = _WORDING[self.test]
        parts = [self._fill(need)]
        if supply:
            node = f"the best node, {self.node}," if self.node else "the node"
            if self.test in SHORTAGES and not self.resolvable:
                node = f"{node.removesuffix(',')}, even with nothing held,"
            parts.append(f"{node} {self._fill(supply)}")
        if self.holders:
            parts.append(f"{self._unavailable()} by {self._holders(namespace)}")
        return printable("; ".join(filter(None, [*parts, self.error])), _LONGEST_DESCRIPTION)

    def _fill(self, template: str) -> str:
        several = len(self.requests) > 1
        return template.format(
            subject=f"request{'s' * several} {_listed(list(self.requests))}",
            needs="need" if several else "needs",
            devices=f"{self.needed} device{'s' * (self.needed != 1)}",
            needed=self.needed,
            free=self.free,
            share=self._share() if self.test is Check.CAPACITY else "",
            left=self.capacity.left,
            constraint=_CONSTRAINTS.get(self.test, "constraints"),
            objection=self.objection and f": {self.objection}",
            detail=self.detail or _UNSETTLED_POOL,
        )

    def _share(self) -> str:
        asked, needed = self.capacity.asked, self.capacity.needed
        rounded = f" (rounded up from {asked})" if asked and asked != needed else ""
        return f"{needed} of {self.detail}{rounded}"

    def _unavailable(self) -> str:
        held, overlapped = (
            f"{n} more {'is' if n == 1 else 'are'}" for n in (self.held, self.overlapped)
        )
        if self.held and self.overlapped:
            return f"{held} held, and {overlapped} overlapped,"
        if self.overlapped:
            return f"{overlapped} overlapped by partitions held"
        return f"{held} held" if self.held else "the rest is held"

    def _holders(self, namespace: str | None) -> str:
        shown = [holder for holder in self.holders if namespace in (None, holder.namespace)]
        names = list(dict.fromkeys(map(str, shown)))
        hidden = len(self.holders) - len(shown)
        elsewhere = "a claim in another namespace"
        if hidden > 1:
            elsewhere = f"{hidden} claims in other namespaces"
        return " and ".join(filter(None, [_listed(names), elsewhere if hidden else ""]))


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
