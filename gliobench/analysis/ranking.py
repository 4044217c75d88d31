"""The BraTS ranking (rank on every case, region and metric, then average), and its stability under the bootstrap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gliobench.analysis.cases import CaseTable, by_region
from gliobench.analysis.statistics import SIGNIFICANCE_LEVEL
from gliobench.config.arrays import Array
from gliobench.scoring.table import DISTANCES, metric_of


class Standing(NamedTuple):
    score: float
    """The mean rank, divided by the number of rivals. Lower is better."""
    place: int
    places: tuple[int, int]
    """The best and the worst place in the middle 95 % of bootstrap resamples of the patients."""
    share_first: float
    """The fraction of the bootstrap resamples in which it comes first. A tie is shared, so these add up to 1."""


def standings(rivals: Sequence[CaseTable], metrics: Sequence[str]) -> list[Standing]:
    """`rivals` hold the same cases, in the same order."""
    ranks = lowest_ranks(np.stack([_ranked_scores(table, metrics) for table in rivals]))
    by_case = ranks.sum(2)  # whole numbers, so that ties stay ties however they are summed
    scores = ranks.mean((1, 2)) / len(rivals)
    resampled = lowest_ranks(rivals[0].resampler.resampled_means(by_case.T.astype(float)).T)
    best, worst = np.quantile(
        resampled, [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2], axis=1, method="nearest"
    ).tolist()
    shares = ((resampled == 1) / (resampled == 1).sum(0)).mean(1)
    return [
        Standing(float(scores[index]), int(place), (best[index], worst[index]), float(shares[index]))
        for index, place in enumerate(lowest_ranks(by_case.sum(1)))
    ]


def _ranked_scores(table: CaseTable, metrics: Sequence[str]) -> Array:
    """The scores to rank by, with shape (cases, columns). Ratios are negated, so that lower is always better."""
    ranked = []
    for column in by_region(table.columns, *metrics):
        values = table.columns[column] if metric_of(column) in DISTANCES else -table.columns[column]
        # A blank ranks best if both masks are empty, where Dice is 1 or is blank too, and worst if only one is.
        dice = table.columns.get(f"dice_{column.rpartition('_')[2]}", np.nan)
        ranked.append(np.where(np.isnan(values), np.where(dice < 1, np.inf, -np.inf), values))
    return np.stack(ranked, axis=1)


def lowest_ranks(values: Array) -> Array:
    """Ranks along the first axis, from 1 for the smallest value. Ties share the lowest of their ranks."""
    order = values.argsort(0)
    ordered = np.take_along_axis(values, order, 0)
    positions = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    starts = np.maximum.accumulate(np.where(ordered != np.roll(ordered, 1, axis=0), positions, 0), axis=0)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, starts + 1, 0)
    return ranks
