"""Bipartite matching of requests to devices, on bit masks."""

from collections.abc import Sequence

from dra.devices.solver.problem import Need, StepBudget


def match(wanted: Sequence[int], candidates: Sequence[int], budget: StepBudget) -> list[int] | None:
    """Disjoint sets of the wanted sizes, low bits first; None if there are none."""
    picks = [0] * len(wanted)
    used = 0

    def augment(request: int, visited: set[int]) -> bool:
        """Give it one more device, if need be another request's, which then takes another."""
        nonlocal used
        if spare := candidates[request] & ~used:
            picks[request] |= spare & -spare
            used |= spare & -spare
            return True
        budget.spend(1 + len(picks) // 4)
        visited.add(request)
        for other, held in enumerate(picks):
            movable = held & candidates[request]
            if movable and other not in visited and augment(other, visited):
                device = movable & -movable
                picks[other] ^= device
                picks[request] |= device
                return True
        return False

    budget.spend(len(wanted) + sum(wanted) // 8)
    for request in sorted(range(len(wanted)), key=lambda r: candidates[r].bit_count()):
        for _ in range(wanted[request]):
            if not augment(request, set()):
                return None
    return picks


def may_fit(needs: Sequence[Need], shared: int, budget: StepBudget) -> bool:
    """Whether there are enough devices, leaving aside constraints, counters and capacity."""
    if any(need.wanted > need.candidates.bit_count() for need in needs):
        return False
    rivalries = [[need for need in needs if not need.admin]]
    for claim in {need.claim for need in needs if need.admin}:
        rivalries.append([need for need in needs if need.claim == claim])
    for rivals in rivalries:
        if len(rivals) > 1:
            wanted = [max(n.wanted - (n.candidates & shared).bit_count(), 0) for n in rivals]
            if match(wanted, [need.candidates & ~shared for need in rivals], budget) is None:
                return False
    return True
