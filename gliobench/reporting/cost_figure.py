"""The figure of mean Dice against cost, for a leaderboard and for a paper."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from gliobench.analysis.statistics import Interval
from gliobench.reporting.figures import COLUMN_INCHES, Chart, fit, look_of, new_figure, styled

_MOST_NAMES = 40


class CostPoint(NamedTuple):
    name: str
    macs: int | None
    """None leaves the point out, and the others keep the marker that they have in other figures."""
    mean_dice: float
    interval: Interval | None


@styled()
def dice_against_cost(description: str, points: Sequence[CostPoint], width: float = COLUMN_INCHES) -> Chart:
    """A marker for each point, with its interval. The legend names the first 40, and any others are grey."""
    figure = new_figure(width, 1 + width / 3)
    axes = figure.subplots()
    costs = {index: max(point.macs, 1) / 1e9 for index, point in enumerate(points) if point.macs is not None}
    gmacs = list(costs.values()) or [1.0]
    legend: list[tuple[Artist, str]] = []
    for index, cost in costs.items():
        point = points[index]
        look = look_of(index) if index < _MOST_NAMES else {"color": "#999999", "marker": "."}
        if point.interval:
            axes.plot([cost, cost], point.interval, color=look["color"], alpha=0.45)
        (marker,) = axes.plot(
            cost, point.mean_dice, linestyle="", markersize=5.5, mec="white", mew=0.4, zorder=3, **look
        )
        legend.append((marker, point.name))
    axes.set(xscale="log", xlim=(min(gmacs) / 1.7, max(gmacs) * 1.7))
    axes.set(xlabel="GMACs for one 4x128x128x128 input", ylabel="Mean Dice, with its 95 % interval")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(gmacs) < 100 * min(gmacs) else (1,)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    return Chart(description, fit(figure, legend[:_MOST_NAMES]))
