"""The table that `gliobench compare` prints."""

import math

from gliobench.analysis.comparison import Difference, Pairing
from gliobench.reporting.cells import Cells
from gliobench.reporting.text_tables import TextTable
from gliobench.scoring.table import column_title


def differences_table(pairing: Pairing) -> TextTable:
    return TextTable.of(map(_row, pairing.differences))


def _row(difference: Difference) -> Cells:
    low, high = difference.interval or (math.nan, math.nan)
    means = {"Baseline": difference.baseline, "Rival": difference.rival}
    signed = {"Difference": difference.mean, "95 % from": low, "95 % to": high}
    return {
        "Score": column_title(difference.column),
        "Cases": str(difference.cases),
        **{title: "" if math.isnan(mean) else f"{mean:.3f}" for title, mean in means.items()},
        **{title: "" if math.isnan(value) else f"{value:+z.3f}" for title, value in signed.items()},
        "p": f"{max(difference.p, 0.0001):.4f}",
    }
