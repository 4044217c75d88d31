"""Turning records into leaderboard rows: a configuration's folds are pooled, and its seeds are averaged."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import TypeVar

import numpy as np

from gliobench.analysis.cases import CaseTable, mean_of_defined
from gliobench.analysis.statistics import Interval
from gliobench.config.task import FOLDS
from gliobench.io.files import digest
from gliobench.results.record import Record
from gliobench.scoring.table import MEAN_DICE, Mean, mean_dice, pooled_means

T = TypeVar("T")
K = TypeVar("K")

_VARY_BY_FOLD_OR_SEED = ("fold", "seed", "cases.", "split_digest", "test_digest", "evaluates", "format_version")


@dataclass(frozen=True)
class LeaderboardRow:
    repeats: list[list[Record]]
    """One list per seed, with a record for each fold. Every seed has the same folds."""

    @property
    def first(self) -> Record:
        return self.repeats[0][0]

    @property
    def records(self) -> list[Record]:
        return [record for folds in self.repeats for record in folds]

    @property
    def folds(self) -> tuple[int, ...]:
        return tuple(record.fold for record in self.repeats[0])

    @property
    def seeds(self) -> list[int]:
        return [folds[0].seed for folds in self.repeats]

    @property
    def cases(self) -> int:
        return sum(record.cases.test for record in self.repeats[0])

    @property
    def tested_on(self) -> tuple[str, ...]:
        return tuple(record.test_digest for record in self.repeats[0])

    @cached_property
    def _scores_by_seed(self) -> list[dict[str, Mean]]:
        return [pooled_means([record.scores for record in folds]) for folds in self.repeats]

    @cached_property
    def scores(self) -> dict[str, Mean]:
        """Means over the cases of all folds, then averaged over seeds."""
        by_seed = self._scores_by_seed
        return {column: _mean_over_seeds([summary[column] for summary in by_seed]) for column in by_seed[0]}

    @property
    def mean_dice(self) -> float:
        return mean_dice(self.scores) or 0.0

    @property
    def spread(self) -> float | None:
        """The standard deviation of the mean Dice over seeds."""
        return stdev(mean_dice(summary) or 0.0 for summary in self._scores_by_seed) if len(self.repeats) > 1 else None

    @cached_property
    def table(self) -> CaseTable | None:
        """Each case's mean over seeds. A private task's records have no per-case scores, and give None."""
        if not all(record.per_case for record in self.records):
            return None
        tables = [
            CaseTable.of({case: row for record in folds for case, row in (record.per_case or {}).items()})
            for folds in self.repeats
        ]
        columns = {name: mean_of_defined([table.columns[name] for table in tables]) for name in tables[0].columns}
        return CaseTable(tables[0].cases, columns, tables[0].patient_of)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        if len(self.records) == 1:
            return self.first.intervals
        if self.table:
            return self.table.intervals
        shared = [name for name in self.first.intervals if all(name in record.intervals for record in self.records)]
        return {name: _mean_interval([_pooled_interval(folds, name) for folds in self.repeats]) for name in shared}


def without_pooled_folds(
    candidates: Iterable[LeaderboardRow], all_rows: Iterable[LeaderboardRow]
) -> list[LeaderboardRow]:
    """The `candidates`, without the single folds that a cross-validation in `all_rows` already includes."""
    pooled = {id(record) for row in all_rows if len(row.folds) > 1 for record in row.records}
    return [row for row in candidates if len(row.folds) > 1 or not pooled.issuperset(map(id, row.records))]


def leaderboard_rows(records: Iterable[Record]) -> list[LeaderboardRow]:
    """A row for each configuration on each fold, and one more where its folds make up a cross-validation."""
    rows = []
    for same_configuration in grouped(records, _configuration_digest).values():
        same_configuration.sort(key=lambda record: (record.seed, record.fold, record.weights_digest))
        by_cases = grouped(same_configuration, lambda record: (record.fold, record.test_digest))
        rows += [LeaderboardRow([[record] for record in seeds]) for seeds in by_cases.values()]
        complete = [folds for folds in _by_repeat(same_configuration) if _is_cross_validation(folds)]
        rows += map(
            LeaderboardRow, grouped(complete, lambda folds: tuple(record.test_digest for record in folds)).values()
        )
    return rows


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def kinds_of_caveat(record: Record) -> tuple[str, ...]:
    """The record's caveats without their counts, which differ from fold to fold."""
    return tuple(re.sub(r"\b\d[\d,]*\b", "N", caveat) for caveat in record.caveats)


def _configuration_digest(record: Record) -> str:
    fixed = {
        key: value
        for key, value in record.identity(resolved=False).items()
        if not key.startswith(_VARY_BY_FOLD_OR_SEED)
    }
    return digest([fixed, record.recipe_changes, len(record.evaluates), kinds_of_caveat(record)])


def _by_repeat(records: list[Record]) -> Iterable[list[Record]]:
    """Group the records by seed. The same seed run again, on other hardware for example, is a separate repeat."""
    seen = Counter[tuple[int, int]]()

    def repeat(record: Record) -> tuple[int, int]:
        seen[record.seed, record.fold] += 1
        return record.seed, seen[record.seed, record.fold]

    return grouped(records, repeat).values()


def _is_cross_validation(folds: list[Record]) -> bool:
    """Whether these folds together test every case exactly once."""
    cases = [case for record in folds for case in record.per_case or ()]
    if len(set(cases)) < len(cases) or not 1 < len({record.test_digest for record in folds}) == len(folds):
        return False
    cohort = max(record.cases.train + record.cases.val + record.cases.test for record in folds)
    return len(folds) == FOLDS or sum(record.cases.test for record in folds) == cohort


def _mean_over_seeds(scores: Sequence[Mean]) -> Mean:
    means = [score.mean for score in scores if score.mean is not None]
    cases, penalised = min(score.cases for score in scores), max(score.penalised for score in scores)
    return Mean(mean=fmean(means) if means else None, cases=cases, penalised=penalised)


def _pooled_interval(folds: list[Record], column: str) -> Interval:
    """An approximate interval that needs no per-case scores. Folds share no patient, so errors add in quadrature."""
    means = [record.mean_dice if column == MEAN_DICE else record.scores[column].mean or 0.0 for record in folds]
    cases = np.array([record.cases.test if column == MEAN_DICE else record.scores[column].cases for record in folds])
    weights = cases / cases.sum()
    below, above = ((np.array([record.intervals[column] for record in folds]).T - means) * weights).tolist()
    # Blanks give each region its own number of cases in a fold, so the pooled mean Dice is not a mean of the folds'.
    pooled = pooled_means([record.scores for record in folds])
    centre = (mean_dice(pooled) if column == MEAN_DICE else pooled[column].mean) or 0.0
    return centre - math.hypot(*below), centre + math.hypot(*above)


def _mean_interval(intervals: list[Interval]) -> Interval:
    low, high = zip(*intervals, strict=True)
    return fmean(low), fmean(high)
