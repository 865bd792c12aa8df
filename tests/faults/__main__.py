"""The long run: `python -m tests.faults`. Exits 1 on a violation."""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from pathlib import Path

from dra.testing.binaries import NEWEST
from tests.faults.storm import storm


async def main():
    parser = argparse.ArgumentParser(description="Inject faults, and check what must hold.")
    parser.add_argument("--kubernetes", default=NEWEST)
    parser.add_argument("--faults", type=int, default=200, help="at least so many")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--own", action="store_true", help="beside kube-scheduler, with the fence")
    parser.add_argument("--gangs", action="store_true", help="nearly all that arrives is a gang")
    options = parser.parse_args()
    folder, began = Path(tempfile.mkdtemp(prefix="dra-faults-")), time.monotonic()
    print(f"Kubernetes {options.kubernetes}, seed {options.seed}, logs in {folder}", flush=True)
    async with storm(options.kubernetes, folder, options.seed, own=options.own) as run:
        print(f"Leases last {run.lease_seconds} s", flush=True)
        violations = []
        if options.gangs:
            run.workload.gang_share = 0.9
        while run.struck.total() < options.faults and not violations:
            await run.round()
            violations = await run.violations()
            print(f"{run.struck.total()} faults after {time.monotonic() - began:.0f} s", flush=True)
        await run.end()
        violations = await run.violations()
    for name, count in (*sorted(run.struck.items()), *run.work_done().items()):
        print(f"{count:6}  {name}")
    print(f"{len(violations)} violations in {run.struck.total()} faults", *violations, sep="\n")
    if not violations:
        shutil.rmtree(folder)
    return 1 if violations else 0


sys.exit(asyncio.run(main()))
