"""The PodSchedulingContext, and the advice that drivers attach to it as annotations."""

from pydantic import PositiveInt, ValidationError

from dra.api.base import Model, Object

MOST_NODES = 128

_ADVICE_VERSION = 1
_LONGEST_ADVICE = 16 * 1024
_LONGEST_REASON = 200


class ContextSpec(Model):
    selected_node: str = ""
    potential_nodes: tuple[str, ...] = ()


class ClaimAnswer(Model):
    """`name` is the entry's in the pod's `resourceClaims`, not the claim's."""

    name: str
    unsuitable_nodes: tuple[str, ...] = ()


class ContextStatus(Model):
    resource_claims: tuple[ClaimAnswer, ...] = ()


class Advice(Model):
    """What one driver adds to its answer. The scheduler works without it."""

    version: int = _ADVICE_VERSION
    # Reason -> the unsuitable nodes that it applies to.
    reasons: dict[str, tuple[str, ...]] = {}
    # Unsuitable node -> UIDs of the allocated claims whose release would make room there.
    room: dict[str, tuple[str, ...]] = {}
    # Changes when the driver's capacity may have grown. Only set while `potentialNodes` is full:
    # it tells the scheduler to ask again about the refused nodes that no longer fit in the list.
    epoch: str = ""
    # Claim UID -> its number of devices, if that is in parameters that only the driver reads.
    counts: dict[str, PositiveInt] = {}

    def reason_for(self, node: str) -> str:
        return next((reason for reason, nodes in self.reasons.items() if node in nodes), "")

    def encode(self) -> str | None:
        """The annotation's value, cut to its bound; None if there is nothing to say."""
        reasons: dict[str, tuple[str, ...]] = {}
        for reason, nodes in self.reasons.items():
            short = reason[:_LONGEST_REASON]
            reasons[short] = reasons.get(short, ()) + nodes
        room = dict(self.room)
        while reasons or room or self.epoch or self.counts:
            cut = self.replace(reasons=reasons, room=room)
            text = cut.model_dump_json(exclude=None if self.counts else {"counts"})
            if len(text.encode()) <= _LONGEST_ADVICE:
                return text
            if not (reasons or room):
                break
            (room if len(room) > 1 or not reasons else reasons).popitem()
        return None


def advice_annotation(driver: str) -> str:
    return f"{driver.lower()}/scheduling-advice"


class PodSchedulingContext(Object):
    spec: ContextSpec = ContextSpec()
    status: ContextStatus = ContextStatus()

    def answer(self, entry_name: str) -> ClaimAnswer | None:
        return next((a for a in self.status.resource_claims if a.name == entry_name), None)

    def advice(self, driver: str) -> Advice:
        """Advice that is missing, unreadable or of another version counts as none."""
        text = self.metadata.annotations.get(advice_annotation(driver))
        if not text or len(text) > _LONGEST_ADVICE:
            return Advice()
        try:
            advice = Advice.model_validate_json(text)
        except ValidationError:
            return Advice()
        return advice if advice.version == _ADVICE_VERSION else Advice()
