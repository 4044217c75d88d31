"""Small SVG charts. The same figures give the same bytes, so a committed chart can be checked by generating it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self
from xml.etree.ElementTree import Element, SubElement, tostring

# Okabe and Ito's, which stay distinct under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")

_INK, _GRID = "#24292f", "#e3e6ea"
_FONT, _LETTER = 12, 6.6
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
    """Of the places 0, 1, 2 and so on, in place of numbers."""

    @classmethod
    def around(cls, title: str, values: Iterable[float], scale: Literal["linear", "log"] = "linear") -> Self:
        low, *_, high = sorted([*values] * 2)
        if scale == "log":
            return cls(title, low / 1.6, high * 1.6, scale)
        margin = (high - low) / 15 or abs(high) / 100 or 1
        return cls(title, low - margin, high + margin)

    def share(self, value: float) -> float:
        """How far along the axis `value` lies."""
        low, place, high = map(_SCALES[self.scale], (self.low, value, self.high))
        return (place - low) / (high - low)

    def ticks(self) -> list[tuple[float, str]]:
        if self.names:
            return list(enumerate(self.names))
        if self.scale == "linear":
            rough = (self.high - self.low) / 6
            step = min(each for each in _round_numbers(rough, rough * 10) if each >= rough)
            values = [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        else:
            values = [0.0] * (self.scale == "log1p") + _round_numbers(max(self.low, self.scale == "log1p"), self.high)
        return [(value, f"{value:,.6g}") for value in values if self.low <= value <= self.high]


def _round_numbers(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [digit * 10.0**power for power in powers for digit in (1, 2, 5)]


class Chart:
    def __init__(self, description: str, x: Axis, y: Axis, width: int = 720, height: int = 400) -> None:
        self.x, self.y, self.width, self.height = x, y, width, height
        self._taken: list[tuple[float, float, float]] = []
        frame = {"viewBox": f"0 0 {width} {height}", "width": str(width), "role": "img", "font-size": str(_FONT)}
        self._root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", **frame})
        SubElement(self._root, "title").text = _printable(description)
        self._add("rect", width=width, height=height, fill="white")
        for value, name in x.ticks():
            self.line([(value, y.low), (value, y.high)], _GRID, 1)
            self._text(name, self._place((value, y.low))[0], height - _BOTTOM + 16, "middle")
        for value, name in y.ticks():
            self.line([(x.low, value), (x.high, value)], _GRID, 1)
            self._text(name, _LEFT - 6, self._place((x.low, value))[1] + 4, "end")
        self._text(x.title, (_LEFT + width - _RIGHT) / 2, height - 8, "middle")
        self._text(y.title, (_BOTTOM - height - _TOP) / 2, 14, "middle").set("transform", "rotate(-90)")

    def line(self, points: Iterable[Point], colour: str, width: float = 1.5, opacity: float = 1) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in map(self._place, points))
        self._add("polyline", points=path, fill="none", stroke=colour, stroke_width=width, opacity=opacity)

    def dot(self, point: Point, colour: str, hint: str, radius: float = 4, opacity: float = 1) -> None:
        """`hint` shows when the pointer rests on it."""
        x, y = self._place(point)
        SubElement(self._add("circle", cx=x, cy=y, r=radius, fill=colour, opacity=opacity), "title").text = _printable(
            hint
        )
        self._taken.append((x - radius, x + radius, y + _FONT / 3))

    def label(self, point: Point, text: str, colour: str = _INK) -> None:
        """Beside `point`, as near as the dots and labels already there allow."""
        (x, y), length = self._place(point), len(text) * _LETTER
        starts = [start for start in (x + 7, x - 7 - length) if _LEFT <= start <= self.width - length] or [_LEFT]
        spots = [(start, y + 4 + rise) for rise in (0, -9, 9, -_FONT * 1.5, _FONT * 1.5) for start in starts]

        def overlaps(spot: Point) -> int:
            left, base = spot
            return sum(a < left + length and left < b and abs(base - other) < _FONT for a, b, other in self._taken)

        left, base = min(spots, key=overlaps)
        self._text(text, *((left, base, "start") if left > x else (left + length, base, "end"))).set("fill", colour)
        self._taken.append((left, left + length, base))

    def svg(self) -> str:
        return tostring(self._root, encoding="unicode")

    def _place(self, point: Point) -> Point:
        across, up = self.width - _LEFT - _RIGHT, self.height - _TOP - _BOTTOM
        return _LEFT + across * self.x.share(point[0]), _TOP + up * (1 - self.y.share(point[1]))

    def _text(self, text: str, x: float, y: float, anchor: str) -> Element:
        element = self._add("text", x=x, y=y, text_anchor=anchor, fill=_INK)
        element.text = _printable(text)
        return element

    def _add(self, tag: str, **attributes: str | float) -> Element:
        written = {key: each if isinstance(each, str) else f"{round(each, 1):g}" for key, each in attributes.items()}
        element = SubElement(self._root, tag, {key.replace("_", "-"): each for key, each in written.items()})
        element.tail = "\n"
        return element


def _printable(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in text)
