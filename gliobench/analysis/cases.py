"""Per-case scores as arrays, with the patient that each case belongs to."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gliobench.analysis.statistics import Interval, PatientResampler
from gliobench.config.arrays import Array
from gliobench.config.labels import KNOWN_REGIONS
from gliobench.config.official_cases import patient_of
from gliobench.scoring.table import MEAN_DICE, CaseScores


@dataclass(frozen=True)
class CaseTable:
    cases: list[str]
    columns: dict[str, Array]
    """NaN means undefined. A table with Dice columns also has `MEAN_DICE`."""
    patient_of: Mapping[str, str]

    @classmethod
    def of(cls, rows: Mapping[str, CaseScores], patients: Mapping[str, str] | None = None) -> Self:
        """Without `patients`, each case's patient is taken from its BraTS ID."""
        cases = sorted(rows, key=str.lower)
        names = list(rows[cases[0]])
        values = np.array([[rows[case].get(name) for name in names] for case in cases], float)
        columns = dict(zip(names, values.T, strict=True))
        if dice := by_region(columns, "dice"):
            columns[MEAN_DICE] = np.mean([columns[name] for name in dice], axis=0)
        return cls(cases, columns, patients or {case: patient_of(case) for case in cases})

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

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        found = zip(self.columns, self.resampler.intervals(self.array(list(self.columns))), strict=True)
        return {name: interval for name, interval in found if interval}


def by_region(columns: Container[str], *metrics: str) -> list[str]:
    """Those of `columns` that hold one of `metrics`, by metric and then by region."""
    return [column for metric in metrics for region in KNOWN_REGIONS if (column := f"{metric}_{region}") in columns]
