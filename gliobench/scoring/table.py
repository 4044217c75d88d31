"""Scores by case, their means, and the CSV file that holds them."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING

from gliobench.config.labels import KNOWN_REGIONS, regions_in
from gliobench.config.official_cases import patient_of
from gliobench.config.schema import Frozen
from gliobench.errors import counted
from gliobench.io.spreadsheets import as_text, to_csv

if TYPE_CHECKING:
    import pandas as pd

METRIC_TITLES = {
    "dice": "Dice",
    "hd95": "HD95",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "nsd": "NSD",
    "nsd05": "NSD 0.5",
    "nsd1": "NSD 1.0",
    "lesion_dice": "Lesion Dice",
    "lesion_hd95": "Lesion HD95",
    "lesion_nsd05": "Lesion NSD 0.5",
    "lesion_nsd1": "Lesion NSD 1.0",
    "lesion_f1": "Lesion F1",
    "lesion_tp": "Lesions found",
    "lesion_fp": "False lesions",
    "lesion_fn": "Lesions missed",
}
LESION_COUNTS = ("lesion_tp", "lesion_fp", "lesion_fn")
DISTANCES = ("hd95", "lesion_hd95")
RATIOS = tuple(metric for metric in METRIC_TITLES if metric not in (*LESION_COUNTS, *DISTANCES))
HEADLINE_METRICS = tuple(
    metric for metric in METRIC_TITLES if metric.removeprefix("lesion_") in ("dice", "hd95", "nsd05", "nsd1", "f1")
)
"""Those that comparisons test and plots show."""
MEAN_DICE = "mean_dice"
"""The name of the column that holds the mean Dice over the regions."""
TEXT_COLUMNS = ("patient", "protocol")
"""They follow the scores in a CSV file. Older files lack them."""

CaseScores = dict[str, float | None]
"""One case's scores by column, `<metric>_<region>`. None means undefined."""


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
    """How many cases carry a penalty, by column. Columns with none are left out."""
    labels: str = field(default="", compare=False)
    """How the label maps were read, in words, if that is known."""
    patients: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Each case's patient, where more is known than its ID says."""

    @property
    def _present(self) -> set[str]:
        return set().union(*self.cases.values())

    @property
    def regions(self) -> list[str]:
        return regions_in(self._present)

    @property
    def metrics(self) -> list[str]:
        present = set(map(metric_of, self._present))
        return [metric for metric in METRIC_TITLES if metric in present]

    @property
    def columns(self) -> list[str]:
        metrics = self.metrics
        return [f"{metric}_{region}" for region in self.regions for metric in metrics]

    @property
    def summary(self) -> dict[str, Mean]:
        return {column: self._mean(column) for column in self.columns}

    def _mean(self, column: str) -> Mean:
        values = [value for row in self.cases.values() if (value := row.get(column)) is not None]
        return Mean(mean=fmean(values) if values else None, cases=len(values), penalised=self.penalised.get(column, 0))

    def __repr__(self) -> str:
        dice = mean_dice(self.summary)
        return f"Scores({self.protocol!r}, cases={len(self.cases)}" + (")" if dice is None else f", {dice=:.4f})")

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each case, with the columns of `cases.csv`. An undefined score is NaN."""
        import pandas as pd

        return pd.DataFrame(list(self.cases.values()), pd.Index(self.cases, name="case"), self.columns, dtype=float)

    def to_csv(self) -> str:
        columns = self.columns
        rows = {
            case: [*map(row.get, columns), as_text(self.patients.get(case) or patient_of(case)), self.protocol]
            for case, row in self.cases.items()
        }
        return by_case_csv([*columns, *TEXT_COLUMNS], rows)


def read_rows(text: str) -> dict[str, CaseScores]:
    """Read back the cases that `Scores.to_csv` wrote."""
    rows = {row.pop("case").removeprefix("'"): row for row in csv.DictReader(io.StringIO(text))}
    return {
        case: {key: float(cell) if cell else None for key, cell in row.items() if key not in TEXT_COLUMNS}
        for case, row in rows.items()
    }


def by_case_csv(columns: Sequence[str], rows: Mapping[str, Sequence[object]]) -> str:
    return to_csv([["case", *columns], *([as_text(case), *values] for case, values in rows.items())])


def metric_of(column: str) -> str:
    return column.removeprefix("mean_") if column.startswith("mean_") else column.rpartition("_")[0]


def metric_title(metric: str, distance_unit: str) -> str:
    return f"{METRIC_TITLES[metric]} ({distance_unit})" if metric in DISTANCES else METRIC_TITLES[metric]


def region_key(regions: Sequence[str]) -> str:
    return ", ".join(f"{region.upper()} {_lower_first(KNOWN_REGIONS[region].title)}" for region in regions)


def _lower_first(title: str) -> str:
    return title if title.split()[0].isupper() else title[0].lower() + title[1:]


def column_title(column: str) -> str:
    title = METRIC_TITLES[metric_of(column)]
    if column.startswith("mean_"):
        return f"Mean {title if title.startswith('Dice') else _lower_first(title)}"
    return f"{title} {column.rpartition('_')[2].upper()}"


def pooled_means(summaries: Sequence[Mapping[str, Mean]]) -> dict[str, Mean]:
    """Combine several summaries into one over all their cases."""

    def pooled(parts: list[Mean]) -> Mean:
        cases = sum(part.cases for part in parts)
        mean = fmean([part.mean or 0.0 for part in parts], [part.cases for part in parts]) if cases else None
        return Mean(mean=mean, cases=cases, penalised=sum(part.penalised for part in parts))

    return {column: pooled([summary[column] for summary in summaries]) for column in summaries[0]}


def mean_dice(summary: Mapping[str, Mean]) -> float | None:
    """The mean over the regions of their mean Dice. A region that is blank in every case is left out.

    None for a portal's lesion-wise file, which has no plain Dice.
    """
    means = [summary[column].mean for region in regions_in(summary) if (column := f"dice_{region}") in summary]
    defined = [mean for mean in means if mean is not None]
    return fmean(defined) if defined else None


def decimals(column: str) -> int:
    return 4 if metric_of(column) in RATIOS else 2


def format_mean(column: str, score: Mean, cases: int, interval: tuple[float, float] | None = None) -> str:
    """The mean, followed by its confidence interval and notes on any undefined or penalised cases."""
    if score.mean is None:
        return "-"
    notes = [" to ".join(f"{end:.{decimals(column) - 1}f}" for end in interval)] if interval else []
    if score.cases < cases:
        notes.append(counted(score.cases, "case"))
    if score.penalised:
        notes.append(f"{score.penalised} penalised")
    number = f"{score.mean:.{decimals(column)}f}"
    return f"{number} ({', '.join(notes)})" if notes else number
