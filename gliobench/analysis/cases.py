"""Per-case scores as arrays, with the patient that each case belongs to."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gliobench.analysis.statistics import Interval, PatientResampler, central_interval
from gliobench.config.arrays import Array
from gliobench.config.labels import KNOWN_REGIONS
from gliobench.config.official_cases import patient_of
from gliobench.data.splits import group_by_patient
from gliobench.results.record import Record
from gliobench.scoring.table import MEAN_DICE, CaseScores


@dataclass(frozen=True)
class CaseTable:
    cases: list[str]
    columns: dict[str, Array]
    """NaN means undefined. A table with Dice columns also has `MEAN_DICE`, over each case's defined regions."""
    patient_of: Mapping[str, str]

    @classmethod
    def of(cls, rows: Mapping[str, CaseScores], patients: Mapping[str, str] | None = None) -> Self:
        """Cases are one patient's if `patients` says so, or their IDs do."""
        cases = sorted(rows, key=str.lower)
        names = list(rows[cases[0]])
        values = np.array([[rows[case].get(name) for name in names] for case in cases], float)
        columns = dict(zip(names, values.T, strict=True))
        if dice := by_region(columns, "dice"):
            columns[MEAN_DICE] = mean_of_defined([columns[name] for name in dice])
        return cls(cases, columns, joined_patients(cases, [patients or {}]))

    @classmethod
    def averaging(cls, repeats: Sequence[Mapping[str, CaseScores]], patients: Mapping[str, str]) -> Self:
        """Each case's mean over `repeats`, such as seeds, which all have the same cases."""
        tables = [cls.of(rows, patients) for rows in repeats]
        columns = {name: mean_of_defined([table.columns[name] for table in tables]) for name in tables[0].columns}
        return cls(tables[0].cases, columns, tables[0].patient_of)

    @cached_property
    def resampler(self) -> PatientResampler:
        return PatientResampler([self.patient_of[case] for case in self.cases])

    def array(self, columns: Sequence[str]) -> Array:
        return np.stack([self.columns[name] for name in columns], axis=1)

    def only(self, cases: Sequence[str]) -> Self:
        """A table of just these cases, in this order."""
        positions = {case: index for index, case in enumerate(self.cases)}
        chosen = [positions[case] for case in cases]
        return type(self)(list(cases), {name: values[chosen] for name, values in self.columns.items()}, self.patient_of)

    def mean(self, column: str) -> float:
        """Where some Dice are blank, the mean of the regions' means is not that of the cases' means. As in
        `mean_dice`, it is the former.
        """
        columns = by_region(self.columns, "dice") if column == MEAN_DICE else [column]
        return float(mean_of_defined(mean_of_defined(self.array(columns))))

    def worst_first(self) -> list[int]:
        """The rows by rising mean Dice. A case with no Dice is rightly empty, and comes last."""
        return list(self.columns[MEAN_DICE].argsort(kind="stable"))

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        found = zip(self.columns, self.resampler.intervals(self.array(list(self.columns))), strict=True)
        intervals = {name: interval for name, interval in found if interval}
        if MEAN_DICE in intervals and np.isnan(dice := self.array(by_region(self.columns, "dice"))).any():
            means = mean_of_defined(self.resampler.resampled_means(dice).T)
            intervals[MEAN_DICE] = central_interval(means[~np.isnan(means)])
        return intervals


def joined_patients(cases: Sequence[str], groupings: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Each case's patient, where cases are one patient's as soon as their IDs or any of the `groupings` say so."""
    return group_by_patient(
        {
            case: [
                patient_of(case),
                *(f"{index} {known[case]}" for index, known in enumerate(groupings) if case in known),
            ]
            for case in cases
        }
    )


def record_patients(record: Record) -> dict[str, str]:
    return {case: cases[0] for cases in record.same_patient for case in cases}


def mean_of_defined(values: Array | Sequence[Array]) -> Array:
    """The mean along the first axis, leaving out NaN. It is NaN where nothing is left."""
    defined = np.sum(~np.isnan(values), axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(defined > 0, defined, np.nan))


def by_region(columns: Container[str], *metrics: str) -> list[str]:
    """Those of `columns` that hold one of `metrics`, by metric and then by region."""
    return [column for metric in metrics for region in KNOWN_REGIONS if (column := f"{metric}_{region}") in columns]
