"""Boxes of voxels: where a volume is not zero, and copying between boxes."""

from typing import NamedTuple

import numpy as np

from gliobench.config.arrays import Array

_ROWS_APART = 40


class Box(NamedTuple):
    """From `start` up to but not including `stop`, on each of three axes."""

    start: tuple[int, ...]
    stop: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(high - low for low, high in zip(self.start, self.stop, strict=True))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    @property
    def empty(self) -> bool:
        return 0 in self.shape

    def moved_by(self, offset: tuple[int, ...] | Array) -> "Box":
        """An empty box stays where it is, so that all empty boxes are equal."""
        return self if self.empty else Box(*(tuple(np.add(corner, offset).tolist()) for corner in self))


EMPTY_BOX = Box((0, 0, 0), (0, 0, 0))


def enclosing(*boxes: Box) -> Box:
    """The smallest box that holds all of `boxes`."""
    starts, stops = zip(*([box for box in boxes if not box.empty] or [EMPTY_BOX]), strict=True)
    return Box(tuple(map(min, zip(*starts, strict=True))), tuple(map(max, zip(*stops, strict=True))))


def bounding_box(volume: Array) -> Box:
    """The smallest box that holds every non-zero voxel."""
    # A bitwise OR runs at memory speed, which `any` does not. At worst, a -0.0 counts as non-zero and widens the box.
    bits = volume.view(f"u{volume.itemsize}")
    # The planes between two in which a few rows show something are in the box, and need not be read twice.
    occupied = np.bitwise_or.reduce(bits[:, ::_ROWS_APART], axis=(1, 2))
    seen = np.flatnonzero(occupied)
    for unknown in (slice(seen[0]), slice(seen[-1] + 1, None)) if seen.size else (slice(None),):
        occupied[unknown] = np.bitwise_or.reduce(bits[unknown], axis=(1, 2))
    planes = np.flatnonzero(occupied)
    if not planes.size:
        return EMPTY_BOX
    projection = np.bitwise_or.reduce(bits[planes[0] : planes[-1] + 1], axis=0)
    axes = (planes, np.flatnonzero(projection.any(axis=1)), np.flatnonzero(projection.any(axis=0)))
    return Box(tuple(int(axis[0]) for axis in axes), tuple(int(axis[-1]) + 1 for axis in axes))


class Window(NamedTuple):
    """`shape` voxels, `stride` apart, from `start` on. It may reach beyond the volume."""

    start: tuple[int, ...]
    shape: tuple[int, ...]
    stride: int = 1

    @classmethod
    def spanning(cls, box: Box, stride: int) -> "Window":
        """The window from the first voxel of `box` to its last, or just past it, so upsampling never extrapolates."""
        return cls(box.start, tuple(-(-(side - 1) // stride) + 1 for side in box.shape), stride)

    def overlap(self, box: Box) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """The voxels in both, as slices of this window and as slices of `box`."""
        in_window, in_box = [], []
        for start, count, low, high in zip(self.start, self.shape, *box, strict=True):
            first = min(max(0, -((start - low) // self.stride)), count)
            last = max(min(count, -((start - high) // self.stride)), first)
            offset = max(0, start + first * self.stride - low)
            in_window.append(slice(first, last))
            in_box.append(slice(offset, offset + (last - first) * self.stride, self.stride))
        return tuple(in_window), tuple(in_box)


class Crop(NamedTuple):
    """A volume that is 0 outside `box`."""

    box: Box
    voxels: Array
    """Those within `box`."""

    @classmethod
    def of(cls, volume: Array) -> "Crop":
        box = bounding_box(volume)
        return cls(box, np.ascontiguousarray(volume[box.slices]))

    def within(self, window: Window) -> Array:
        if window == Window.spanning(self.box, 1):
            return self.voxels
        in_window, in_box = window.overlap(self.box)
        voxels = np.zeros(window.shape, self.voxels.dtype)
        voxels[in_window] = self.voxels[in_box]
        return voxels
