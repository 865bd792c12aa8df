"""What sort of thing keeps a pod waiting. The values are public: scripts compare them."""

from enum import StrEnum

from dra.devices.explain.reasons import Check, Reason
from dra.devices.solver.demand import CORRECT_SELECTOR
from dra.scheduler.claims.negotiation import DriverRefusal
from dra.scheduler.claims.quota_causes import OverLimit
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.gang_causes import GANGS, GangIncomplete, GangShortage
from dra.scheduler.framework.status import PlainCause, Unanswered


class CauseKind(StrEnum):
    heading: str

    def __new__(cls, value: str, heading: str = "") -> "CauseKind":
        member = str.__new__(cls, value)
        member._value_, member.heading = value, heading
        return member

    NO_FREE_DEVICES = "no-free-devices", "Too few free devices on any one node"
    CONSTRAINT = "constraint", "The free devices do not meet a constraint"
    NO_MATCHING_DEVICES = "no-matching-devices", "No node has enough matching devices"
    DEVICE_TAINT = "device-taint", "The devices are tainted"
    UNUSABLE_DEVICES = "unusable-devices", "The devices cannot be used"
    INVALID_SELECTOR = "invalid-selector", "A selector is invalid"
    CLAIM = "claim", "A claim is missing or cannot be used"
    QUOTA = "quota", "The team is at its limit"
    POLICY = "policy", "A device policy refuses"
    DRIVER = "driver", "A driver refuses, or has not answered"
    GANG_NO_ROOM = "gang-no-room", "No room for the whole gang"
    GANG_INCOMPLETE = "gang-incomplete", "The gang lacks members, or is wrongly declared"
    NODE_RESOURCES = "node-resources", "Too little CPU, memory or another node resource"
    NO_NODES = "no-nodes", "There are no nodes"
    GATED = "gated", "Held by a scheduling gate"
    RULE = "rule", "Refused by a placement rule"
    UNDECIDED = "undecided", "The search for devices ran out of budget"
    ERROR = "error", "A plugin or policy has failed"
    # The rest are of a pod as a whole, and never of a blocker.
    HELD = "held", "There is room, but the scheduler holds it back"
    STUCK = "stuck", "On a node, but cannot start"
    UNKNOWN = "unknown", "Your rights hide the cause"
    FITS = "fits", "Would fit"


_OF_CHECK = {
    Check.NO_NODE: CauseKind.NO_NODES,
    Check.LIMIT: CauseKind.CLAIM,
    Check.TAINT: CauseKind.DEVICE_TAINT,
    Check.QUOTA: CauseKind.QUOTA,
    Check.POLICY: CauseKind.POLICY,
    Check.POLICY_ERROR: CauseKind.ERROR,
    Check.UNDECIDED: CauseKind.UNDECIDED,
    **dict.fromkeys((Check.SELECTORS, Check.ATTRIBUTE), CauseKind.NO_MATCHING_DEVICES),
    **dict.fromkeys((Check.MATCH, Check.DISTINCT, Check.TOGETHER), CauseKind.CONSTRAINT),
    **dict.fromkeys(
        (Check.UNUSABLE, Check.UNDECLARED, Check.POOL, Check.VANISHED), CauseKind.UNUSABLE_DEVICES
    ),
    **dict.fromkeys(
        (Check.FREE, Check.CAPACITY, Check.COUNTERS, Check.COMPATIBILITY), CauseKind.NO_FREE_DEVICES
    ),
}
_OF_CAUSE: dict[type, CauseKind] = {
    OverLimit: CauseKind.QUOTA,
    DriverRefusal: CauseKind.DRIVER,
    GangShortage: CauseKind.GANG_NO_ROOM,
    GangIncomplete: CauseKind.GANG_INCOMPLETE,
}
_OF_PLUGIN = {
    "DynamicResources": CauseKind.CLAIM,
    "DeviceQuotas": CauseKind.QUOTA,
    "NodeResourcesFit": CauseKind.NODE_RESOURCES,
    "DeviceNodeResources": CauseKind.NODE_RESOURCES,
    "SchedulingGates": CauseKind.GATED,
}


def kind_of_refusal(status: Status, *, of_nodes: bool) -> CauseKind:
    """`of_nodes` if it refuses certain nodes, as against the pod on all at once."""
    cause = status.cause
    if isinstance(cause, Reason):
        failed = cause.error and cause.test is Check.SELECTORS
        return CauseKind.INVALID_SELECTOR if failed else _OF_CHECK[cause.test]
    if isinstance(cause, Unanswered):
        return CauseKind.UNDECIDED if cause is Unanswered.UNDECIDED else CauseKind.DRIVER
    if type(cause) in _OF_CAUSE:
        return _OF_CAUSE[type(cause)]
    if cause == PlainCause(CORRECT_SELECTOR):
        return CauseKind.INVALID_SELECTOR
    if status.code is Code.ERROR:
        return CauseKind.ERROR
    if status.plugin == GANGS and not of_nodes:
        return CauseKind.GANG_INCOMPLETE
    kind = _OF_PLUGIN.get(status.plugin, CauseKind.RULE)
    return CauseKind.DRIVER if kind is CauseKind.CLAIM and status.code is Code.PENDING else kind
