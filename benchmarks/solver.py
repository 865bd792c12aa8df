"""Times the solver on hard claims, and a pod's placement in clusters of two sizes.

From the repository's root: .venv/bin/python -m benchmarks.solver
"""

import statistics
import time
from collections.abc import Sequence

from dra import DevicePolicy
from dra.api.claims import ClaimStatus
from dra.devices.policies.topology import TightestSet, TopologySettings
from tests.support.device_bench import NOW, Bench, claim, device, gpus, model, node_slice
from tests.support.hard_claims import HARD
from tests.support.random_devices import GPU, PCIE_ROOT

_REPEATS = 5


def time_hard_claims() -> None:
    print(f"{'claim':56} {'fits':>5} {'steps':>7} {'CPU ms':>7}")
    for name, (resource_slice, claims, _) in HARD.items():
        seconds = []
        for _ in range(_REPEATS):
            bench = Bench.of(resource_slice)  # A new placer remembers no result.
            start = time.process_time()
            survey = bench.survey(*claims)
            seconds.append(time.process_time() - start)
        answer = "?" if survey.undecided else "yes" if survey.fits else "no"
        print(f"{name:56} {answer:>5} {survey.steps:7} {1000 * statistics.median(seconds):7.1f}")


def time_placement(nodes: int, pods: int, policies: Sequence[DevicePolicy] = ()) -> None:
    """Pods that ask for two GPUs on one NUMA node; every GPU has its own UUID."""
    slices = []
    for node in range(nodes):
        devices = gpus(8)
        for own in devices:
            own["attributes"] |= device("", uuid=f"{node}-{own['name']}")["attributes"]
        slices.append(node_slice(f"n{node}", devices))
    bench = Bench.of(*slices, policies=policies)
    claims = [model(claim(f"c{n}", match="numa", gpu=2)) for n in range(pods + 1)]
    seconds = []
    for pending in claims:
        start = time.process_time()
        demand = bench.placer.demand([(pending, bench.classes)], None)
        best, _ = bench.placer.survey(demand, bench.nodes.all).scores[0]
        [allocation] = bench.placer.allocate(demand, next(bench.nodes.names(best)), NOW)
        bench.inventory.hold(pending.replace(status=ClaimStatus(allocation=allocation)))
        seconds.append(time.process_time() - start)
    print(
        f"{nodes} nodes{' under a policy' * bool(policies)}: "
        f"{1000 * seconds[0]:.0f} ms of CPU for the first pod, "
        f"then {1000 * statistics.mean(seconds[1:]):.2f} ms a pod"
    )


if __name__ == "__main__":
    time_hard_claims()
    time_placement(500, 1000)
    time_placement(5000, 1000)
    tightest = TightestSet()
    tightest.settings = TopologySettings(driver=GPU, attributes=[PCIE_ROOT, "numa"])
    time_placement(500, 10, [tightest])
