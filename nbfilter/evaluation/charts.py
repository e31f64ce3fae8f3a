"""Line charts as inline SVG. Every label is ours, never text from mail."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

COLOURS = ("#1f6fb5", "#d1495b", "#3c8d5a")
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 440, 14, 250


class Axis(NamedTuple):
    title: str
    ticks: dict[float, str]
    """Values and their labels. The first and last are the ends of the axis; points beyond are drawn there."""
    scale: Callable[[float], float] = float

    def place(self, value: float, start: float, end: float) -> float:
        low, high = min(self.ticks), max(self.ticks)
        share = self.scale(min(max(value, low), high)) - self.scale(low)
        return round(start + (end - start) * share / (self.scale(high) - self.scale(low)), 1)


class Line(NamedTuple):
    points: Sequence[tuple[float, float]]
    colour: str
    dots: bool = False


def count_axis(title: str, most: float) -> Axis:
    """From 0 to a round number that is at least `most`."""
    unit = 10 ** max(math.floor(math.log10(max(most, 1) / 5)), 0)
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= most)
    return Axis(title, {n * step: f"{n * step:,}" for n in range(max(math.ceil(most / step), 1) + 1)})


def chart(x: Axis, y: Axis, lines: Sequence[Line]) -> str:
    shapes = []
    for value, label in x.ticks.items():
        at = x.place(value, _LEFT, _RIGHT)
        shapes.append(f'<path class="grid" d="M{at} {_TOP}V{_BOTTOM}"/><text x="{at}" y="266">{label}</text>')
    for value, label in y.ticks.items():
        at = y.place(value, _BOTTOM, _TOP)
        shapes.append(f'<path class="grid" d="M{_LEFT} {at}H{_RIGHT}"/>')
        shapes.append(f'<text class="left" x="{_LEFT - 6}" y="{at + 4}">{label}</text>')
    shapes.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="287">{x.title}</text>')
    shapes.append(f'<text transform="translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{y.title}</text>')
    for line in lines:
        points = dict.fromkeys((x.place(a, _LEFT, _RIGHT), y.place(b, _BOTTOM, _TOP)) for a, b in line.points)
        path = " ".join(f"{a},{b}" for a, b in points)
        shapes.append(f'<polyline stroke="{line.colour}" points="{path}"/>')
        if line.dots:
            shapes += [f'<circle cx="{a}" cy="{b}" r="3" fill="{line.colour}"/>' for a, b in points]
    label = f"{y.title} against {x.title}"
    return f'<svg viewBox="0 0 465 295" role="img" aria-label="{label}">{"".join(shapes)}</svg>'
