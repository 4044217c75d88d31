"""Scores by case, their means, and the CSV file that holds them."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from gliobench.config.labels import REGIONS
from gliobench.config.schema import Frozen
from gliobench.errors import counted
from gliobench.io.spreadsheets import as_text, to_csv

METRIC_TITLES = {
    "dice": "Dice",
    "hd95": "HD95",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "nsd": "NSD",
    "lesion_dice": "Lesion Dice",
    "lesion_hd95": "Lesion HD95",
    "lesion_tp": "Lesions found",
    "lesion_fp": "False lesions",
    "lesion_fn": "Lesions missed",
}
RATIOS = ("dice", "sensitivity", "specificity", "precision", "nsd", "lesion_dice")
MEAN_DICE = "mean_dice"
"""A column beside those of the regions: their mean."""

CaseScores = dict[str, float | None]
"""One case's scores by column, `<metric>_<region>`. None is undefined."""


class Mean(Frozen):
    mean: float | None
    cases: int
    """How many cases define this score; the others are left out of the mean."""
    penalised: int = 0
    """How many of those carry the protocol's penalty, in place of a measured distance."""


@dataclass(frozen=True)
class Scores:
    protocol: str
    cases: dict[str, CaseScores]
    penalised: Mapping[str, int] = field(default_factory=dict)
    """By column, where there are any."""

    @property
    def metrics(self) -> list[str]:
        present = {metric_of(column) for row in self.cases.values() for column in row}
        return [metric for metric in METRIC_TITLES if metric in present]

    @property
    def columns(self) -> list[str]:
        metrics = self.metrics
        return [f"{metric}_{region}" for region in REGIONS for metric in metrics]

    @property
    def summary(self) -> dict[str, Mean]:
        return {column: self._mean(column) for column in self.columns}

    def _mean(self, column: str) -> Mean:
        values = [value for row in self.cases.values() if (value := row.get(column)) is not None]
        return Mean(mean=fmean(values) if values else None, cases=len(values), penalised=self.penalised.get(column, 0))

    def to_csv(self) -> str:
        columns = self.columns
        return by_case_csv(columns, {case: [row.get(each) for each in columns] for case, row in self.cases.items()})


def read_rows(text: str) -> dict[str, CaseScores]:
    """The cases of `Scores.to_csv`."""
    rows = {row.pop("case").removeprefix("'"): row for row in csv.DictReader(io.StringIO(text))}
    return {case: {key: float(cell) if cell else None for key, cell in row.items()} for case, row in rows.items()}


def by_case_csv(columns: Sequence[str], rows: Mapping[str, Sequence[object]]) -> str:
    return to_csv([["case", *columns], *([as_text(case), *values] for case, values in rows.items())])


def metric_of(column: str) -> str:
    return column.removeprefix("mean_") if column.startswith("mean_") else column.rpartition("_")[0]


def column_title(column: str) -> str:
    title = METRIC_TITLES[metric_of(column)]
    if column.startswith("mean_"):
        return f"Mean {title if title.startswith(('Dice', 'HD')) else title.lower()}"
    return f"{title} {column.rpartition('_')[2].upper()}"


def pooled_means(summaries: Sequence[Mapping[str, Mean]]) -> dict[str, Mean]:
    """The summary of all their cases together."""

    def pooled(parts: list[Mean]) -> Mean:
        cases = sum(each.cases for each in parts)
        mean = fmean([each.mean or 0.0 for each in parts], [each.cases for each in parts]) if cases else None
        return Mean(mean=mean, cases=cases, penalised=sum(each.penalised for each in parts))

    return {column: pooled([each[column] for each in summaries]) for column in summaries[0]}


def mean_dice(summary: Mapping[str, Mean]) -> float | None:
    """Over the three regions. Only a portal's lesion-wise file, by itself, has no Dice."""
    means = [summary[column].mean for region in REGIONS if (column := f"dice_{region}") in summary]
    return fmean(mean or 0.0 for mean in means) if means else None


def decimals(column: str) -> int:
    return 4 if metric_of(column) in RATIOS else 2


def format_mean(column: str, score: Mean, cases: int, interval: tuple[float, float] | None = None) -> str:
    """The mean, its interval and, unless it is of all `cases` and free of penalties, what it is made of."""
    if score.mean is None:
        return "-"
    notes = [" to ".join(f"{end:.{decimals(column) - 1}f}" for end in interval)] if interval else []
    notes += [counted(score.cases, "case")] * (score.cases < cases)
    notes += [f"{score.penalised} penalised"] * bool(score.penalised)
    number = f"{score.mean:.{decimals(column)}f}"
    return f"{number} ({', '.join(notes)})" if notes else number
