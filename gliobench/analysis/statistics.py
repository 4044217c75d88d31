"""Bootstrap confidence intervals and paired permutation tests.

Both resample whole patients, with all their cases, because two scans of one head are not independent.
Tables are (cases, columns), with NaN where a score is undefined.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from gliobench.config.arrays import Array

BOOTSTRAP_RESAMPLES = 2000
PERMUTATIONS = 100_000
SIGNIFICANCE_LEVEL = 0.05

Interval = tuple[float, float]

_PERMUTATIONS_AT_ONCE = 2000
_ROUNDING = 1e-12


class PatientResampler:
    """Resamples the rows of a table by patient."""

    def __init__(self, patient_of_each_case: Sequence[str]) -> None:
        names, self._index = np.unique(patient_of_each_case, return_inverse=True)
        self.count = len(names)

    def resampled_means(self, table: Array) -> Array:
        """Each column's mean in each bootstrap resample of the patients, with shape (BOOTSTRAP_RESAMPLES, columns)."""
        sums, cases = (
            _bootstrap_counts(self.count) @ self._totals(values) for values in (np.nan_to_num(table), ~np.isnan(table))
        )
        return np.asarray(sums / np.where(cases > 0, cases, np.nan))

    def intervals(self, table: Array) -> list[Interval | None]:
        """The 95 % percentile bootstrap interval of each column's mean, or None if there is only one patient."""
        defined = (means[~np.isnan(means)] for means in self.resampled_means(table).T)
        return [central_interval(means) if means.size and self.count > 1 else None for means in defined]

    def p_values(self, differences: Array) -> Array:
        """A two-sided paired permutation test of whether each column's mean difference is 0.

        A permutation swaps the two sides for some of the patients. The test is exact if there are at most
        `PERMUTATIONS` ways to do so.
        """
        totals = self._totals(np.nan_to_num(differences))
        total = totals.sum(0)
        observed = np.abs(total) - _ROUNDING * np.abs(totals).sum(0)
        as_extreme = sum((np.abs(total - 2 * (swaps @ totals)) >= observed).sum(0) for swaps in self._swaps())
        return np.asarray(as_extreme / 2**self.count if self._is_exact else (as_extreme + 1) / (PERMUTATIONS + 1))

    @property
    def smallest_p_value(self) -> float:
        """What `p_values` gives when every patient differs in the same direction."""
        return float(2 / 2**self.count) if self._is_exact else 1 / (PERMUTATIONS + 1)

    @property
    def _is_exact(self) -> bool:
        return self.count < PERMUTATIONS.bit_length()

    def _swaps(self) -> Iterator[Array]:
        """Batches of permutations with shape (permutations, patients), where 1 swaps that patient's two sides."""
        if self._is_exact:
            yield (np.arange(2**self.count)[:, None] >> np.arange(self.count) & 1).astype(float)
            return
        rng = np.random.default_rng(0)
        for _ in range(PERMUTATIONS // _PERMUTATIONS_AT_ONCE):
            packed = rng.integers(256, size=(_PERMUTATIONS_AT_ONCE, self.count // 8 + 1), dtype=np.uint8)
            yield np.unpackbits(packed, axis=1, count=self.count).astype(float)

    def _totals(self, table: Array) -> Array:
        return np.stack([np.bincount(self._index, column, self.count) for column in table.T], axis=1)


@lru_cache(maxsize=4)
def _bootstrap_counts(patients: int) -> Array:
    """How often each resample holds each patient. The seed is fixed, so that pages can be generated again."""
    return (
        np.random.default_rng(0)
        .multinomial(patients, np.full(patients, 1 / patients), BOOTSTRAP_RESAMPLES)
        .astype(float)
    )


def central_interval(values: Array) -> Interval:
    """The range of the middle 95 %."""
    low, high = np.percentile(values, [100 * SIGNIFICANCE_LEVEL / 2, 100 * (1 - SIGNIFICANCE_LEVEL / 2)])
    return round(float(low), 6), round(float(high), 6)


def holm(p_values: Array) -> Array:
    """The Holm-Bonferroni correction for multiple comparisons, which controls the family-wise error rate."""
    order = p_values.argsort()
    corrected = np.empty_like(p_values)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
