"""How far a mean could move with other patients, and whether a difference could be chance.

The unit is the patient, with all their cases: two scans of one head are not independent.
Tables are (cases, columns), with NaN where a score is undefined.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from gliobench.config.arrays import Array

RESAMPLES = 2000
PERMUTATIONS = 100_000
LEVEL = 0.05

Interval = tuple[float, float]

_PERMUTATIONS_AT_ONCE = 2000
_ROUNDING = 1e-12


class PatientResampler:
    """The patients behind the rows of a table."""

    def __init__(self, of_each_case: Sequence[str]) -> None:
        names, self._index = np.unique(of_each_case, return_inverse=True)
        self.count = len(names)

    def resampled_means(self, table: Array) -> Array:
        """(RESAMPLES, columns): each column's mean, with the patients drawn anew."""
        sums, cases = (_draws(self.count) @ self._totals(each) for each in (np.nan_to_num(table), ~np.isnan(table)))
        return np.asarray(sums / np.where(cases > 0, cases, np.nan))

    def intervals(self, table: Array) -> list[Interval | None]:
        """The 95 % percentile interval of each column's mean. One patient gives none."""
        defined = (means[~np.isnan(means)] for means in self.resampled_means(table).T)
        return [middle(means) if means.size and self.count > 1 else None for means in defined]

    def p_values(self, differences: Array) -> Array:
        """Of each column's mean being 0, two-sided: how often swapping the two sides within patients moves it as far.
        Exact while there are no more ways to swap than `PERMUTATIONS`.
        """
        totals = self._totals(np.nan_to_num(differences))
        total = totals.sum(0)
        observed = np.abs(total) - _ROUNDING * np.abs(totals).sum(0)
        as_far = sum((np.abs(total - 2 * (swaps @ totals)) >= observed).sum(0) for swaps in self._swaps())
        return np.asarray(as_far / 2**self.count if self._is_exact else (as_far + 1) / (PERMUTATIONS + 1))

    @property
    def least_p(self) -> float:
        """What `p_values` gives when every patient differs in the same direction."""
        return float(2 / 2**self.count) if self._is_exact else 1 / (PERMUTATIONS + 1)

    @property
    def _is_exact(self) -> bool:
        return self.count < PERMUTATIONS.bit_length()

    def _swaps(self) -> Iterator[Array]:
        """(permutations, patients) of 0 and 1, a few at a time."""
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
def _draws(patients: int) -> Array:
    """How often each resample holds each patient. The seed is fixed, so that pages can be generated again."""
    return np.random.default_rng(0).multinomial(patients, np.full(patients, 1 / patients), RESAMPLES).astype(float)


def middle(values: Array) -> Interval:
    """The range of the middle 95 %."""
    low, high = np.percentile(values, [100 * LEVEL / 2, 100 * (1 - LEVEL / 2)])
    return round(float(low), 6), round(float(high), 6)


def holm(p_values: Array) -> Array:
    """Corrected so that the chance of any false claim among them all is at most the level they are held to."""
    order = p_values.argsort()
    corrected = np.empty_like(p_values)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
