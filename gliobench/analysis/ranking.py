"""The BraTS ranking: rank on every case, region and metric, then average. And how firmly the order stands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gliobench.analysis.cases import CaseTable, by_region
from gliobench.analysis.statistics import LEVEL
from gliobench.config.arrays import Array
from gliobench.scoring.protocols import Protocol


class Standing(NamedTuple):
    score: float
    """The mean rank, divided by the number of rivals. Lower is better."""
    place: int
    places: tuple[int, int]
    """The best and the worst in the middle 95 % of resamples of the patients."""
    share_first: float
    """Of those resamples."""


def standings(rivals: Sequence[CaseTable], protocol: Protocol) -> list[Standing]:
    """`rivals` hold the same cases, in the same order."""
    ranks = lowest_ranks(np.stack([_shortfalls(each, protocol) for each in rivals]))
    by_case = ranks.sum(2)  # whole numbers, so that ties stay ties however they are summed
    scores = ranks.mean((1, 2)) / len(rivals)
    resampled = lowest_ranks(rivals[0].patients.resampled_means(by_case.T.astype(float)).T)
    best, worst = np.quantile(resampled, [LEVEL / 2, 1 - LEVEL / 2], axis=1, method="nearest").tolist()
    return [
        Standing(float(scores[index]), int(place), (best[index], worst[index]), float((resampled[index] == 1).mean()))
        for index, place in enumerate(lowest_ranks(by_case.sum(1)))
    ]


def _shortfalls(table: CaseTable, protocol: Protocol) -> Array:
    """(cases, 6), where less is better."""
    dice, hd95 = (table.array(by_region(metric)) for metric in protocol.ranked_metrics)
    # 2019 leaves HD95 blank for an empty mask: best where it is rightly empty, and otherwise worst.
    return np.hstack((-dice, np.where(np.isnan(hd95), np.where(dice == 1, 0, np.inf), hd95)))


def lowest_ranks(values: Array) -> Array:
    """Along the first axis, from 1 for the least. Equal values share the lowest of their ranks."""
    order = values.argsort(0)
    ordered = np.take_along_axis(values, order, 0)
    positions = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    starts = np.maximum.accumulate(np.where(ordered != np.roll(ordered, 1, axis=0), positions, 0), axis=0)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, starts + 1, 0)
    return ranks
