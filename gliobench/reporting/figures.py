"""The style of every figure, and its bytes as SVG, PDF or PNG. Import this only to draw: matplotlib is slow to load.

The same data gives the same bytes, so a committed figure can be checked by regenerating it. Nothing here touches
pyplot, so the caller's backend and open figures stay as they are.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

COLUMN_INCHES = 3.4
# The Okabe-Ito palette, which colour-blind readers can tell apart. Its yellow is too faint on white.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")

_SCREEN_ZOOM = 1.4  # print sizes are small on a screen
_MARKERS = "osD^vP<X>p"
_STYLE: dict[str, Any] = {
    "font.family": "DejaVu Sans",  # it ships with matplotlib
    "font.size": 7,
    "text.parse_math": False,  # a name may hold dollar signs
    "text.hinting": "no_hinting",
    "axes.titlesize": 7.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e3e6ea",
    "grid.linewidth": 0.5,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "lines.linewidth": 1,
    "legend.frameon": False,
    "savefig.dpi": 300,
    "svg.hashsalt": "gliobench",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}
_NO_METADATA = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": dict.fromkeys(("Creator", "Producer", "CreationDate")),
    "png": dict.fromkeys(("Software",)),
}


@contextmanager
def styled() -> Iterator[None]:
    """Our style, whatever the caller's matplotlibrc says. It also decorates the functions that draw."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the letter is drawn as a box
        yield


@dataclass(frozen=True)
class Chart:
    description: str
    figure: Figure
    tooltips: Sequence[str] = ()
    """In SVG, what is shown on hovering over the mark whose URL is `tooltip_url` of the same index."""

    def saved_as(self, kind: str) -> bytes:
        content = io.BytesIO()
        with styled():
            self.figure.savefig(content, format=kind, metadata=_NO_METADATA[kind])
        return content.getvalue()

    def svg(self, prefix: str = "") -> str:
        """An `svg` element. Its IDs start with `prefix`, which must differ between the charts of one page."""
        text = re.sub(r"(?s)\A.*?(?=<svg)|<!--.*?-->|<style.*?</style>", "", self.saved_as("svg").decode())
        # matplotlib's IDs are hashes of unrounded coordinates, whose last bit can differ between processors.
        numbers: dict[str, int] = {}
        text = re.sub(
            r'(\bid="|href="#|url\(#)([^")]+)',
            lambda match: f"{match[1]}{prefix}n{numbers.setdefault(match[2], len(numbers))}",
            text,
        )
        text = re.sub(
            r'(?s)<a xlink:href="tooltip:(\d+)"[^>]*>(.*?)</a>',
            lambda match: f"<g>{_title(self.tooltips[int(match[1])])}{match[2]}</g>",
            re.sub(r"\s*\n\s*", "\n", text),
        )
        opening, _, rest = text.partition(">")
        opening = re.sub(r'"([\d.]+)pt"', lambda match: f'"{float(match[1]) * _SCREEN_ZOOM:.0f}pt"', opening)
        return f'{opening} role="img" stroke-linejoin="round">{_title(self.description)}{rest.rstrip()}'


def tooltip_url(index: int) -> str:
    return f"tooltip:{index}"


def new_figure(width: float, height: float) -> Figure:
    figure = Figure((width, height))
    FigureCanvasAgg(figure)
    return figure


def fit(figure: Figure, legend: Sequence[tuple[Artist, str]] = ()) -> Figure:
    """Lay out the axes, and make the figure taller by a legend below them, in as many columns as fit."""
    width, height = figure.get_size_inches()
    below = 0.0
    if legend:
        labels = [wrapped(label, int(width * 15)) for _, label in legend]
        for columns in range(min(len(labels), 6), 0, -1):
            figure.legends.clear()
            drawn = figure.legend(
                [handle for handle, _ in legend],
                [""] * len(labels),
                loc="lower center",
                ncols=columns,
                columnspacing=1,
                handletextpad=0.3,
                handlelength=1.4,
                borderaxespad=0.1,
            )
            for text, label in zip(drawn.get_texts(), labels, strict=True):
                text.set_text(label)  # given at once, a label that starts with an underscore would be dropped
            box = drawn.get_window_extent()
            if box.width <= width * figure.dpi:
                break
        below = round(box.height / figure.dpi, 2)
        figure.set_size_inches(width, height + below)
    # The constrained layout's solver does not always give the same answer twice.
    figure.tight_layout(pad=0.4, h_pad=1, w_pad=1, rect=(0, below / (height + below), 1, 1))
    return figure


def look_of(index: int) -> dict[str, Any]:
    """A colour and a marker. No two of the first 70 pairs are alike."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def wrapped(text: str, letters: int) -> str:
    """Lines break at spaces if they can, and else after a setting's punctuation."""
    lines = [""]
    for word in re.findall(r"\S+\s*", _printable(text)):
        pieces = re.findall(r"[^.=:_-]*(?:\.(?=\d)[^.=:_-]*)*.?", word) if len(word.rstrip()) > letters else [word]
        for piece in pieces:
            if len((lines[-1] + piece).rstrip()) > letters:
                lines.append("")
            lines[-1] += piece
    return "\n".join(part for line in lines for part in textwrap.wrap(line, letters))


def _title(text: str) -> str:
    return f"<title>{escape(_printable(text))}</title>"


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
