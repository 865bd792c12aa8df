"""`make bench`: runs measurements, and prints their medians. See docs/performance.md."""

import argparse
import json
import math
import os
import platform
import sys
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from benchmarks import (
    backlogs,
    chart,
    commands,
    fabric,
    gangs,
    negotiation,
    report,
    strain,
    throughput,
    victims,
)
from benchmarks.loads import LOADS
from benchmarks.rig import Figures, InvalidRun
from benchmarks.throughput import CEILING, OURS, STOCK, TRACED, WITH_QUOTAS
from dra.api.errors import InputError

Run = Callable[[], Coroutine[Any, Any, Figures]]

_TABLE = [*(name for name, load in LOADS.items() if load.target), report.LATENCY]


def measurements(scale: float) -> dict[str, dict[str, Run]]:
    """By name, then by contender."""

    def sized(number: int, least: int = 10) -> int:
        return max(round(number * scale), least)

    def backlog(name: str, *contenders: str, teams: int = 0) -> dict[str, Run]:
        # In whole fours, since three nodes in four have just enough devices for `two`.
        nodes = 4 * max(math.ceil(LOADS[name].nodes * scale / 4), 3)
        load = replace(LOADS[name], nodes=nodes, pods=sized(LOADS[name].pods), teams=teams)
        return {each: partial(throughput.measure, load, each) for each in contenders}

    samples = sized(11, 1)
    evictions = partial(victims.measure, 20, sized(120, 20))
    return {
        **{
            name: backlog(name, STOCK, OURS, *([CEILING] if load.target else []))
            for name, load in LOADS.items()
        },
        report.LATENCY: {
            STOCK: partial(negotiation.latencies, "1.30", samples, stock=True),
            OURS: partial(negotiation.latencies, "1.30", samples),
        },
        "latency-1.34": {OURS: partial(negotiation.latencies, "1.34", samples)},
        **{f"fabric-{v}": {OURS: partial(fabric.burst, v, sized(50))} for v in ("1.30", "1.34")},
        "tracing": backlog("two", OURS, TRACED),
        "quotas": backlog("two", OURS, WITH_QUOTAS, teams=sized(200, 2)),
        "burst": {
            each: partial(negotiation.burst, sized(1000), stock=each == STOCK)
            for each in (STOCK, OURS)
        },
        "churn": {OURS: partial(strain.churn, sized(500), sized(5000), sized(50, 2))},
        **{
            f"backlog-{name}": {
                OURS: partial(backlogs.measure, waiting, sized(200), sized(3000), 5)
            }
            for name, waiting in backlogs.BACKLOGS.items()
        },
        "victims": {OURS: partial(evictions, victims.TWO_TIERS)},
        "victims-tiers": {OURS: partial(evictions, victims.THREE_TIERS)},
        "victims-abrupt": {OURS: partial(evictions, victims.TWO_TIERS, abrupt=True)},
        "gang-decide": {OURS: partial(gangs.decide, sized(5000), sized(512, 4))},
        "gang-bind": {
            each: partial(gangs.bind, sized(5000), sized(512, 4), each)
            for each in (gangs.GANG, gangs.LONE)
        },
        "gangs-waiting": {OURS: partial(gangs.waiting, sized(5000, 64), sized(200), 16, 5)},
        "gangs-unlike": {OURS: partial(gangs.waiting, sized(500, 64), sized(200), 16, 3, True)},
        "preemption": {OURS: partial(strain.preemption, sized(500), sized(50, 2))},
        "lingering": {OURS: partial(strain.preemption, sized(500), sized(100, 2), lingering=True)},
        "start-up": {OURS: partial(strain.start_up, sized(5000), sized(20_000))},
        "cycles": {OURS: partial(strain.cycles, sized(500), sized(20_000))},
        "status": {OURS: partial(commands.status, sized(2000), sized(8000))},
        "plan-uuid": {OURS: partial(commands.growth, commands.by_uuid, sized(2000), 0)},
        "plan-urgent": {OURS: partial(commands.growth, commands.nobody_to_evict, sized(2000), 1)},
        "plan-refused": {OURS: commands.refusal},
    }


def parse_arguments() -> argparse.Namespace:
    known = measurements(1)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"table (the default), all, {', '.join(known)}")
    add("--repeats", type=int, default=3, help="runs of each contender (3)")
    add(
        "--only",
        action="append",
        choices=[STOCK, OURS, CEILING, TRACED, WITH_QUOTAS],
        help="a contender",
    )
    add("--scale", type=float, default=1.0, help="a factor for all sizes, to try the harness")
    add("--out", type=Path, default=Path("build/bench"), help="for results.json and chart.svg")
    arguments = parser.parse_args()
    groups = {"table": _TABLE, "all": list(known)}
    given = arguments.names or ["table"]
    arguments.names = list(dict.fromkeys(n for each in given for n in groups.get(each, [each])))
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"there is no measurement {unknown[0]!r}; --help lists them")
    if arguments.repeats < 1 or not 0 < arguments.scale <= 10:
        parser.error("--repeats must be at least 1, and --scale above 0 and at most 10")
    if sys.platform != "linux":
        parser.error("it reads /proc, so it needs Linux")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot use --out {arguments.out}: {error.strerror}")
    return arguments


def run_all(arguments: argparse.Namespace, results: report.Results) -> None:
    """Contenders take turns, so that a change in the machine's load falls on all of them."""
    known = measurements(arguments.scale)
    for repeat in range(1, arguments.repeats + 1):
        for name in arguments.names:
            for contender, run in known[name].items():
                if arguments.only and contender not in arguments.only:
                    continue
                print(f"{name}, {contender}, run {repeat}:", end=" ", file=sys.stderr, flush=True)
                began = time.monotonic()
                figures = uvloop.run(run())  # The ceiling gets the scheduler's loop.
                results.setdefault(name, {}).setdefault(contender, []).append(figures)
                shown = "; ".join(f"{key} {report.number(n)}" for key, n in figures.items())
                print(f"{shown} (took {time.monotonic() - began:.0f} s)", file=sys.stderr)


def write_up(arguments: argparse.Namespace, results: report.Results) -> None:
    setting = (
        f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, "
        f"Python {platform.python_version()}, scale {arguments.scale:g}"
    )
    print(f"\n{setting}", "", *report.details(results), sep="\n")
    for table in map(list, (report.headline(results), report.comparisons(results))):
        if table[2:]:
            print("", *table, sep="\n")
    record = json.dumps({"setting": setting, "results": results}, indent=1)
    (arguments.out / "results.json").write_text(record + "\n")
    if rates := report.rates(results):
        (arguments.out / "chart.svg").write_text(chart.draw(rates))
        print(f"\nThe chart is in {arguments.out / 'chart.svg'}")


def main() -> None:
    """What was measured before a failure or Ctrl-C is still written up."""
    arguments = parse_arguments()
    results: report.Results = {}
    try:
        run_all(arguments, results)
    except (InvalidRun, InputError, TimeoutError) as error:
        sys.exit(f"failed: {str(error) or 'it did not finish in time'}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if results:
            write_up(arguments, results)


if __name__ == "__main__":
    main()
