"""What a WebAssembly guest adds to a scheduling cycle, for each node, on a real control plane.

Usage: python benchmarks/wasm.py [GUEST.wasm ...]
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from dra.testing import Cluster, ControlPlane

NODES, CYCLES = 200, 30
IMPORTS = """
(import "k8s.io/scheduler" "currentNodeName" (func $name (param i32 i32) (result i32)))
(import "k8s.io/api" "node" (func $node (param i32 i32 i32 i32) (result i32)))
"""
NAME = "(call $name (i32.const 0) (i32.const 256))"
FILTERS = {
    "returns-at-once": "",
    "reads-the-name": f"(drop {NAME})",
    "reads-the-node": f"(drop (call $node (i32.const 0) {NAME} (i32.const 256) (i32.const 60000)))",
}


async def measure(plane: ControlPlane, files: list[Path]) -> None:
    async with Cluster(plane) as cluster:
        await asyncio.gather(*(cluster.add_node(f"n{number}") for number in range(NODES)))
        profiles = [{"schedulerName": f.stem, "plugins": [{"wasm": f}]} for f in files]
        scheduler = (await cluster.run_scheduler({"profiles": [{}, *profiles]})).program
        uid = (await cluster.add_pod("p1", scheduler="nobody"))["metadata"]["uid"]
        pod = await cluster.wait_for(lambda: scheduler.snapshot.pods[uid].pod)
        baseline = None
        for name, profile in scheduler._profiles.items():
            times: list[float] = []
            while len(times) < CYCLES:
                began = time.thread_time()
                [decision] = profile.plan([pod], time.time()).decisions
                elapsed = time.thread_time() - began
                profile.end_attempt(pod)
                if decision.node:
                    times.append(elapsed)
                elif not (decision.failure and decision.failure.brief):
                    sys.exit(f"{name}: {decision.message(None)}")
                await asyncio.sleep(0.01)
            median = sorted(times)[CYCLES // 2]
            if baseline is None:
                baseline = median
            else:
                print(f"{name:20} {(median - baseline) / NODES * 1e6:6.0f} µs a node")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ControlPlane() as control_plane:
        guests = [Path(folder, f"{name}.wat") for name in FILTERS]
        for guest, body in zip(guests, FILTERS.values(), strict=True):
            guest.write_text(
                f'(module {IMPORTS} (memory (export "memory") 1)'
                f' (func (export "filter") (result i32) {body} (i32.const 0)))'
            )
        asyncio.run(measure(control_plane, [*guests, *map(Path, sys.argv[1:])]))
