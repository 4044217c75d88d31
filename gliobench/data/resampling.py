"""Resampling between a scan's own grid and the working grid that networks see: BraTS's axes, 1 mm voxels."""

import math

import numpy as np

from gliobench.config.arrays import Array
from gliobench.errors import InputError
from gliobench.io.nifti import MAX_VOXELS, Geometry


def working_shape(geometry: Geometry, source: str) -> tuple[int, ...]:
    """The shape that covers the same field of view with 1 mm voxels."""
    lengths = np.array(geometry.shape[::-1]) * geometry.spacing_mm
    shape = tuple(max(1, round(lengths[axis])) for axis in geometry.brats_order)
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{source} has {geometry}: far larger than a head. Correct the voxel size in its header.")
    return shape


def nearest(voxels: Array, shape: tuple[int, ...]) -> Array:
    """Nearest-neighbour resampling, for labels."""
    for axis, (old, new) in enumerate(zip(voxels.shape, shape, strict=True)):
        if old != new:
            voxels = voxels.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return voxels


def linear(scan: Array, shape: tuple[int, ...]) -> Array:
    """Trilinear resampling, for scans. Zeros around the brain mean "no data", so they are never blended into it."""
    if scan.shape == shape:
        return scan
    inside = scan != 0
    values, weights = (_interpolated(volume.astype(np.float32), shape) for volume in (scan, inside))
    resampled: Array = np.divide(values, weights, out=np.zeros_like(values), where=nearest(inside, shape))
    return resampled if scan.dtype.kind == "f" else np.rint(resampled)


def _interpolated(voxels: Array, shape: tuple[int, ...]) -> Array:
    for axis in np.argsort(np.divide(shape, voxels.shape)):  # shrinking first leaves less to do
        old_size, new_size = voxels.shape[axis], shape[axis]
        if old_size != new_size:
            position = ((np.arange(new_size) + 0.5) * old_size / new_size - 0.5).clip(0, old_size - 1)
            below, above = (voxels.take(rounding(position).astype(int), axis) for rounding in (np.floor, np.ceil))
            voxels = below + (above - below) * (position % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    return voxels


def to_own_grid(tissues: Array, geometry: Geometry) -> Array:
    """Resample a label map from the working grid back to the scan's own."""
    own_shape = tuple(geometry.shape[::-1][axis] for axis in geometry.brats_order)
    return geometry.from_brats_axes(nearest(tissues, own_shape))
