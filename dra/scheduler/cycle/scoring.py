"""Adding up weighted scores for all nodes at once."""

from dra.devices.inventory.node_index import positions
from dra.scheduler.framework.status import MAX_SCORE, Scores


class Totals:
    """One mask for each binary digit of the nodes' totals, so no step visits a node."""

    def __init__(self) -> None:
        self._digits: list[int] = []

    def add(self, scores: Scores, weight: int) -> None:
        """Raises ValueError for a score that is out of range."""
        addend = [0] * (MAX_SCORE * weight).bit_length()
        scored = 0
        for nodes, score in scores:
            if not (isinstance(score, int) and 0 <= score <= MAX_SCORE):
                raise ValueError(f"the score {score!r} is not a whole number from 0 to {MAX_SCORE}")
            for digit in positions(score * weight):
                addend[digit] |= nodes & ~scored
            scored |= nodes
        carry = 0
        length = max(len(addend), len(self._digits))
        addend += [0] * (length - len(addend))
        self._digits += [0] * (length - len(self._digits))
        for digit, (ours, theirs) in enumerate(zip(self._digits, addend, strict=True)):
            self._digits[digit] = ours ^ theirs ^ carry
            carry = (ours & theirs) | (carry & (ours ^ theirs))
        if carry:
            self._digits.append(carry)

    def best(self, nodes: int) -> int:
        """Those of `nodes` that have the highest total."""
        for digit in reversed(self._digits):
            nodes = nodes & digit or nodes
        return nodes
