"""How far a mean could move with other patients."""

from collections.abc import Mapping

import numpy as np

from gliobench.labels import REGIONS
from gliobench.scoring.table import Scores

RESAMPLES = 2000
MEAN_DICE = "mean_dice"

Interval = tuple[float, float]


def bootstrap_intervals(scores: Scores, patients: Mapping[str, str]) -> dict[str, Interval]:
    """95 % percentile intervals of each column's mean and of the mean Dice. Patients are drawn with all their
    cases, since two scans of one head are not independent. With one patient there are none.
    """
    _, patient = np.unique([patients[case] for case in scores.cases], return_inverse=True)
    count, columns = int(patient.max()) + 1, scores.columns
    if count < 2:
        return {}
    table = np.array([[row.get(column) for column in columns] for row in scores.cases.values()], float)
    dice = table[:, [columns.index(f"dice_{region}") for region in REGIONS]].mean(1)
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES).astype(float)

    intervals = {}
    for column, values in zip([*columns, MEAN_DICE], [*table.T, dice], strict=True):
        defined = ~np.isnan(values)
        sums, cases = (drawn @ np.bincount(patient, each, count) for each in (np.nan_to_num(values), defined))
        if defined.any():
            low, high = np.percentile(sums[cases > 0] / cases[cases > 0], [2.5, 97.5])
            intervals[column] = (round(float(low), 6), round(float(high), 6))
    return intervals
