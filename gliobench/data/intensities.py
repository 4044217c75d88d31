"""The statistics by which a scan is normalised, from one histogram of its non-zero voxels."""

from typing import NamedTuple, get_args

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.recipe import Normalisation


class Scaling(NamedTuple):
    """A voxel becomes (clip(value, low, high) - mean) / std."""

    low: float
    high: float
    mean: float
    std: float


def scalings(voxels: Array) -> dict[Normalisation, Scaling]:
    """Each normalisation's statistics for int16 or float32 `voxels`. An absent modality is all zeros."""
    if voxels.dtype == np.int16:
        histogram = np.zeros(2**16, np.intp)
        np.add.at(histogram, voxels.view(np.uint16), 1)  # unlike `bincount`, without a copy four times the size
        values = np.sort(np.flatnonzero(histogram != 0).astype(np.int16))
        counts = histogram[values]
    else:
        values, counts = np.unique(voxels, return_counts=True)
    present = values != 0
    if not present.any():
        return dict.fromkeys(get_args(Normalisation), Scaling(0.0, 0.0, 0.0, 1.0))
    brain_zscore = _scaling(values.astype(np.float64), counts, values[0], values[-1])
    values, counts = values[present].astype(np.float64), counts[present]
    return {
        "zscore": _scaling(values, counts, values[0], values[-1]),
        "clipped-zscore": _scaling(values, counts, *(_percentile(values, counts, percent) for percent in (1, 99))),
        "brain-zscore": brain_zscore,
    }


def _percentile(values: Array, counts: Array, percent: float) -> float:
    """The same value as `np.percentile` of the voxels, computed from their histogram."""
    position = (counts.sum() - 1) * percent / 100
    below, above = values[np.searchsorted(counts.cumsum(), [np.floor(position), np.ceil(position)], side="right")]
    return float(below + (above - below) * (position % 1))


def _scaling(values: Array, counts: Array, low: float, high: float) -> Scaling:
    clipped = values.clip(low, high)
    mean = np.average(clipped, weights=counts)
    std = np.sqrt(np.average((clipped - mean) ** 2, weights=counts))
    return Scaling(float(low), float(high), float(mean), float(std) or 1.0)
