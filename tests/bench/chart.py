"""Draws, in SVG, each ratio as a bar beside its target, and the sweep's ratios against size."""

import math
import statistics
from collections.abc import Iterable
from html import escape

from results import Result, figure
from sweep import Size

WIDTH, LEFT, RIGHT, TOP, PITCH = 980, 580, 920, 52, 20
LOWEST, HIGHEST = 1 / 64, 64  # Bars are cut off here.
COLOURS = {"met": "#0072b2", "missed": "#d55e00", "incomplete": "#999999"}


def x_of(ratio: float, within: bool = False) -> int:
    """Better is always to the right, so a ratio of costs is mirrored."""
    position = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST, HIGHEST / LOWEST)
    return round(LEFT + (RIGHT - LEFT) * (1 - position if within else position))


def text(x: int, y: int, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def frame(height: int, caption: str) -> list[str]:
    return [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH // 2, 18, "middle", caption),
    ]


def power_of_two(power: int) -> str:
    return f"{'1/' if power < 0 else ''}{2 ** abs(power)}"


def bar(result: Result, y: int) -> list[str]:
    bound, within = result.target
    assert bound is not None
    even, end, goal = x_of(1), x_of(result.ratio, within), x_of(bound, within)
    label = figure(1 / result.ratio if within else result.ratio) if result.ratio else "no cost"
    return [
        text(LEFT - 8, y + 11, "end", f"{result.title.partition(':')[0]} \N{MIDDLE DOT} {result.peer}"),
        f'<rect x="{min(even, end)}" y="{y}" width="{max(abs(end - even), 1)}" height="14" '
        f'fill="{COLOURS[result.verdict]}"/>',
        f'<path d="M{goal} {y - 2}v18" stroke="black" stroke-width="2"/>',
        text(RIGHT + 8, y + 11, "start", label),
    ]


def draw(results: Iterable[Result]) -> str:
    shown = [result for result in results if result.ratios and result.target.bound is not None]
    bottom = TOP + PITCH * len(shown)
    caption = "The other's cost over tensord's: right of 1, tensord wins. A black tick is the target; orange misses it."
    parts = frame(bottom + 8, caption)
    for power in range(-6, 7, 2):
        x = x_of(2.0**power)
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="{"#ddd" if power else "#555"}"/>')
        parts.append(text(x, TOP - 10, "middle", power_of_two(power)))
    for i, result in enumerate(shown):
        parts += bar(result, TOP + PITCH * i)
    return "\n".join([*parts, "</svg>\n"])


def y_of(ratio: float) -> int:
    """The sweep's dots are cut off at 1/8 and at 32."""
    return round(TOP + 45 * (5 - min(max(math.log2(ratio), -3), 5)))


def draw_sweep(ratios: dict[Size, list[float]]) -> str:
    caption = (
        "The better peer's time over tensord's: above 1, tensord wins. "
        "A dot is a case, the line is the geometric mean, and a black tick is its target."
    )
    left, bottom = 60, y_of(1 / 8)
    parts, means = frame(bottom + 36, caption), []
    for power in range(-3, 6):
        y = y_of(2.0**power)
        parts.append(f'<path d="M{left} {y}H{RIGHT + 30}" stroke="{"#ddd" if power else "#555"}"/>')
        parts.append(text(left - 8, y + 4, "end", power_of_two(power)))
    for size in filter(ratios.get, ratios):
        x, mean = round(left + 40 + 61 * math.log2(size.n_bytes / 4096)), statistics.geometric_mean(ratios[size])
        for i, ratio in enumerate(ratios[size]):
            colour = COLOURS["met" if ratio >= 1 else "missed"]
            parts.append(f'<circle cx="{x - 9 + 2 * (i % 10)}" cy="{y_of(ratio)}" r="2" fill="{colour}" opacity=".5"/>')
        if size.least_mean:
            parts.append(f'<path d="M{x - 18} {y_of(size.least_mean)}h36" stroke="black" stroke-width="2"/>')
        parts.append(text(x, bottom + 22, "middle", f"{size.name}: {figure(mean)}"))
        means.append(f"{x},{y_of(mean)}")
    line = f'<polyline points="{" ".join(means)}" fill="none" stroke="{COLOURS["met"]}" stroke-width="2.5"/>'
    return "\n".join([*parts, line, "</svg>\n"])
