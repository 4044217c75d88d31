"""Turning records into leaderboard rows: a configuration's folds are pooled, and its seeds are averaged."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import fmean, stdev
from typing import TypeVar

import numpy as np

from gliobench.analysis.cases import CaseTable, joined_patients, record_patients
from gliobench.analysis.statistics import Interval
from gliobench.config.task import FOLDS
from gliobench.io.files import digest
from gliobench.results.divisions import Verdict, lowest
from gliobench.results.origins import method_digest, origins_of
from gliobench.results.record import Record, Result
from gliobench.scoring.table import MEAN_DICE, Mean, mean_dice, pooled_means

T = TypeVar("T")
K = TypeVar("K")


@dataclass(frozen=True)
class LeaderboardRow:
    repeats: list[list[Record]]
    """One list per seed, with a record for each fold. Every seed has the same folds."""
    reruns: int = 0
    """How many more records repeat one of these seeds, on other hardware for example. They are not counted."""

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
    def verdict(self) -> Verdict:
        return lowest(record.verdict for record in self.records)

    @cached_property
    def outcomes(self) -> set[tuple[str, ...]]:
        """What recognises each of its records in another row."""
        return {(_configuration(record), record.test_digest, record.weights_digest) for record in self.records}

    @cached_property
    def trained_on(self) -> tuple[tuple[str, ...], ...]:
        return tuple(map(_trained_on, self.repeats[0]))

    @property
    def is_of_folds(self) -> bool:
        return tests_a_fold(self.first)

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
        by_seed = [
            {case: row for record in folds for case, row in (record.per_case or {}).items()} for folds in self.repeats
        ]
        patients = joined_patients(list(by_seed[0]), [record_patients(record) for record in self.records])
        return CaseTable.averaging(by_seed, patients)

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
    pooled = {outcome for row in all_rows if len(row.folds) > 1 for outcome in row.outcomes}
    return [row for row in candidates if len(row.folds) > 1 or not row.outcomes <= pooled]


def leaderboard_rows(records: Iterable[Record]) -> list[LeaderboardRow]:
    """A row for each configuration on each fold, and one more where its folds make up a cross-validation."""
    rows = []
    for same_configuration in grouped(records, _configuration).values():
        # Of several runs of one seed the first is taken, in an order that has nothing to do with their scores.
        same_configuration.sort(key=lambda record: (record.seed, record.fold, record.weights_digest, record.evaluates))
        single_folds = [[record] for record in same_configuration]
        for candidates in (single_folds, _cross_validations(same_configuration)):
            for same_data in grouped(candidates, lambda folds: tuple(map(_conditions, folds))).values():
                repeats = [runs[0] for runs in grouped(same_data, lambda folds: folds[0].seed).values()]
                trainings = {
                    (record.seed, record.fold, record.weights_digest) for folds in same_data for record in folds
                }
                rows.append(LeaderboardRow(repeats, len(trainings) - sum(map(len, repeats))))
    return rows


def tests_a_fold(result: Result) -> bool:
    """Whether its test cases are a fold of its task, and not all the cases, or all that its weights had not met."""
    return result.declared or _tests_own_fold(result)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _configuration(record: Record) -> str:
    """What the folds and seeds of one experiment share. An evaluation that changes nothing shares it with its run."""
    origins, facts = origins_of(record), record.provenance
    networks = [
        # Two ensembles differ in their members, and so are never each other's seeds.
        [origin.method, origin.task, origin.data_digest, origin.seed if len(origins) > 1 else None]
        if origin
        else method_digest(record)
        for origin in origins
    ]
    by_hand = {key: record.recipe_changes.get(key) for key in facts.changed_by_hand} if facts else {}
    scored_on = [record.task.model_dump(exclude={"title", "recipe"}), record.protocol, record.data_digest]
    standing = [record.division, record.declared, record.from_maps, record.tuned_on_val]
    return digest([record.given_name, networks, by_hand, scored_on, standing])


def _conditions(record: Record) -> tuple[str, ...]:
    """What the seeds of one fold share."""
    return record.test_digest, *_trained_on(record)


def _trained_on(record: Record) -> tuple[str, ...]:
    """Where that is not known, the weights stand for it, so that they are averaged with no others."""
    if _is_old_evaluation_of_own_fold(record):
        return (record.data_digest,)
    return tuple(
        origin.data_digest + origin.split_digest if origin else record.weights_digest for origin in origins_of(record)
    )


def _tests_own_fold(record: Result) -> bool:
    own = (record.data_digest, record.test_digest)
    return _is_old_evaluation_of_own_fold(record) or all(
        origin and (origin.data_digest, origin.test_digest) == own for origin in origins_of(record)
    )


def _is_old_evaluation_of_own_fold(record: Result) -> bool:
    """It stored nothing about its run. But one of the same complete, shipped task can only have been of this fold."""
    task = record.task
    has_fixed_cases = task.phantoms or (task.edition and not task.case_ids)
    is_foreign = any(caveat.startswith(("trained", "partial", "own")) for caveat in record.caveats)
    is_old = record.provenance is None and len(record.evaluates) == 1
    return bool(is_old and has_fixed_cases and record.ranked and not is_foreign)


def _cross_validations(records: list[Record]) -> list[list[Record]]:
    """Each way to take a record of one seed for every fold, so that every case is tested once."""
    # Only their name says that folds from elsewhere belong together.
    folds = [record for record in records if _tests_own_fold(record) or (record.declared and record.given_name)]
    found: list[list[Record]] = []
    for series in grouped(
        folds, lambda record: (record.seed, record.provenance.series if record.provenance else "")
    ).values():
        distinct = {(record.fold, _conditions(record), record.weights_digest): record for record in reversed(series)}
        by_fold = grouped(reversed(distinct.values()), lambda record: record.fold)
        if series[0].declared and len(distinct) > len(by_fold):
            continue  # two attempts at a fold under one name, and nothing to say which is meant
        choices = map(list, product(*(by_fold[fold] for fold in sorted(by_fold))))
        found += filter(_is_cross_validation, choices)
    return found


def _is_cross_validation(folds: list[Record]) -> bool:
    """Whether these folds together test every case exactly once."""
    cases = [case for record in folds for case in record.per_case or ()]
    if len(set(cases)) < len(cases) or not 1 < len({record.test_digest for record in folds}) == len(folds):
        return False
    known = [record.provenance for record in folds if record.provenance]
    if len({facts.patients_digest for facts in known}) > 1:
        return False
    tested = sum(record.cases.test for record in folds)
    if known:
        return tested == known[0].cohort_cases
    return len(folds) == FOLDS or tested == max(
        sum(record.cases.model_dump(exclude={"missing"}).values()) for record in folds
    )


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
