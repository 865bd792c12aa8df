"""The rates as a bar chart in SVG."""

from collections.abc import Iterable, Mapping
from html import escape

from benchmarks.loads import LOADS
from benchmarks.throughput import CEILING, OURS, STOCK

_COLOURS = {STOCK: "#d97706", OURS: "#2563eb", CEILING: "#c4c9d1"}
_LEGEND = {STOCK: "kube-scheduler 1.34", OURS: "dra", CEILING: "the three writes alone"}
_WIDTH, _LEFT, _LONGEST_BAR, _TOP, _BAR, _GAP = 820, 260, 470, 70, 17, 16


def draw(rates: Mapping[str, Mapping[str, float]]) -> str:
    """`rates` is by load, then by contender."""
    scale = _LONGEST_BAR / max(rate for each in rates.values() for rate in each.values())
    parts = [text(16, 26, "Pods placed a second", 'font-weight="bold" font-size="15"')]
    for x, contender in zip((_LEFT, _LEFT + 180, _LEFT + 250), _COLOURS, strict=True):
        parts += [_bar(x, 38, 14, contender), text(x + 20, 50, _LEGEND[contender])]
    y = _TOP
    for name, each in rates.items():
        shown = [contender for contender in _COLOURS if contender in each]
        middle = y + len(shown) * _BAR / 2 + 3
        parts.append(text(_LEFT - 10, middle, LOADS[name].title, 'text-anchor="end"'))
        for contender in shown:
            width, label = each[contender] * scale, f"{each[contender]:.0f}"
            if contender == OURS:
                label += f" ({each[OURS] / each[STOCK]:.1f} times)"
            parts += [_bar(_LEFT, y, width, contender), text(_LEFT + width + 6, y + 12, label)]
            y += _BAR
        y += _GAP
    return svg("Pods placed a second, by load", _WIDTH, y, parts)


def svg(title: str, width: int, height: int, parts: Iterable[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
            'font-family="sans-serif" font-size="13" fill="#1f2937">',
            f"<title>{escape(title)}</title>",
            f'<rect width="{width}" height="{height}" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _bar(x: float, y: float, width: float, contender: str) -> str:
    size = f'width="{width:.1f}" height="{_BAR - 3}"'
    return f'<rect x="{x}" y="{y}" {size} fill="{_COLOURS[contender]}"/>'


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'
