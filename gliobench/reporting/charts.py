"""Small SVG charts. The same data gives the same bytes, so a committed chart can be checked by regenerating it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self
from xml.etree.ElementTree import Element, SubElement, tostring

# The Okabe-Ito palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

_INK, _GRID = "#24292f", "#e3e6ea"
_FONT_SIZE, _LETTER_WIDTH = 12, 6.6
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 18, 14, 44
_SCALES: dict[str, Callable[[float], float]] = {"linear": float, "log": math.log, "log1p": math.log1p}

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    scale: Literal["linear", "log", "log1p"] = "linear"
    names: Sequence[str] = ()
    """Tick labels for the positions 0, 1, 2 and so on, shown instead of numbers."""

    @classmethod
    def around(cls, title: str, values: Iterable[float], scale: Literal["linear", "log"] = "linear") -> Self:
        ordered = sorted(values)
        low, high = ordered[0], ordered[-1]
        if scale == "log":
            return cls(title, low / 1.6, high * 1.6, scale)
        margin = (high - low) / 15 or abs(high) / 100 or 1
        return cls(title, low - margin, high + margin)

    def fraction(self, value: float) -> float:
        """How far along the axis `value` lies, from 0 to 1."""
        low, place, high = map(_SCALES[self.scale], (self.low, value, self.high))
        return (place - low) / (high - low)

    def ticks(self) -> list[tuple[float, str]]:
        if self.names:
            return list(enumerate(self.names))
        if self.scale == "linear":
            rough = (self.high - self.low) / 6
            step = min(candidate for candidate in _round_numbers(rough, rough * 10) if candidate >= rough)
            values = [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        elif self.scale == "log1p":
            values = [0.0, *_round_numbers(max(self.low, 1), self.high)]
        else:
            values = _round_numbers(self.low, self.high)
        return [(value, f"{value:,.6g}") for value in values if self.low <= value <= self.high]


def _round_numbers(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [digit * 10.0**power for power in powers for digit in (1, 2, 5)]


class Chart:
    def __init__(self, description: str, x: Axis, y: Axis, width: int = 720, height: int = 400) -> None:
        self.x, self.y, self.width, self.height = x, y, width, height
        self._occupied: list[tuple[float, float, float]] = []
        frame = {"viewBox": f"0 0 {width} {height}", "width": str(width), "role": "img", "font-size": str(_FONT_SIZE)}
        self._root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", **frame})
        SubElement(self._root, "title").text = _printable(description)
        self._add("rect", width=width, height=height, fill="white")
        for value, name in x.ticks():
            self.line([(value, y.low), (value, y.high)], _GRID, 1)
            self._text(name, self._to_pixels((value, y.low))[0], height - _BOTTOM + 16, "middle")
        for value, name in y.ticks():
            self.line([(x.low, value), (x.high, value)], _GRID, 1)
            self._text(name, _LEFT - 6, self._to_pixels((x.low, value))[1] + 4, "end")
        self._text(x.title, (_LEFT + width - _RIGHT) / 2, height - 8, "middle")
        self._text(y.title, (_BOTTOM - height - _TOP) / 2, 14, "middle").set("transform", "rotate(-90)")

    def line(self, points: Iterable[Point], colour: str, width: float = 1.5, opacity: float = 1) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in map(self._to_pixels, points))
        self._add("polyline", points=path, fill="none", stroke=colour, stroke_width=width, opacity=opacity)

    def dot(self, point: Point, colour: str, tooltip: str, radius: float = 4, opacity: float = 1) -> None:
        """Draw a dot that shows `tooltip` on hover."""
        x, y = self._to_pixels(point)
        circle = self._add("circle", cx=x, cy=y, r=radius, fill=colour, opacity=opacity)
        SubElement(circle, "title").text = _printable(tooltip)
        self._occupied.append((x - radius, x + radius, y + _FONT_SIZE / 3))

    def label(self, point: Point, text: str, colour: str = _INK) -> None:
        """Write `text` beside `point`, where it overlaps the fewest dots and labels."""
        (x, y), length = self._to_pixels(point), len(text) * _LETTER_WIDTH
        starts = [start for start in (x + 7, x - 7 - length) if _LEFT <= start <= self.width - length] or [_LEFT]
        spots = [(start, y + 4 + rise) for rise in (0, -9, 9, -_FONT_SIZE * 1.5, _FONT_SIZE * 1.5) for start in starts]

        def overlaps(spot: Point) -> int:
            left, base = spot
            return sum(
                other_left < left + length and left < other_right and abs(base - other_base) < _FONT_SIZE
                for other_left, other_right, other_base in self._occupied
            )

        left, base = min(spots, key=overlaps)
        self._text(text, *((left, base, "start") if left > x else (left + length, base, "end"))).set("fill", colour)
        self._occupied.append((left, left + length, base))

    def svg(self) -> str:
        return tostring(self._root, encoding="unicode")

    def _to_pixels(self, point: Point) -> Point:
        across, up = self.width - _LEFT - _RIGHT, self.height - _TOP - _BOTTOM
        return _LEFT + across * self.x.fraction(point[0]), _TOP + up * (1 - self.y.fraction(point[1]))

    def _text(self, text: str, x: float, y: float, anchor: str) -> Element:
        element = self._add("text", x=x, y=y, text_anchor=anchor, fill=_INK)
        element.text = _printable(text)
        return element

    def _add(self, tag: str, **attributes: str | float) -> Element:
        written = {
            key: value if isinstance(value, str) else f"{round(value, 1):g}" for key, value in attributes.items()
        }
        element = SubElement(self._root, tag, {key.replace("_", "-"): value for key, value in written.items()})
        element.tail = "\n"
        return element


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
