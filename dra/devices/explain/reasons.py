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


# For each test: the summary, what is needed, what the node has, and the remedy.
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
        "Free some devices, add a node, or ask for less.",
    ),
    Check.CAPACITY: (
        "too little is left of capacity {detail} on shared devices for {subject}",
        "{subject} {needs} {devices} with {share}",
        "has {free} with that much left, and at most {left} on any other",
        "Free some {detail} on a shared device, add a node, or ask for less of it.",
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
        "Free some partitions, or ask for fewer or smaller ones.",
    ),
    Check.COMPATIBILITY: (
        "the devices for {subject} have no compatibility group in common",
        "{subject} {needs} {devices}",
        "has {free} free, but their compatibilityGroups do not allow that many at once",
        "Free some partitions, or ask for ones that are compatible.",
    ),
    Check.MATCH: (
        "too few free devices with the same {detail} for {subject}",
        "{subject} {needs} {needed} with the same {detail}",
        "has {free} free",
        "Free devices with the same {detail}, ask for fewer, or drop the matchAttribute.",
    ),
    Check.DISTINCT: (
        "too few free devices with distinct {detail} for {subject}",
        "{subject} {needs} {needed} with distinct {detail}",
        "has {free} free",
        "Free devices with another {detail}, ask for fewer, or drop the distinctAttribute.",
    ),
    Check.TOGETHER: (
        "{subject} cannot be met at once",
        "{subject} {needs} {devices} at once",
        "has {free} free, of which no choice meets every request and constraint",
        "Free some devices, or loosen the requests or constraints.",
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
        "Free some devices, or check the policy {detail} and its settings.",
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
# Their remedies begin with freeing devices.
_SHORTAGES = (
    Check.FREE,
    Check.CAPACITY,
    Check.COUNTERS,
    Check.COMPATIBILITY,
    Check.MATCH,
    Check.DISTINCT,
    Check.TOGETHER,
)
_GUARD_SELECTOR = "Correct the selector or guard its lookup, and check it against `dra status`."
_ASK_FOR_LESS = "Ask for less, loosen the constraints, or add a node with more such devices."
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
    # Whether releasing claims might help. Never False when it would.
    resolvable: bool = False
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
    def remedy(self) -> str:
        if self.error and self.test is Check.SELECTORS:
            return _GUARD_SELECTOR
        if self._never_enough:
            return _ASK_FOR_LESS
        return printable(self._fill(_WORDING[self.test][3]), _LONGEST_DESCRIPTION)

    def describe(self, namespace: str | None) -> str:
        """Given a namespace, names no object of any other. Given None, names them all."""
        _, need, supply, _ = _WORDING[self.test]
        parts = [self._fill(need)]
        if supply:
            node = f"the best node, {self.node}," if self.node else "the node"
            parts.append(f"{node} {self._fill(supply)}")
        if self.holders:
            parts.append(f"{self._unavailable()} by {self._holders(namespace)}")
            if self._never_enough:
                parts.append("freeing them would not be enough")
        return printable("; ".join(filter(None, [*parts, self.error])), _LONGEST_DESCRIPTION)

    @property
    def _never_enough(self) -> bool:
        return self.test in _SHORTAGES and not self.resolvable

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
