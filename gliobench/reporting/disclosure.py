"""Which group means a private task's report may show.

Hiding a group of one patient is not enough: the total less the other groups gives it back, and so can a site less a
grade. Every mean is a sum over some cases, so what a reader can work out is the linear span of those sets of cases.
"""

from collections.abc import Sequence

import numpy as np

from gliobench.config.arrays import Array

_ROUNDING = 1e-9


def safe_groups(groups: Sequence[Array], defined: Array, patients: Sequence[str]) -> list[bool]:
    """For each group in turn, whether its mean can join the total and the earlier ones without giving a patient away.

    `groups` and `defined` are masks over the cases. `defined` marks those that have the score.
    """
    _, patient_index = np.unique(patients, return_inverse=True)
    basis = _extended(np.empty((0, len(defined))), defined)
    verdicts = []
    for group in groups:
        wider = _extended(basis, group & defined)
        verdicts.append(not _isolates_a_patient(wider, patient_index))
        if verdicts[-1]:
            basis = wider
    return verdicts


def _extended(basis: Array, cases: Array) -> Array:
    """Orthonormal rows that span those of `basis`, and `cases`."""
    new = cases - basis.T @ (basis @ cases)
    length = np.linalg.norm(new)
    return np.vstack([basis, new / length]) if length > _ROUNDING else basis


def _isolates_a_patient(basis: Array, patient_index: Array) -> bool:
    """A unit vector of the span lies wholly on one patient's cases if those columns have a singular value of 1."""
    suspects = np.flatnonzero(np.bincount(patient_index, (basis**2).sum(0)) > 1 - _ROUNDING)
    return any(np.linalg.norm(basis[:, patient_index == patient], 2) > 1 - _ROUNDING for patient in suspects)
