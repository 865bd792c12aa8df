"""What a freed device costs while many pods wait that it cannot help, and who is held up."""

import asyncio
import statistics
import time
from collections.abc import Callable

from benchmarks import loads
from benchmarks.loads import DEVICES_PER_NODE, OURS, STOCK
from benchmarks.rig import Figures, Process, Rig, fresh_rig
from benchmarks.strain import ATTEMPTS, fill, holder
from benchmarks.validity import require_valid
from dra.testing.shapes import Object

# From a pod's name and number: its claim, and the pod.
Waiting = Callable[[str, int], tuple[Object, Object]]

_UNSCHEDULABLE = 'scheduler_pending_pods{queue="unschedulable"}'
# In a second. An idle scheduler uses less.
_IDLE_CPU_SECONDS = 0.02


def _urgent(name: str, number: int) -> tuple[Object, Object]:
    pod = loads.pod(name, OURS, cpu=f"{100 + number}m", priorityClassName="middle")
    return loads.claim(name, DEVICES_PER_NODE), pod


def _foreign(name: str, number: int) -> tuple[Object, Object]:
    return loads.claim(name, DEVICES_PER_NODE), loads.pod(name, STOCK)


def _unmatched(name: str, number: int) -> tuple[Object, Object]:
    selector = f"{loads.attribute('firmware')} == {2000 + number}"
    return loads.claim(name, DEVICES_PER_NODE, selector), loads.pod(name, OURS)


BACKLOGS: dict[str, Waiting] = {"urgent": _urgent, "foreign": _foreign, "unmatched": _unmatched}


async def measure(waiting: Waiting, nodes: int, pending: int, rounds: int) -> Figures:
    """Each node runs a pod that outranks the backlog, and one that does not.

    The lesser pods end one by one. Then a new pod of the lowest priority follows each that ends.
    """
    cluster = list(loads.cluster(nodes))
    async with fresh_rig() as rig:
        await rig.create_all([*loads.priority_classes(), *cluster])
        await fill(rig, ((n, 0) for n in range(nodes)), priorityClassName="high")
        await fill(rig, ((n, 1) for n in range(nodes)))
        names = [f"p{number}" for number in range(pending)]
        claims, pods = zip(*map(waiting, names, range(pending)), strict=True)
        await rig.create_all(claims)
        await rig.create_all(pods)
        process = rig.start_ours("scheduler", *["--own", loads.DRIVER] * (waiting is _foreign))
        await rig.ready(process)
        while await rig.metric(process, _UNSCHEDULABLE) < pending:
            await asyncio.sleep(1)
        await _until_idle(process)

        figures = {"CPU s until all wait": process.cpu_seconds()}
        attempts, costs = await rig.metric(process, ATTEMPTS), []
        for number in range(rounds):
            cpu = process.cpu_seconds()
            await rig.remove(holder(number, 1))
            await _until_idle(process)
            costs.append(process.cpu_seconds() - cpu)
        attempts = await rig.metric(process, ATTEMPTS) - attempts
        waits = [await _follow(rig, number) for number in range(rounds, 2 * rounds)]
        await require_valid(rig, cluster, set(names))
        return figures | {
            "attempts a freed device": attempts / rounds,
            "CPU ms a freed device": 1000 * statistics.median(costs),
            "most CPU ms for one": 1000 * max(costs),
            "longest wait of a pod that fits, ms": 1000 * max(waits),
        }


async def _follow(rig: Rig, number: int) -> float:
    """Seconds from a new pod's creation to its binding, right after a device is freed."""
    name = f"fitting-{number}"
    await rig.create(loads.claim(name))
    await rig.remove(holder(number, 1))
    version, began = await rig.version(), time.monotonic()
    await rig.create(loads.pod(name, OURS))
    return await rig.bound(1, version) - began


async def _until_idle(process: Process) -> None:
    before = -1.0
    while (now := process.cpu_seconds()) - before > _IDLE_CPU_SECONDS:
        before = now
        await asyncio.sleep(1)
