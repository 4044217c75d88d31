"""Rotating and zooming a window about its centre on a CPU: trilinear for scans, nearest neighbour for labels."""

import numba
import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES

_CHANNELS = len(MODALITIES)


@numba.njit(nogil=True, fastmath={"contract"})
def resample(window: Array, labels: Array, matrix: Array, scans: Array, nearest: Array) -> None:
    """`matrix` takes a voxel's offset from the centre of `scans` to its offset from that of `window`."""
    _, rows, columns = labels.shape
    values, tissues = window.reshape(-1), labels.reshape(-1)
    right, down, deep = np.uint64(_CHANNELS), np.uint64(_CHANNELS * columns), np.uint64(_CHANNELS * columns * rows)
    for k in range(nearest.shape[0]):
        for j in range(nearest.shape[1]):
            for i in range(nearest.shape[2]):
                offset = k - (nearest.shape[0] - 1) / 2, j - (nearest.shape[1] - 1) / 2, i - (nearest.shape[2] - 1) / 2
                z, dz = _locate(matrix, 0, offset, labels.shape[0])
                y, dy = _locate(matrix, 1, offset, rows)
                x, dx = _locate(matrix, 2, offset, columns)
                nearest[k, j, i] = tissues[((z + (dz > 0.5)) * rows + y + (dy > 0.5)) * columns + x + (dx > 0.5)]
                for channel in range(_CHANNELS):
                    # Unsigned, so that numba skips its check for negative indices.
                    at = np.uint64(((z * rows + y) * columns + x) * _CHANNELS + channel)
                    near = _lerp(
                        _lerp(values[at], values[at + right], dx),
                        _lerp(values[at + down], values[at + down + right], dx),
                        dy,
                    )
                    at += deep
                    far = _lerp(
                        _lerp(values[at], values[at + right], dx),
                        _lerp(values[at + down], values[at + down + right], dx),
                        dy,
                    )
                    scans[k, j, i, channel] = _lerp(near, far, dz)


@numba.njit(inline="always")
def _locate(matrix: Array, axis: int, offset: tuple[float, float, float], side: int) -> tuple[int, np.float32]:
    """The lower of the two voxels to interpolate between along `axis`, and the distance from it."""
    position = matrix[axis, 0] * offset[0] + matrix[axis, 1] * offset[1] + (side - 1) / 2 + matrix[axis, 2] * offset[2]
    below = max(0, min(int(position), side - 2))
    return below, np.float32(position - below)


@numba.njit(inline="always")
def _lerp(start: np.float32, end: np.float32, fraction: np.float32) -> np.float32:
    return start + (end - start) * fraction
