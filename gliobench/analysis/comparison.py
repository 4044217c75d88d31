"""Whether two sets of scores on the same cases really differ."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gliobench.analysis.cases import CaseTable, by_region
from gliobench.analysis.sources import Source
from gliobench.analysis.statistics import LEVEL, Interval, holm
from gliobench.errors import InputError, abridged, counted
from gliobench.scoring.protocols import PROTOCOLS
from gliobench.scoring.table import column_title

_METRICS = ("dice", "hd95", "lesion_dice", "lesion_hd95")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Difference:
    """Of one score, over the cases in which both sides define it. With no such case, the means are NaN."""

    column: str
    cases: int
    baseline: float
    rival: float
    interval: Interval | None
    """95 %, of `mean`, by itself."""
    p: float
    """Corrected for every test of the comparison."""

    @property
    def mean(self) -> float:
        return self.rival - self.baseline

    @property
    def is_real(self) -> bool:
        return self.p <= LEVEL

    @property
    def is_gain(self) -> bool:
        return (self.mean < 0) == ("hd95" in self.column)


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

    @property
    def tests(self) -> int:
        return sum(len(pairing.differences) for pairing in self.pairings)


def compare_sources(sources: list[Source], partial: bool) -> Comparison:
    """Compare each of the others with the first. With `partial`, on just the cases that all of them have."""
    _check_scored_alike(sources)
    return compare_tables([each.name for each in sources], _on_shared_cases(sources, partial))


def compare_tables(names: Sequence[str], tables: Sequence[CaseTable]) -> Comparison:
    """`tables` hold the same cases in the same order, and the first says whose they are."""
    columns = [column for column in by_region(*_METRICS) if all(column in each.columns for each in tables)]
    if not columns:
        raise InputError(f"{abridged(names)} have no Dice or HD95 column in common.")
    patients = tables[0].patients
    first = np.tile(tables[0].array(columns), len(tables) - 1)
    others = np.hstack([each.array(columns) for each in tables[1:]])
    paired = ~np.isnan(others - first)
    counts = paired.sum(0)
    means = [np.where(paired, each, 0).sum(0) / np.where(counts > 0, counts, np.nan) for each in (first, others)]
    figures = zip(
        columns * (len(tables) - 1),
        *(each.tolist() for each in (counts, *means)),
        patients.intervals(others - first),
        holm(patients.p_values(others - first)).tolist(),
        strict=True,
    )
    differences = [Difference(*each) for each in figures]
    can_tell = patients.least_p * len(differences) <= LEVEL
    pairings = []
    for index, name in enumerate(names[1:]):
        own = differences[index * len(columns) : (index + 1) * len(columns)]
        pairings.append(Pairing(name, own, _verdict(names[0], name, own, patients.count, can_tell)))
    return Comparison(names[0], len(first), patients.count, pairings)


def _verdict(baseline: str, rival: str, differences: list[Difference], patients: int, can_tell: bool) -> str:
    if not can_tell:
        return (
            f"Nothing can be said of {rival} and {baseline}: {counted(patients, 'patient')} are too few for the test."
        )
    real = [each for each in differences if each.is_real]
    better, worse = ([column_title(each.column) for each in real if each.is_gain == gain] for gain in (True, False))
    claims = [
        f"{word} than {baseline} in {', '.join(titles)}"
        for word, titles in (("better", better), ("worse", worse))
        if titles
    ]
    if not claims:
        return f"No difference between {rival} and {baseline} is more than chance could give on {patients:,} patients."
    rest = "; the other differences could be chance" * (len(real) < len(differences))
    return f"{rival} is {', and '.join(claims)}{rest}."


def _check_scored_alike(sources: list[Source]) -> None:
    known = [(each, replace(PROTOCOLS[each.protocol], name="")) for each in sources if each.protocol]
    if unlike := [each for each, rules in known if rules != known[0][1]]:
        first, other = known[0][0], unlike[0]
        raise InputError(
            f"{first.name} is scored as {first.protocol} and {other.name} as {other.protocol}, which define HD95 "
            "differently.\nScore both under one protocol with `gliobench score --csv`, and compare those files."
        )
    for each in sources[1:]:
        same_names = each.table.cases == sources[0].table.cases
        if same_names and each.truth and sources[0].truth and each.truth != sources[0].truth:
            raise InputError(f"{sources[0].name} and {each.name} were scored against different reference maps.")
    if unknown := [each.name for each in sources if not each.protocol]:
        log.info(f"The protocol of {abridged(unknown)} is not recorded. HD95 compares only under one protocol.")


def _on_shared_cases(sources: list[Source], partial: bool) -> list[CaseTable]:
    spellings = [{case.lower(): case for case in each.table.cases} for each in sources]
    every = {key: case for each in spellings for key, case in each.items()}
    shared = [key for key in spellings[0] if all(key in each for each in spellings)]
    gaps = "\n".join(
        f"{source.name} lacks {counted(len(lacking), 'case')}: {abridged(lacking, most=3)}"
        for source, own in zip(sources, spellings, strict=True)
        if (lacking := [case for key, case in every.items() if key not in own])
    )
    if not shared:
        raise InputError(
            f"{gaps}\nThey have no case in common. Compare runs on the same fold, and a portal's file with another, "
            "or with a run's official-<edition>.json."
        )
    if gaps and not partial:
        raise InputError(f"{gaps}\nAdd --partial to compare on the other {len(shared):,}.")
    if gaps:
        log.warning(gaps)
    tables = [each.table.only([own[key] for key in shared]) for each, own in zip(sources, spellings, strict=True)]
    # A run folder knows more than the IDs say, such as a manifest's patients.
    best = min(tables, key=lambda table: table.patients.count)
    whose = {case: best.patient_of[twin] for case, twin in zip(tables[0].cases, best.cases, strict=True)}
    return [replace(tables[0], patient_of=whose), *tables[1:]]
