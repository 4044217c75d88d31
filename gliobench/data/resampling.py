"""Between a scan's own grid and the one that networks work on: BraTS's axes, in voxels of 1 mm."""

import math

import numpy as np

from gliobench.config.arrays import Array
from gliobench.errors import InputError
from gliobench.io.nifti import MAX_VOXELS, Geometry


def working_shape(geometry: Geometry, source: str) -> tuple[int, ...]:
    """The same field of view in whole millimetres."""
    lengths = np.array(geometry.shape[::-1]) * geometry.spacing_mm
    shape = tuple(max(1, round(lengths[axis])) for axis in geometry.brats_order)
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{source} has {geometry}: far larger than a head. Correct the voxel size in its header.")
    return shape


def nearest(voxels: Array, shape: tuple[int, ...]) -> Array:
    """For labels."""
    for axis, (old, new) in enumerate(zip(voxels.shape, shape, strict=True)):
        if old != new:
            voxels = voxels.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return voxels


def linear(scan: Array, shape: tuple[int, ...]) -> Array:
    """For scans. The zeros around the brain mean "no data": they are kept, and never blended in."""
    if scan.shape == shape:
        return scan
    inside = scan != 0
    values, weights = (_interpolated(each.astype(np.float32), shape) for each in (scan, inside))
    resampled: Array = np.divide(values, weights, out=np.zeros_like(values), where=nearest(inside, shape))
    return resampled if scan.dtype.kind == "f" else np.rint(resampled)


def _interpolated(voxels: Array, shape: tuple[int, ...]) -> Array:
    for axis in np.argsort(np.divide(shape, voxels.shape)):  # shrinking first leaves less to do
        old, new = voxels.shape[axis], shape[axis]
        if old != new:
            place = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
            below, above = (voxels.take(edge(place).astype(int), axis) for edge in (np.floor, np.ceil))
            voxels = below + (above - below) * (place % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    return voxels


def to_own_grid(tissues: Array, geometry: Geometry) -> Array:
    """A map on the working grid, back on the scan's."""
    own = tuple(geometry.shape[::-1][axis] for axis in geometry.brats_order)
    return geometry.from_brats_axes(nearest(tissues, own))
