"""From every run's figures to medians, ratios and Markdown."""

import statistics
from collections.abc import Iterator, Sequence

from benchmarks.gangs import GANG, LONE
from benchmarks.loads import LOADS
from benchmarks.rig import Figures
from benchmarks.throughput import CEILING, OURS, STOCK, TRACED, WITH_QUOTAS

# By measurement, then by contender: each run's figures.
Results = dict[str, dict[str, list[Figures]]]

RATE, CPU, MEMORY = "pods/s", "CPU ms a pod", "peak MiB"
LATENCY, ONE_CLAIM, LATENCY_TARGET = "latency-1.30", "one claim, ms", 10


def median(runs: Sequence[Figures], figure: str) -> float:
    return statistics.median(run[figure] for run in runs)


def rates(results: Results) -> dict[str, dict[str, float]]:
    """By load, then by contender: for the loads that both schedulers have run."""
    return {
        name: {contender: median(runs, RATE) for contender, runs in results[name].items()}
        for name in LOADS
        if results.get(name, {}).keys() >= {STOCK, OURS}
    }


def headline(results: Results) -> Iterator[str]:
    yield f"| Load | {STOCK} | {OURS} | Ratio | Target | Ceiling | Of the ceiling |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for name, rate in rates(results).items():
        load, ceiling = LOADS[name], rate.get(CEILING)
        cells = [
            load.title,
            *(f"{number(rate[contender])} {RATE}" for contender in (STOCK, OURS)),
            *_against(rate[OURS] / rate[STOCK], load.target),
            *((f"{ceiling:.0f} {RATE}", f"{rate[OURS] / ceiling:.0%}") if ceiling else ("", "")),
        ]
        yield f"| {' | '.join(cells)} |"
    if results.get(LATENCY, {}).keys() >= {STOCK, OURS}:
        stock, ours = (median(results[LATENCY][each], ONE_CLAIM) for each in (STOCK, OURS))
        ratio = " | ".join(_against(stock / ours, LATENCY_TARGET))
        title = "One negotiated claim on 1.30"
        yield f"| {title} | {number(stock)} ms | {number(ours)} ms | {ratio} | | |"


def comparisons(results: Results) -> Iterator[str]:
    """The other targets that compare two medians."""

    def ratio(figure: str, *both: tuple[str, str]) -> float:
        """0 unless both have run."""
        above, below = (results.get(name, {}).get(contender) for name, contender in both)
        return median(above, figure) / median(below, figure) if above and below else 0

    def row(title: str, value: str, target: str, met: bool) -> str:
        return f"| {title} | {value} | {target}{'' if met else ', missed'} |"

    yield f"| Of {OURS} | Measured | Target |"
    yield "|---|--:|--:|"
    if cpu := ratio(CPU, ("large", OURS), ("two", OURS)):
        yield row("CPU a pod, 5,000 nodes over 500", f"{cpu:.2f}", "at most 2", cpu <= 2)
    if memory := ratio(MEMORY, ("large", OURS), ("large", STOCK)):
        title = f"Peak memory at 5,000 nodes, over {STOCK}'s"
        yield row(title, f"{memory:.2f}", "under 1", memory < 1)
    if kept := ratio(RATE, ("tracing", TRACED), ("tracing", OURS)):
        yield row("Throughput lost to tracing", f"{1 - kept:.1%}", "under 15%", kept > 0.85)
    if kept := ratio(RATE, ("quotas", WITH_QUOTAS), ("quotas", OURS)):
        yield row("Throughput lost to 200 quotas", f"{1 - kept:.1%}", "at most 10%", kept >= 0.9)
    if kept := ratio(RATE, ("gang-bind", GANG), ("gang-bind", LONE)):
        yield row("A gang's rate, over lone pods'", f"{kept:.0%}", "at least 80%", kept >= 0.8)


def details(results: Results) -> Iterator[str]:
    yield "| Measurement | Of | Figure | Median | Range | Runs |"
    yield "|---|---|---|--:|--:|--:|"
    for name, contenders in results.items():
        for contender, runs in contenders.items():
            for figure in runs[0]:
                values = [run[figure] for run in runs]
                spread = f"{number(min(values))} to {number(max(values))}" if runs[1:] else ""
                cells = name, contender, figure, number(median(runs, figure)), spread, len(runs)
                yield f"| {' | '.join(map(str, cells))} |"


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _against(ratio: float, target: int | None) -> tuple[str, str]:
    return f"{ratio:.1f}", f"{target}{'' if ratio >= target else ', missed'}" if target else ""
