"""Replays Alibaba's GPU trace, and prints how much gets allocated. See docs/performance.md.

From the repository's root: .venv/bin/python -m benchmarks.packing FOLDER
"""

import argparse
import gc
import json
import sys
from pathlib import Path

from benchmarks.packing import figures, trace
from benchmarks.packing.bound import bounds
from benchmarks.packing.replay import replay
from dra.api.errors import InputError
from dra.cli.garbage import collect_seldom


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description=__doc__)
    parser.add_argument("folder", type=Path, help="with the trace's CSV files")
    parser.add_argument("--mixes", nargs="+", choices=figures.MIXES, default=figures.MIXES)
    parser.add_argument("--seeds", type=int, default=5, help="how many runs of each mix")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for what it writes")
    parser.add_argument("--manifests", action="store_true", help="only write files for `dra plan`")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    try:
        nodes = trace.read_nodes(arguments.folder)
        mixes = {mix: trace.read_pods(arguments.folder, mix) for mix in arguments.mixes}
        arguments.out.mkdir(parents=True, exist_ok=True)
    except (InputError, OSError) as error:
        sys.exit(str(error))
    if arguments.manifests:
        for mix, pods in mixes.items():
            listed = trace.as_list(nodes, trace.arrivals(pods, nodes, 0))
            (arguments.out / f"{mix}.json").write_text(json.dumps(listed))
        return
    collect_seldom()
    results = {}
    for mix, pods in mixes.items():
        replays, limits = [], []
        for seed in range(arguments.seeds):
            order = trace.arrivals(pods, nodes, seed)
            gc.collect()  # Or a run would pay for the one before it.
            replays.append(run := replay(nodes, order))
            limits.append(bounds(nodes, order))
            progress = f"{run.allocated[-1]:.2f}% in {run.cpu_seconds:.1f} s of CPU"
            print(f"{mix}, seed {seed}: {progress}", file=sys.stderr)
        results[mix] = figures.MixResult(replays, limits)
    print(figures.table(results))
    (arguments.out / "packing.svg").write_text(figures.chart(results))


if __name__ == "__main__":
    main()
