"""Paired permutation tests of whether sets of scores on the same cases differ."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gliobench.analysis.cases import CaseTable, by_region, joined_patients
from gliobench.analysis.comparable import check_scored_alike
from gliobench.analysis.sources import Source
from gliobench.analysis.statistics import SIGNIFICANCE_LEVEL, Interval, holm
from gliobench.errors import InputError, abridged, counted
from gliobench.scoring.table import DISTANCES, HEADLINE_METRICS, column_title, metric_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Difference:
    """The difference in one score, over the cases where both sides define it. With no such case, the means are NaN."""

    column: str
    cases: int
    baseline: float
    rival: float
    interval: Interval | None
    """The 95 % bootstrap confidence interval of `mean`, not corrected for multiple comparisons."""
    p: float
    """The p-value, with Holm's correction over all the tests of the comparison."""

    @property
    def mean(self) -> float:
        return self.rival - self.baseline

    @property
    def is_real(self) -> bool:
        return self.p <= SIGNIFICANCE_LEVEL

    @property
    def is_gain(self) -> bool:
        return (self.mean < 0) == (metric_of(self.column) in DISTANCES)


@dataclass(frozen=True)
class Pairing:
    rival: str
    differences: list[Difference]
    verdict: str


@dataclass(frozen=True)
class Comparison:
    baseline: str
    cases: int
    patients: int
    pairings: list[Pairing]
    has_enough_patients: bool
    """Whether any difference could be significant, after the correction for all the tests."""

    @property
    def tests(self) -> int:
        return sum(len(pairing.differences) for pairing in self.pairings)


def compare_sources(sources: list[Source], partial: bool) -> Comparison:
    """Compare each of the others with the first. With `partial`, on just the cases that all of them have."""
    check_scored_alike(sources)
    return compare_tables([source.name for source in sources], on_shared_cases(sources, partial))


def compare_tables(names: Sequence[str], tables: Sequence[CaseTable]) -> Comparison:
    """`tables` hold the same cases and columns, and the patients are taken from the first."""
    columns = by_region(tables[0].columns, *HEADLINE_METRICS)
    if not columns:
        raise InputError(f"{abridged(names)} have no Dice or HD95 column in common.")
    patients = tables[0].resampler
    first = np.tile(tables[0].array(columns), len(tables) - 1)
    others = np.hstack([table.array(columns) for table in tables[1:]])
    paired = ~np.isnan(others - first)
    counts = paired.sum(0)
    means = [np.where(paired, scores, 0).sum(0) / np.where(counts > 0, counts, np.nan) for scores in (first, others)]
    rows = zip(
        columns * (len(tables) - 1),
        *(values.tolist() for values in (counts, *means)),
        patients.intervals(others - first),
        holm(patients.p_values(others - first)).tolist(),
        strict=True,
    )
    differences = [Difference(*fields) for fields in rows]
    enough_patients = patients.smallest_p_value * len(differences) <= SIGNIFICANCE_LEVEL
    pairings = []
    for index, name in enumerate(names[1:]):
        of_rival = differences[index * len(columns) : (index + 1) * len(columns)]
        pairings.append(Pairing(name, of_rival, _verdict(names[0], name, of_rival, patients.count, enough_patients)))
    return Comparison(names[0], len(first), patients.count, pairings, enough_patients)


def _verdict(baseline: str, rival: str, differences: list[Difference], patients: int, enough_patients: bool) -> str:
    if not enough_patients:
        too_few = f"{counted(patients, 'patient')} {'is' if patients == 1 else 'are'} too few for the test"
        return f"Nothing can be said of {rival} and {baseline}: {too_few}."
    significant = [difference for difference in differences if difference.is_real]
    better = [column_title(difference.column) for difference in significant if difference.is_gain]
    worse = [column_title(difference.column) for difference in significant if not difference.is_gain]
    claims = [
        f"{word} than {baseline} in {', '.join(titles)}"
        for word, titles in (("better", better), ("worse", worse))
        if titles
    ]
    if not claims:
        return f"No difference between {rival} and {baseline} is significant on {counted(patients, 'patient')}."
    rest = "; the other differences could be chance" if len(significant) < len(differences) else ""
    return f"{rival} is {', and '.join(claims)}{rest}."


def on_shared_cases(sources: list[Source], partial: bool) -> list[CaseTable]:
    """Each source's scores in the cases and columns that all have. Case IDs match in any letter case."""
    spellings = [{case.lower(): case for case in source.table.cases} for source in sources]
    all_cases = {key: case for names in spellings for key, case in names.items()}
    shared = [key for key in spellings[0] if all(key in names for names in spellings)]
    missing_report = "\n".join(
        f"{source.name} lacks {counted(len(lacking), 'case')}: {abridged(lacking, most=3)}"
        for source, names in zip(sources, spellings, strict=True)
        if (lacking := [case for key, case in all_cases.items() if key not in names])
    )
    if not shared:
        raise InputError(
            f"{missing_report}\nThey have no case in common. Compare runs on the same fold, and a portal's file "
            "with another, or with a run's official-<edition>.json."
        )
    if missing_report and not partial:
        raise InputError(f"{missing_report}\nAdd --partial to compare on the {counted(len(shared), 'case')} in common.")
    if missing_report:
        log.warning(missing_report)
    tables = [
        source.table.only([names[key] for key in shared]) for source, names in zip(sources, spellings, strict=True)
    ]
    # One source can know that two cases are one patient's when the IDs and the other sources do not show it.
    cases = tables[0].cases
    known = [dict(zip(cases, map(table.patient_of.__getitem__, table.cases), strict=True)) for table in tables]
    patient_of = joined_patients(cases, known)
    columns = [column for column in tables[0].columns if all(column in table.columns for table in tables)]
    return [CaseTable(cases, {column: table.columns[column] for column in columns}, patient_of) for table in tables]
