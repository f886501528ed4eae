"""Draws each ratio as a bar beside its target, in SVG."""

import math
from collections.abc import Iterable
from html import escape

from results import Result, figure

WIDTH, LEFT, RIGHT, TOP, PITCH = 980, 580, 920, 52, 20
LOWEST, HIGHEST = 1 / 64, 64  # Bars are cut off here.
COLOURS = {"met": "#0072b2", "missed": "#d55e00", "incomplete": "#999999"}


def x_of(ratio: float, within: bool = False) -> int:
    """Better is always to the right, so a ratio of costs is mirrored."""
    position = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST, HIGHEST / LOWEST)
    return round(LEFT + (RIGHT - LEFT) * (1 - position if within else position))


def text(x: int, y: int, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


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
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 8}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH // 2, 18, "middle", caption),
    ]
    for power in range(-6, 7, 2):
        x = x_of(2.0**power)
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="{"#ddd" if power else "#555"}"/>')
        parts.append(text(x, TOP - 10, "middle", f"{'1/' if power < 0 else ''}{2 ** abs(power)}"))
    for i, result in enumerate(shown):
        parts += bar(result, TOP + PITCH * i)
    return "\n".join([*parts, "</svg>\n"])
