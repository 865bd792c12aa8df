"""Completing a reason with what is known only of one real node: its pools, and who holds what."""

from collections.abc import Sequence
from dataclasses import replace

from dra.api.quantity import Quantity
from dra.devices.explain.diagnosis import nearest_full_device
from dra.devices.explain.reasons import CapacityShortage, Check, Reason, Remedy
from dra.devices.inventory.capacity import qualified
from dra.devices.inventory.ledger import Holding, Ledger, vanished
from dra.devices.inventory.node_devices import NodeDevices
from dra.devices.inventory.node_index import positions
from dra.devices.inventory.pools import DevicePool
from dra.devices.inventory.slices import PoolKey
from dra.devices.inventory.views import holders_of
from dra.devices.solver.demand import Demand
from dra.devices.solver.node_problem import NodeProblem
from dra.devices.solver.problem import union

# Shares and partitions of the free devices stand in the way too.
_COMPETING = (Check.COUNTERS, Check.COMPATIBILITY, Check.TOGETHER, Check.POLICY)


def locate(
    reason: Reason,
    blocked: int,
    demand: Demand,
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
    if reason.test is Check.CAPACITY:
        reason = _with_amounts(reason, demand, problem)
    if not reason.resolvable:
        return reason
    involved = blocked
    if reason.test in _COMPETING:
        options = (
            option for option in problem.requirements.options() if option.name in reason.requests
        )
        involved |= union(problem.stages[option.number].free for option in options)
    names = set()
    contested = set()
    unheld = 0
    for number in positions(involved):
        ranked = problem.ranking[number]
        device = device_sets[ranked.part].devices[ranked.position]
        names.add((device.pool, device.name))
        if device.name not in ledger.holdings(device.pool):
            unheld |= 1 << number
            contested |= _drawn_on(pools[device.pool], device.name)
    for key, pool in pools.items():
        for name, own in ledger.holdings(key).items():
            if (key, name) in names or _drawn_on(pool, name) & contested:
                holdings += own
    if not holdings:
        return reason
    return replace(
        reason,
        held=(blocked & ~unheld).bit_count(),
        overlapped=(blocked & unheld).bit_count(),
        holders=holders_of(holdings, ledger),
    )


def _drawn_on(pool: DevicePool, name: str) -> set[tuple[PoolKey, object]]:
    """The device's counters, and those of its counter sets that have compatibility groups."""
    counters = [key for key, _ in pool.devices[name].counters] if name in pool.devices else []
    sets = pool.grouped_sets & {key.counter_set for key in counters}
    return {(pool.key, each) for each in (*counters, *sets)}


def _with_amounts(reason: Reason, demand: Demand, problem: NodeProblem) -> Reason:
    for option in problem.requirements.options():
        named = (demand.claims[option.claim].name, option.name) == (reason.claim, reason.request)
        if named and (full := nearest_full_device(problem, option)):
            key, requests = full.capacity.key, demand.sources[option.number][0].capacity.requests
            domain = key.partition("/")[0]
            asked = next(
                (n for name, n in requests.items() if qualified(name, domain) == key), None
            )
            amounts = CapacityShortage(asked, Quantity(full.needed), Quantity(full.left))
            least = full.capacity.granted(1)
            would_do = least is not None and least <= full.left and reason.free + 1 >= reason.needed
            changes = (*reason.claim_changes, *[Remedy.SMALLER_SHARE] * would_do)
            return replace(reason, capacity=amounts, claim_changes=changes)
    return reason
