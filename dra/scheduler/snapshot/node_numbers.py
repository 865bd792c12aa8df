"""A number for each node, which can be compared and calculated with for all nodes at once."""

from collections.abc import Iterable
from itertools import zip_longest

from dra.devices.inventory.node_index import positions
from dra.devices.solver.problem import union


class NodeNumbers:
    """One mask for each binary digit, so the work grows with the digits and not with the nodes."""

    def __init__(self, digits: Iterable[int] = ()) -> None:
        # Lowest first.
        self._digits = list(digits)

    @staticmethod
    def all_at(number: int, nodes: int) -> "NodeNumbers":
        return NodeNumbers(
            nodes if number >> digit & 1 else 0 for digit in range(number.bit_length())
        )

    def flip(self, nodes: int, number: int) -> None:
        """Give nodes their number, or take the same one away again. Without one, a node has 0."""
        self._digits += [0] * (number.bit_length() - len(self._digits))
        for digit in positions(number):
            self._digits[digit] ^= nodes

    def below(self, amount: int, nodes: int) -> int:
        """Those of `nodes` whose number is less than `amount`."""
        if amount.bit_length() > len(self._digits):
            return nodes
        less = 0
        for digit in reversed(range(len(self._digits))):
            ones = nodes & self._digits[digit]
            if amount >> digit & 1:
                less |= nodes ^ ones
                nodes = ones
            else:
                nodes ^= ones
            if not nodes:
                break
        return less

    def total(self, nodes: int) -> int:
        return sum((digit & nodes).bit_count() << n for n, digit in enumerate(self._digits))

    def among(self, nodes: int) -> "NodeNumbers":
        return NodeNumbers(digit & nodes for digit in self._digits)

    def divided(self, amount: int, nodes: int) -> "NodeNumbers":
        """Rounded down, for these nodes."""
        most = (1 << len(self._digits)) // amount
        return self.among(nodes).over(NodeNumbers.all_at(amount, nodes), most)

    def at_most(self, other: "NodeNumbers") -> "NodeNumbers":
        return self.minus(self.minus(other))

    def highest(self, nodes: int) -> int:
        """Those of `nodes` that have the highest number."""
        for digit in reversed(self._digits):
            nodes = nodes & digit or nodes
        return nodes

    def by_number(self, nodes: int) -> list[tuple[int, int]]:
        """`nodes`, divided into the sets that have the same number, each with that number."""
        groups = [(nodes, 0)] if nodes else []
        for digit in reversed(self._digits):
            split = []
            for mask, number in groups:
                if ones := mask & digit:
                    split.append((ones, 2 * number + 1))
                if ones != mask:
                    split.append((mask ^ ones, 2 * number))
            groups = split
        return groups

    def plus(self, other: "NodeNumbers") -> "NodeNumbers":
        digits, carry = [], 0
        for ours, theirs in zip_longest(self._digits, other._digits, fillvalue=0):
            differ = ours ^ theirs
            digits.append(differ ^ carry)
            carry = ours & theirs | differ & carry
        return NodeNumbers([*digits, carry] if carry else digits)

    def minus(self, other: "NodeNumbers") -> "NodeNumbers":
        """0 where that would be negative."""
        digits, short = _subtract(self._digits, other._digits)
        return NodeNumbers([digit ^ digit & short for digit in digits] if short else digits)

    def times(self, factor: int) -> "NodeNumbers":
        product = NodeNumbers()
        for shift in positions(factor):
            product = product.plus(NodeNumbers([0] * shift + self._digits))
        return product

    def over(self, divisor: "NodeNumbers", most: int) -> "NodeNumbers":
        """Rounded down, and 0 where the divisor is. No quotient may be above `most`."""
        divisible = union(divisor._digits)
        # Digits that are 0 in every divisor, as in sizes of whole MiB, cannot change a quotient.
        unit = next((n for n, digit in enumerate(divisor._digits) if digit), 0)
        rest, by = self._digits[unit:], divisor._digits[unit:]
        rest += [0] * (most.bit_length() + len(by) - len(rest))
        quotient = []
        for shift in reversed(range(most.bit_length())):
            # What is left is below twice the shifted divisor, so its higher digits are 0.
            window = slice(shift, shift + len(by) + 1)
            less, short = _subtract(rest[window], by)
            if goes := divisible ^ divisible & short:
                pairs = zip(rest[window], less, strict=True)
                rest[window] = [old ^ (old ^ new) & goes for old, new in pairs] if short else less
            quotient.append(goes)
        return NodeNumbers(reversed(quotient))


def _subtract(ours: list[int], theirs: list[int]) -> tuple[list[int], int]:
    """The digits of the difference, and the nodes for which it is negative."""
    digits, borrow = [], 0
    for a, b in zip_longest(ours, theirs, fillvalue=0):
        differ = a ^ b
        digits.append(differ ^ borrow)
        borrow ^= differ & (b ^ borrow)
    return digits, borrow
