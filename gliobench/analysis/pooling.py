"""Records as the rows of a table: the folds of a configuration pooled, and its seeds averaged."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import TypeVar

import numpy as np

from gliobench.analysis.cases import CaseTable
from gliobench.analysis.statistics import Interval
from gliobench.config.arrays import Array
from gliobench.config.task import FOLDS
from gliobench.io.files import digest
from gliobench.results.record import Record
from gliobench.scoring.table import MEAN_DICE, Mean, mean_dice, pooled_means

T = TypeVar("T")
K = TypeVar("K")

_BY_FOLD_OR_SEED = ("fold", "seed", "cases.", "split_digest", "test_digest", "evaluates", "format_version")


@dataclass(frozen=True)
class LeaderboardRow:
    repeats: list[list[Record]]
    """For each seed, its record on each of the same folds."""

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
        """Over the cases of all folds, then over seeds."""
        by_seed = self._scores_by_seed
        return {column: _over_seeds([each[column] for each in by_seed]) for column in by_seed[0]}

    @property
    def mean_dice(self) -> float:
        return mean_dice(self.scores) or 0.0

    @property
    def spread(self) -> float | None:
        """The standard deviation of the mean Dice over seeds."""
        return stdev(mean_dice(each) or 0.0 for each in self._scores_by_seed) if len(self.repeats) > 1 else None

    @cached_property
    def table(self) -> CaseTable | None:
        """Each case's mean over seeds. A private task's records have no cases."""
        if not all(record.per_case for record in self.records):
            return None
        tables = [
            CaseTable.of({case: row for record in folds for case, row in (record.per_case or {}).items()})
            for folds in self.repeats
        ]
        columns = {name: _defined_mean([each.columns[name] for each in tables]) for name in tables[0].columns}
        return CaseTable(tables[0].cases, columns, tables[0].patient_of)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        if len(self.records) == 1:
            return self.first.intervals
        if self.table:
            return self.table.intervals
        shared = [name for name in self.first.intervals if all(name in each.intervals for each in self.records)]
        return {name: _mean_interval([_joined_interval(folds, name) for folds in self.repeats]) for name in shared}


def beyond_pools(candidates: Iterable[LeaderboardRow], every: Iterable[LeaderboardRow]) -> list[LeaderboardRow]:
    """The `candidates` that say something new: cross-validations, and folds that are in none among `every`."""
    pooled = {id(record) for entry in every if len(entry.folds) > 1 for record in entry.records}
    return [each for each in candidates if len(each.folds) > 1 or not pooled.issuperset(map(id, each.records))]


def entries(records: Iterable[Record]) -> list[LeaderboardRow]:
    """An entry for each configuration on each fold, and one more where its folds make a cross-validation."""
    found = []
    for alike in grouped(records, _configuration).values():
        alike.sort(key=lambda record: (record.seed, record.fold, record.weights_digest))
        by_cases = grouped(alike, lambda record: (record.fold, record.test_digest))
        found += [LeaderboardRow([[record] for record in seeds]) for seeds in by_cases.values()]
        complete = [folds for folds in _by_repeat(alike) if _is_cross_validation(folds)]
        found += map(
            LeaderboardRow, grouped(complete, lambda folds: tuple(each.test_digest for each in folds)).values()
        )
    return found


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def kinds_of_caveat(record: Record) -> tuple[str, ...]:
    """Its caveats without their counts, which differ from fold to fold."""
    return tuple(re.sub(r"\b\d[\d,]*\b", "N", caveat) for caveat in record.caveats)


def _configuration(record: Record) -> str:
    fixed = {key: each for key, each in record.identity(resolved=False).items() if not key.startswith(_BY_FOLD_OR_SEED)}
    return digest([fixed, record.recipe_changes, len(record.evaluates), kinds_of_caveat(record)])


def _by_repeat(records: list[Record]) -> Iterable[list[Record]]:
    """By seed. The same seed run again, as on other hardware, counts as one more."""
    seen = Counter[tuple[int, int]]()

    def repeat(record: Record) -> tuple[int, int]:
        seen[record.seed, record.fold] += 1
        return record.seed, seen[record.seed, record.fold]

    return grouped(records, repeat).values()


def _is_cross_validation(folds: list[Record]) -> bool:
    """Whether between them they test every case once."""
    cases = [case for record in folds for case in record.per_case or ()]
    if len(set(cases)) < len(cases) or not 1 < len({record.test_digest for record in folds}) == len(folds):
        return False
    cohort = max(each.cases.train + each.cases.val + each.cases.test for each in folds)
    return len(folds) == FOLDS or sum(record.cases.test for record in folds) == cohort


def _over_seeds(scores: Sequence[Mean]) -> Mean:
    means = [each.mean for each in scores if each.mean is not None]
    cases, penalised = min(each.cases for each in scores), max(each.penalised for each in scores)
    return Mean(mean=fmean(means) if means else None, cases=cases, penalised=penalised)


def _defined_mean(columns: Sequence[Array]) -> Array:
    defined = np.sum(~np.isnan(columns), axis=0)
    return np.asarray(np.nansum(columns, axis=0) / np.where(defined > 0, defined, np.nan))


def _joined_interval(folds: list[Record], column: str) -> Interval:
    """Folds share no patient, so their errors add in squares. This needs no case's score."""
    means = [each.mean_dice if column == MEAN_DICE else each.scores[column].mean or 0.0 for each in folds]
    cases = np.array([each.cases.test if column == MEAN_DICE else each.scores[column].cases for each in folds])
    shares = cases / cases.sum()
    below, above = ((np.array([each.intervals[column] for each in folds]).T - means) * shares).tolist()
    return float(shares @ means) - math.hypot(*below), float(shares @ means) + math.hypot(*above)


def _mean_interval(intervals: list[Interval]) -> Interval:
    low, high = zip(*intervals, strict=True)
    return fmean(low), fmean(high)
