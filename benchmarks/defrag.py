"""`python -m benchmarks.defrag`: moves on a large cluster whose free GPUs are scattered."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from dra.api.gangs import GANG_LABEL, SIZE_ANNOTATION, WITHIN_ANNOTATION
from dra.testing.shapes import Object

_DRIVER, _API = "gpu.example.com", "resource.k8s.io/v1"
_GPUS, _NODES_PER_RACK = 8, 20
# What waits, as (pods, GPUs each, whether they are a gang within a rack).
CASES = {
    "pod": [(1, 8, False)],
    "gang": [(16, 8, True)],
    "backlog": [(16, 8, True), (8, 8, True), (100, 8, False), (100, 4, False)],
    # More than can be done in the time.
    "flood": [(2000, 8, False)],
}


def _object(
    api: str, kind: str, name: str, metadata: Object | None = None, **fields: object
) -> Object:
    return {
        "apiVersion": api,
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
    } | fields


def _pod(
    name: str, gpus: int, metadata: Object, node: str = "", first: int = 0
) -> Iterator[Object]:
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": gpus}}
    claim = _object(_API, "ResourceClaim", name, spec={"devices": {"requests": [request]}})
    if node:
        results = [
            {"request": "gpu", "driver": _DRIVER, "pool": node, "device": f"gpu-{number}"}
            for number in range(first, first + gpus)
        ]
        claim["status"] = {"allocation": {"devices": {"results": results}}}
    yield claim
    spec = {
        "nodeName": node,
        "containers": [{"name": "main", "resources": {"requests": {"cpu": 4 * gpus}}}],
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": f"gpus-{gpus}"}],
    }
    status = {
        "phase": "Running" if node else "Pending",
        "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}],
    }
    yield _object("v1", "Pod", name, metadata, spec=spec, status=status)


def scattered(nodes: int, seed: int = 1) -> Iterator[Object]:
    """Each node has one to three GPUs free. One pod in ten has no controller."""
    rng = random.Random(seed)
    yield _object(_API, "DeviceClass", "gpu", spec={})
    for number in range(nodes):
        node, labels = f"n{number}", {"rack": f"r{number // _NODES_PER_RACK}"}
        room = {"allocatable": {"cpu": 64, "memory": "1Ti", "pods": 110}}
        yield _object("v1", "Node", node, {"labels": labels}, status=room)
        devices = [{"name": f"gpu-{n}"} for n in range(_GPUS)]
        pool = {"name": node, "resourceSliceCount": 1}
        spec = {"driver": _DRIVER, "nodeName": node, "pool": pool, "devices": devices}
        yield _object(_API, "ResourceSlice", node, spec=spec)
        used, wanted = 0, rng.randint(_GPUS - 3, _GPUS - 1)
        while used < wanted:
            gpus = min(rng.choice((1, 1, 2, 2, 4)), wanted - used)
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
            owners = [owner | {"name": f"app-{rng.randrange(500)}"}] * (rng.random() < 0.9)
            yield from _pod(f"{node}-{used}", gpus, {"ownerReferences": owners}, node, used)
            used += gpus


def waiting(case: str) -> Iterator[Object]:
    for job, (pods, gpus, is_gang) in enumerate(CASES[case]):
        annotations = {SIZE_ANNOTATION: str(pods), WITHIN_ANNOTATION: "rack"}
        gang = {"labels": {GANG_LABEL: f"job-{job}"}, "annotations": annotations}
        for number in range(pods):
            yield from _pod(f"job-{job}-{number}", gpus, gang if is_gang else {})


def measure(case: str, nodes: int) -> str:
    """The whole command, with the reading of its file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.json")
        path.write_text(json.dumps([*scattered(nodes), *waiting(case)]))
        command = [sys.executable, "-c", "from dra.cli.app import main; main()", "defrag", "-f"]
        began, before = time.monotonic(), getrusage(RUSAGE_CHILDREN)
        done = subprocess.run([*command, path], capture_output=True, text=True, check=False)
        seconds, after = time.monotonic() - began, getrusage(RUSAGE_CHILDREN)
    if not done.stdout:
        sys.exit(f"failed: {done.stderr}")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{case}: {seconds:.0f} s ({cpu:.0f} CPU s). {done.stdout.splitlines()[-1]}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.defrag", description=__doc__)
    parser.add_argument("--only", action="append", choices=CASES)
    parser.add_argument("--nodes", type=int, default=5000)
    arguments = parser.parse_args()
    for case in arguments.only or CASES:
        print(measure(case, arguments.nodes), flush=True)


if __name__ == "__main__":
    main()
