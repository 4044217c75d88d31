"""A report's figures, each as wide as a journal's column."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from gliobench.analysis.ranking import Standing
from gliobench.config.arrays import Array
from gliobench.reporting.figures import (
    COLUMN_INCHES,
    Chart,
    fit,
    look_of,
    new_figure,
    styled,
    tooltip_url,
    wrapped,
)
from gliobench.reporting.overlays import TISSUE_COLOURS, painted
from gliobench.reporting.slices import Example

_PANELS_ACROSS, _SLICES_ACROSS = 3, 4
_NAME_LETTERS = 22
_LINE_INCHES = 0.115
_MANY_CASES = 100
_MAX_POINTS = 400


@styled()
def distributions(
    description: str,
    panels: Mapping[str, Mapping[str, Array]],
    axis_title: str,
    is_distance: bool,
    with_dots: bool,
    cases: Sequence[str] = (),
) -> Chart:
    """Panels by title, with the same named rows of per-case scores. With `cases`, each dot has a tooltip."""
    names = [wrapped(name, _NAME_LETTERS) for name in next(iter(panels.values()))]
    across = min(len(panels), _PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    figure = new_figure(COLUMN_INCHES, 0.25 + down * (0.35 + _height_of(names)))
    grid = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False)
    tooltips: list[str] = []
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    for axes, (title, rows) in zip(grid.flat, panels.items(), strict=False):
        axes.set_title(title, pad=3)
        axes.tick_params(labelbottom=True)
        axes.grid(False, axis="y")
        for row, values in enumerate(rows.values()):
            shown, colour = np.flatnonzero(~np.isnan(values)), look_of(row)["color"]
            if shown.size:
                _box(axes, values[shown], row, colour)
            if shown.size and with_dots:
                jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(values))[shown]
                size, alpha = (5, 0.7) if len(values) < _MANY_CASES else (1.2, 0.3)
                dots = axes.scatter(values[shown], row + jitter, size, colour, alpha=alpha, lw=0, rasterized=not cases)
                if cases:
                    dots.set_urls([tooltip_url(len(tooltips) + index) for index in range(shown.size)])
                    tooltips += [f"{cases[index]}: {values[index]:.3f}" for index in shown.tolist()]
    axes = grid[0, 0]
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.4, -0.6))
    if is_distance:
        largest = np.nanmax([10, *(value for rows in panels.values() for values in rows.values() for value in values)])
        axes.set_xscale("symlog", linthresh=1, linscale=0.5)
        axes.set(xticks=[0, 1, 10, 100, 1000], xlim=(-0.3, largest * 1.5))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3 if across > 1 else 6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    grid[-1, across // 2].set_xlabel(axis_title)
    return Chart(description, fit(figure), tooltips)


def _box(axes: Axes, values: Array, row: int, colour: str) -> None:
    low, lower, median, upper, high = np.percentile(values, [5, 25, 50, 75, 95])
    face = (colour, 0.2) if len(values) < _MANY_CASES else ("white", 0.7)  # many dots would hide the median
    axes.plot([low, high], [row, row], color=colour, linewidth=0.6)
    axes.fill_between([lower, upper], row - 0.33, row + 0.33, facecolor=face, edgecolor=colour, lw=0.6, zorder=2)
    axes.plot([median, median], [row - 0.33, row + 0.33], color="black", linewidth=1.1, solid_capstyle="butt")


@styled()
def rank_stability(description: str, names: Sequence[str], standings: Sequence[Standing]) -> Chart:
    order = sorted(range(len(names)), key=lambda index: standings[index].place)
    labels = [wrapped(names[index], _NAME_LETTERS) for index in order]
    figure = new_figure(COLUMN_INCHES, 0.55 + _height_of(labels))
    axes = figure.subplots()
    for row, index in enumerate(order):
        standing, look = standings[index], look_of(index)
        axes.plot(standing.places, [row, row], color=look["color"], alpha=0.4, linewidth=4, solid_capstyle="round")
        axes.plot(standing.place, row, markersize=5.5, mec="white", mew=0.4, **look)
    axes.set(yticks=range(len(order)), yticklabels=labels, ylim=(len(order) - 0.4, -0.6))
    axes.set(xlim=(0.5, len(order) + 0.5), xlabel="Rank", xticks=range(1, len(order) + 1, math.ceil(len(order) / 10)))
    axes.grid(False, axis="y")
    shares = axes.secondary_yaxis("right")
    shares.set_yticks(range(len(order)), [f"{100 * standings[index].share_first:.0f} %" for index in order])
    shares.tick_params(length=0)
    shares.spines["right"].set_visible(False)
    axes.annotate("First in", (1, 1), (3, 2), xycoords="axes fraction", textcoords="offset points")
    return Chart(description, fit(figure))


@styled()
def learning_curve(logs: Mapping[int, Sequence[Mapping[str, float]]], key: str, title: str) -> Chart | None:
    """A line for each fold's log, if `key` was logged."""
    curves = {fold: pd.DataFrame(list(log), columns=["step", key]).dropna() for fold, log in logs.items()}
    curves = {fold: curve for fold, curve in curves.items() if len(curve)}
    if not curves:
        return None
    figure = new_figure(COLUMN_INCHES, 1.9)
    axes = figure.subplots()
    legend: list[tuple[Artist, str]] = []
    for fold, curve in curves.items():
        smoothed = curve.groupby(np.arange(len(curve)) * _MAX_POINTS // len(curve)).mean()
        (line,) = axes.plot(smoothed["step"], smoothed[key], markersize=3.5, markevery=[-1], **look_of(fold))
        legend.append((line, f"Fold {fold}"))
    axes.set(xlabel="Step", ylabel=title, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return Chart(title, fit(figure, legend if len(legend) > 1 else ()))


@styled()
def slices(description: str, example: Example, with_scans: bool) -> Chart:
    """The bare scan, the reference and each prediction side by side, once for each scan."""
    maps = [("Reference", example.truth), *example.predictions.items()]
    if with_scans:
        maps.insert(0, ("Scan", np.zeros_like(example.truth)))
    scans = example.scans if with_scans else {"": np.zeros(example.truth.shape)}
    across = min(len(maps), _SLICES_ACROSS)
    blocks = [maps[start : start + across] for start in range(0, len(maps), across)]
    left, gap = 0.14, 0.02
    side = (COLUMN_INCHES - left) / across
    titles = [[wrapped(name, int(side * 20)) for name, _ in block] for block in blocks]
    headroom = [0.07 + 0.1 * max(title.count("\n") + 1 for title in block) for block in titles]
    top = height = sum(headroom) + len(blocks) * len(scans) * side + 0.2
    figure = new_figure(COLUMN_INCHES, height)
    for block, block_titles, room in zip(blocks, titles, headroom, strict=True):
        top -= room
        for row, (scan, grey) in enumerate(scans.items()):
            top -= side
            for column, ((_, tissues), title) in enumerate(zip(block, block_titles, strict=True)):
                inches = np.array([left + column * side, top, side - gap, side - gap])
                axes = figure.add_axes(tuple(inches / [COLUMN_INCHES, height, COLUMN_INCHES, height]), frameon=False)
                axes.imshow(painted(grey, tissues) if with_scans else painted(grey, tissues, 1), interpolation="none")
                axes.set(xticks=[], yticks=[])
                axes.set_title("" if row else title, fontsize=6, pad=2)
                axes.set_ylabel("" if column else scan, labelpad=1.5)
    key = [Patch(color=TISSUE_COLOURS[tissue], label=tissue.word.capitalize()) for tissue in example.tissues]
    figure.legend(handles=key, loc="lower center", ncols=len(key), borderaxespad=0, handlelength=0.9, columnspacing=1)
    return Chart(description, figure)


def _height_of(labels: Sequence[str]) -> float:
    """In inches, for equal rows that each have room for their label."""
    return len(labels) * max(0.2, 0.02 + _LINE_INCHES * max(label.count("\n") + 1 for label in labels))
