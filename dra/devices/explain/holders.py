"""Completing a reason with what is known only of one real node: its pools, and who holds what."""

from collections.abc import Sequence
from dataclasses import replace

from dra.devices.explain.reasons import Check, Reason
from dra.devices.inventory.ledger import Holding, Ledger, vanished
from dra.devices.inventory.node_devices import NodeDevices
from dra.devices.inventory.node_index import positions
from dra.devices.inventory.views import holders_of
from dra.devices.solver.node_problem import NodeProblem
from dra.devices.solver.problem import union

# Shares and partitions of the free devices stand in the way too.
_COMPETING = (Check.COUNTERS, Check.TOGETHER, Check.POLICY)


def locate(
    reason: Reason,
    blocked: int,
    problem: NodeProblem,
    device_sets: Sequence[NodeDevices],
    ledger: Ledger,
) -> Reason:
    pools = {pool.key: pool for device_set in device_sets for pool in device_set.pools}
    if reason.test is Check.POOL:
        pool = next(pool for pool in pools.values() if pool.problem)
        return replace(reason, detail=f"pool {pool.key} {pool.problem}")
    holdings: list[Holding] = []
    if reason.test is Check.VANISHED:
        for key, pool in pools.items():
            held = ledger.holdings(key)
            holdings += (h for name in vanished(pool, held) if pool.counters for h in held[name])
        return replace(reason, holders=holders_of(holdings, ledger))
    involved = blocked
    if reason.test in _COMPETING:
        options = (
            option for option in problem.requirements.options() if option.name in reason.requests
        )
        involved |= union(problem.stages[option.number].free for option in options)
    names = set()
    counters = set()
    for number in positions(involved):
        ranked_device = problem.ranked[number]
        device = device_sets[ranked_device.part].devices[ranked_device.position]
        names.add((device.pool, device.name))
        if device.name not in ledger.holdings(device.pool):
            counters |= {(device.pool, counter) for counter, _ in device.counters}
    for key, pool in pools.items():
        for name, own in ledger.holdings(key).items():
            drawn = pool.devices[name].counters if name in pool.devices else ()
            if (key, name) in names or any((key, counter) in counters for counter, _ in drawn):
                holdings += own
    count = blocked.bit_count() if holdings else 0
    return replace(reason, held=count, holders=holders_of(holdings, ledger))
