"""The results beside the published ones, as a table and as a chart in SVG."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from benchmarks.chart import svg, text
from benchmarks.packing.bound import Bounds
from benchmarks.packing.replay import Replay

MIXES = ("default", "gpuspec33", "multigpu50", "gpushare100")
# Allocated at 100% and at 130% of demand, for each mix. Means of the authors' ten seeds, in Weng
# and others, "Beware of Fragmentation", USENIX ATC 2023.
PUBLISHED = {
    "Best fit": dict(
        zip(MIXES, [(92.9, 93.1), (80.4, 93.1), (95.6, 95.7), (84.6, 85.0)], strict=True)
    ),
    "FGD": dict(zip(MIXES, [(95.2, 95.4), (87.8, 94.6), (97.1, 97.2), (86.6, 86.9)], strict=True)),
}
_POINTS = (100, 130)

_COLOURS = {"dra": "#2563eb", "FGD": "#d97706", "Best fit": "#6b7280", "Bound, in turn": "#16a34a"}
_WIDTH, _HEIGHT, _LEFT, _TOP, _PANEL, _GAP, _TALL = 820, 350, 46, 80, 168, 28, 220
# Both axes start here.
_LEAST = 80


class MixResult(NamedTuple):
    """One of each for each seed."""

    replays: Sequence[Replay]
    bounds: Sequence[Bounds]

    def allocated(self, demand: int) -> float:
        return mean(each.allocated[demand] for each in self.replays)

    def span(self) -> str:
        last = [each.allocated[-1] for each in self.replays]
        return f"{min(last):.1f} to {max(last):.1f}"


def table(results: Mapping[str, MixResult]) -> str:
    own = results.values()
    rows = {
        "Allocated at 100% / 130%": [f"`{mix}`" for mix in results],
        "---": ["--:"] * len(results),
        **{
            name: [" / ".join(map(str, means[mix])) for mix in results]
            for name, means in PUBLISHED.items()
        },
        "`dra`": [" / ".join(f"{r.allocated(demand):.1f}" for demand in _POINTS) for r in own],
        "Its range at 130%": [r.span() for r in own],
        "Bound, in turn": [f"{mean(each.in_turn for each in r.bounds):.1f}" for r in own],
        "Bound, choosing": [f"{mean(each.choosing for each in r.bounds):.1f}" for r in own],
        "CPU seconds a run": [f"{mean(each.cpu_seconds for each in r.replays):.0f}" for r in own],
    }
    return "\n".join(f"| {' | '.join([name, *cells])} |" for name, cells in rows.items())


def chart(results: Mapping[str, MixResult]) -> str:
    title = "GPUs allocated, in percent"
    parts = [text(16, 26, title, 'font-weight="bold" font-size="15"')]
    for number, (name, colour) in enumerate(_COLOURS.items()):
        x = _LEFT + 100 * number
        parts += [_dot(x, 44, colour), text(x + 10, 49, name)]
    for number, (mix, result) in enumerate(results.items()):
        parts += _panel(_LEFT + number * (_PANEL + _GAP), mix, result)
    parts += (
        text(_LEFT - 8, _y(n) + 4, str(n), 'text-anchor="end"') for n in range(_LEAST, 101, 5)
    )
    parts.append(text(_LEFT, _HEIGHT - 10, "GPUs asked for, in percent"))
    return svg(title, _WIDTH, _HEIGHT, parts)


def _panel(left: int, mix: str, result: MixResult) -> Iterator[str]:
    most = _POINTS[-1]

    def x(demand: int) -> float:
        return left + _PANEL * (demand - _LEAST) / (most - _LEAST)

    def line(points: Sequence[tuple[int, float]], colour: str, width: int) -> str:
        path = " ".join(f"{x(demand):.1f},{_y(value):.1f}" for demand, value in points)
        return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'

    yield text(left, _TOP - 8, mix, 'font-weight="bold"')
    for level in range(_LEAST, 101, 5):
        yield line([(_LEAST, level), (most, level)], "#e5e7eb", 1)
    for demand in (_LEAST, *_POINTS):
        anchor = {_LEAST: "start", most: "end"}.get(demand, "middle")
        yield text(x(demand), _TOP + _TALL + 18, str(demand), f'text-anchor="{anchor}"')
    bound = mean(each.in_turn for each in result.bounds)
    yield line([(_POINTS[0], bound), (most, bound)], _COLOURS["Bound, in turn"], 2)
    curve = [(demand, result.allocated(demand)) for demand in range(_LEAST, most + 1)]
    yield line([point for point in curve if point[1] >= _LEAST - 0.5], _COLOURS["dra"], 2)
    for name, means in PUBLISHED.items():
        for demand, value in zip(_POINTS, means[mix], strict=True):
            yield _dot(x(demand), _y(value), _COLOURS[name])


def _y(allocated: float) -> float:
    return _TOP + _TALL * (100 - allocated) / (100 - _LEAST)


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{colour}"/>'
