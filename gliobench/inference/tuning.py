"""Choosing the threshold and post-processing that score best on the val cases, by coordinate ascent."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from gliobench.config.labels import LabelScheme
from gliobench.config.protocols import Protocol
from gliobench.config.recipe import Post
from gliobench.config.schema import Table, flatten, nest
from gliobench.data.cache import CachedCase
from gliobench.inference.segmenter import Predictor
from gliobench.inference.val_cases import Candidate, ValCase
from gliobench.models.building import contract_of
from gliobench.runtime.allocator import with_memory_reused
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead
from gliobench.scoring.metrics import Rules
from gliobench.scoring.pairs import one_core_each
from gliobench.scoring.table import DISTANCES, CaseScores, metric_of

# Of values that score the same, the first wins, so each list starts with the mildest.
THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9)
LESION_SIZES_MM3 = (0, 10, 25, 50, 100, 250, 500, 1000)
LESION_SHARES = (0.0, 0.01, 0.05, 0.1, 0.25)
ENHANCING_SIZES = (0, 20, 50, 100, 200, 500)
MAX_ROUNDS = 3

_THRESHOLD = "infer.threshold"
_WORST_DISTANCE_MM = math.hypot(240, 240, 155)  # the diagonal of a BraTS volume
_ROUNDING = 1e-9

Means = dict[str, float]
"""The mean over the val cases of each ranked column of `cases.csv`."""


@dataclass(frozen=True)
class Choice:
    settings: Table
    """The recipe keys that change. Empty if nothing beats the recipe's own."""
    before: Means
    after: Means
    cases: int


def choose_settings(
    predictor: Predictor, cases: Sequence[CachedCase], scheme: LabelScheme, rules: Rules, jobs: int | None
) -> Choice:
    """`scheme` is that of the cases' reference maps."""
    recipe = predictor.recipe
    own = {_THRESHOLD: recipe.infer.threshold} | flatten(recipe.post.model_dump(), "post.")
    # The head `labels` takes the most probable tissue, and has no use for a threshold.
    has_threshold = contract_of(predictor.network).head == "regions"
    thresholds = list(dict.fromkeys([*(THRESHOLDS if has_threshold else ()), recipe.infer.threshold]))
    grid: dict[str, Sequence[float]] = {
        _THRESHOLD: thresholds,
        **{f"post.min_lesion_mm3.{region}": LESION_SIZES_MM3 for region in rules.regions},
        "post.min_lesion_share": LESION_SHARES,
        "post.min_enhancing": ENHANCING_SIZES,
    }
    # Beside the cache, since the system's temporary folder may itself be held in memory.
    cache = cases[0].path.parent
    with TemporaryDirectory(prefix=".tuning-", dir=cache if os.access(cache, os.W_OK) else None) as folder:
        predicted = [
            ValCase.predicted(predictor, case, thresholds, Path(folder, f"{index}.npz"))
            for index, case in enumerate(track(with_memory_reused(cases), "Predicting", len(cases)))
        ]
        means_under = _Scorer(predicted, scheme, rules, jobs)
        # A high threshold removes specks too, at the cost of the tumour's edge, and then no size rule gains anything.
        # So the search is also made with the threshold last.
        threshold_last = {key: grid[key] for key in sorted(grid, key=lambda key: key == _THRESHOLD)}
        summits = [ascend(own, keys, means_under) for keys in (threshold_last, grid)]
        best = max(summits, key=lambda settings: sum(_merits(means_under([settings])[0])))
        before, after = means_under([own, best])
    return Choice({key: value for key, value in best.items() if value != own[key]}, before, after, len(cases))


def ascend(start: Table, grid: dict[str, Sequence[float]], means_under: Callable[[list[Table]], list[Means]]) -> Table:
    """Set one key after another to its best value, until none changes.

    The best has the highest sum of the ranked metrics, among those that leave none of them worse than at `start`.
    """
    best, floor = start, _merits(means_under([start])[0])
    for _ in range(MAX_ROUNDS):
        before_round = best
        for key, values in track(grid.items(), "Tuning", len(grid)):
            tried = [best, *(best | {key: value} for value in values)]
            merits = np.array([_merits(means) for means in means_under(tried)])
            totals = np.where((merits >= floor).all(axis=1), merits.sum(axis=1), -np.inf)
            best = tried[int(np.argmax(totals >= totals.max() - _ROUNDING))]
        if best == before_round:
            break
    return best


def _merits(means: Means) -> list[float]:
    """Each metric's mean over the regions, on a scale on which the best is 1 more than the worst."""
    by_metric: dict[str, list[float]] = {}
    for column, mean in means.items():
        metric = metric_of(column)
        by_metric.setdefault(metric, []).append(-mean / _WORST_DISTANCE_MM if metric in DISTANCES else mean)
    return [fmean(merits) for merits in by_metric.values()]


class _Scorer:
    """The means under each of several settings, from one reading of each case."""

    def __init__(self, cases: Sequence[ValCase], scheme: LabelScheme, rules: Rules, jobs: int | None) -> None:
        self.cases, self.scheme, self.rules, self.jobs = cases, scheme, rules, jobs
        self._known: dict[Candidate, Means] = {}

    def __call__(self, settings: list[Table]) -> list[Means]:
        candidates = [Candidate(table[_THRESHOLD], Post(**nest(table)["post"])) for table in settings]
        if new := [candidate for candidate in dict.fromkeys(candidates) if candidate not in self._known]:
            by_case = map_ahead(
                lambda case: case.scores(new, self.scheme, self.rules), self.cases, self.jobs, one_core_each()
            )
            for candidate, rows in zip(new, zip(*by_case, strict=True), strict=True):
                self._known[candidate] = ranked_means(rows, self.rules.protocol, self.rules.regions)
        return [self._known[candidate] for candidate in candidates]


def ranked_means(rows: Sequence[CaseScores], protocol: Protocol, regions: Sequence[str]) -> Means:
    """A blank counts as in the BraTS ranking: best if the region is in neither map, and worst if it is in one.

    Leaving blanks out would reward a setting that erases the hard cases.
    """

    def counted_as(row: CaseScores, metric: str, region: str) -> float:
        if (score := row[f"{metric}_{region}"]) is not None:
            return score
        best, worst = (0.0, _WORST_DISTANCE_MM) if metric in DISTANCES else (1.0, 0.0)
        return best if row[f"dice_{region}"] in (None, 1) else worst

    return {
        f"{metric}_{region}": fmean(counted_as(row, metric, region) for row in rows)
        for metric in protocol.ranked_metrics
        for region in regions
    }
