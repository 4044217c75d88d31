"""A report's charts: how a score is spread over the cases, and how training went."""

from collections.abc import Mapping, Sequence

import numpy as np

from gliobench.analysis.cases import CaseTable, by_region
from gliobench.config.labels import regions_in
from gliobench.reporting.charts import COLOURS, Axis, Chart
from gliobench.scoring.table import METRIC_TITLES, RATIOS, metric_title

_WIDTH, _HEIGHT = 520, 260
_ROW_HEIGHT = 52
_MAX_POINTS = 400


def distribution(table: CaseTable, metric: str, names: Sequence[str], distance_unit: str) -> str:
    """For each region, a dot per case over a bar that spans the interquartile range. `names` label the dots."""
    rows = {
        region: table.columns[f"{metric}_{region}"] for region in reversed(regions_in(by_region(table.columns, metric)))
    }
    defined = [value for values in rows.values() for value in values if not np.isnan(value)] or [1.0]
    title = METRIC_TITLES[metric]
    if metric in RATIOS:
        x_axis = Axis.around(title, [*defined, 1.0])
    else:
        x_axis = Axis(metric_title(metric, distance_unit), -0.08, 1.2 * max(*defined, 2), "log1p")
    y_axis = Axis("", -0.6, len(rows) - 0.4, names=[region.upper() for region in rows])
    chart = Chart(f"{title} of each case", x_axis, y_axis, _WIDTH, max(_HEIGHT, _ROW_HEIGHT * (len(rows) + 1)))
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(names))
    radius = 3.5 if len(names) < 100 else 2
    for row, (values, colour) in enumerate(zip(rows.values(), COLOURS[len(rows) - 1 :: -1], strict=True)):
        shown = np.flatnonzero(~np.isnan(values))
        if shown.size:
            lower, median, upper = np.percentile(values[shown], [25, 50, 75])
            chart.line(
                [(lower, row), (upper, row)], colour, width=max(120 / len(rows), 0.6 * _ROW_HEIGHT), opacity=0.18
            )
            chart.line([(median, row - 0.36), (median, row + 0.36)], colour, width=2)
        for index in shown.tolist():
            chart.dot((values[index], row + jitter[index]), colour, f"{names[index]}: {values[index]:.3f}", radius, 0.6)
    return chart.svg()


def learning_curve(logs: Mapping[int, Sequence[Mapping[str, float]]], key: str, title: str) -> str | None:
    """A line for each fold's log, if `key` was logged."""
    curves = {fold: [(line["step"], line[key]) for line in log if key in line] for fold, log in logs.items()}
    curves = {fold: _smoothed(points) for fold, points in curves.items() if points}
    if not curves:
        return None
    steps, values = zip(*(point for points in curves.values() for point in points), strict=True)
    chart = Chart(title, Axis("Step", 0, max(steps) * 1.04), Axis.around(title, values), _WIDTH, _HEIGHT)
    for fold, points in curves.items():
        colour = COLOURS[fold % len(COLOURS)]
        chart.line(points, colour)
        chart.dot(points[-1], colour, f"Fold {fold}: {points[-1][1]:.3f}", radius=3)
    if len(curves) > 1:
        for fold, points in curves.items():
            chart.label(points[len(points) // 3], f"fold {fold}", COLOURS[fold % len(COLOURS)])
    return chart.svg()


def _smoothed(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    parts = np.array_split(np.array(points), min(len(points), _MAX_POINTS))
    return [(float(part[-1, 0]), float(part[:, 1].mean())) for part in parts]
