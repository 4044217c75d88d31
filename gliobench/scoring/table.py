"""Scores by case, their means, and the CSV file that holds them."""

import csv
import io
import re
from dataclasses import dataclass
from statistics import fmean

from gliobench.labels import REGIONS
from gliobench.schema import Frozen

METRICS = ("dice", "hd95", "sensitivity", "specificity", "precision")
COLUMNS = tuple(f"{metric}_{region}" for region in REGIONS for metric in METRICS)

Row = dict[str, float | None]
"""One case's scores by column. None is undefined."""

# A spreadsheet would run a cell that starts like a formula. An apostrophe in front keeps it text.
_NEEDS_APOSTROPHE = re.compile(r"^(?=[=+\-@\t\r'])")


class Mean(Frozen):
    mean: float | None
    cases: int
    """How many cases define this score; the others are left out of the mean."""


@dataclass(frozen=True)
class Scores:
    protocol: str
    cases: dict[str, Row]

    @property
    def summary(self) -> dict[str, Mean]:
        defined = {c: [value for row in self.cases.values() if (value := row[c]) is not None] for c in COLUMNS}
        return {c: Mean(mean=fmean(values) if values else None, cases=len(values)) for c, values in defined.items()}

    def to_csv(self) -> str:
        return by_case_csv(COLUMNS, {case: [row[c] for c in COLUMNS] for case, row in self.cases.items()})

    @classmethod
    def from_csv(cls, text: str, protocol: str) -> "Scores":
        return cls(
            protocol,
            {
                row["case"].removeprefix("'"): {c: float(row[c]) if row[c] else None for c in COLUMNS}
                for row in csv.DictReader(io.StringIO(text))
            },
        )


def by_case_csv(columns: tuple[str, ...], rows: dict[str, list[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["case", *columns])
    writer.writerows([_NEEDS_APOSTROPHE.sub("'", case), *values] for case, values in rows.items())
    return text.getvalue()


def mean_dice(summary: dict[str, Mean]) -> float:
    """Over the three regions. Dice is defined for every case."""
    return fmean(summary[f"dice_{region}"].mean or 0.0 for region in REGIONS)


def format_score(column: str, value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if column.startswith("hd95") else f"{value:.4f}"
