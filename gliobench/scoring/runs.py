"""Masks in run-length encoding, on which dilation and connected components cost by the surface, not by the volume.

A run is a range of flat indices along one row of a grid. The grid's empty border must be wider than any dilation, so
that no run reaches round into the next row.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from gliobench.config.arrays import Array
from gliobench.scoring.distances import VoxelGrid

# The 18-neighbourhood, row by row: the offset in z and in y, and how far it reaches each way in x.
_NEIGHBOURHOOD = np.array([(z, y, 0 if z and y else 1) for z, y in product((-1, 0, 1), repeat=2)])
# The rows, by their offset in z and y, that touch a row and come before it.
_EARLIER_ROWS = np.array([(0, -1), (-1, -1), (-1, 0), (-1, 1)])


@dataclass(frozen=True)
class Runs:
    """Runs in rising order, each from its start up to but not including its stop."""

    grid: VoxelGrid
    starts: Array
    stops: Array

    def __len__(self) -> int:
        return len(self.starts)

    def run_at(self, voxels: Array) -> Array:
        """Which run holds each of `voxels`, which must all be in the mask."""
        return self.stops.searchsorted(voxels.astype(self.stops.dtype, copy=False), "right")

    def dilated(self) -> "Runs":
        """Binary dilation by the 18-neighbourhood."""
        if not len(self):
            return self
        rows, reach = _NEIGHBOURHOOD[:, :2] @ self.grid.strides[:2], _NEIGHBOURHOOD[:, 2]
        starts = np.add.outer((rows - reach).astype(self.starts.dtype), self.starts).ravel()
        stops = np.add.outer((rows + reach).astype(self.stops.dtype), self.stops).ravel()
        # With both ends sorted separately, the union has a gap wherever a start comes after all earlier stops.
        starts.sort()
        stops.sort()
        gaps = np.flatnonzero(starts[1:] > stops[:-1])
        return Runs(self.grid, starts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)])

    def overlapping(self, starts: Array, stops: Array) -> tuple[Array, Array]:
        """Every pair of one of these runs and one of the given ranges that share a voxel, as their two indices."""
        first = self.stops.searchsorted(starts, "right")
        counts = self.starts.searchsorted(stops) - first
        theirs = np.repeat(np.arange(len(starts)), counts)
        return np.arange(len(theirs)) + (first + counts - counts.cumsum())[theirs], theirs

    def intersection(self, other: "Runs") -> tuple[Array, Array, Array]:
        """For each pair of runs that overlap: its index here, its index in `other`, and how many voxels they share."""
        ours, theirs = self.overlapping(other.starts, other.stops)
        stops = np.minimum(self.stops[ours], other.stops[theirs])
        return ours, theirs, stops - np.maximum(self.starts[ours], other.starts[theirs])

    def components(self) -> Array:
        """The 26-connected component of each run, numbered from 1 in the order of their first runs."""
        rows = (_EARLIER_ROWS @ self.grid.strides[:2]).astype(self.starts.dtype)
        first, second = self.overlapping(
            np.add.outer(rows - 1, self.starts).ravel(), np.add.outer(rows + 1, self.stops).ravel()
        )
        indices = np.arange(len(self))
        roots, second = indices.copy(), np.tile(indices, len(rows))[second]
        # Union-find on all touching pairs at once: hang each root under the lowest that it touches, then flatten.
        while first.size:
            np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
            while not np.array_equal(above := roots[roots], roots):
                roots = above
            first, second = roots[first], roots[second]
            apart = np.flatnonzero(first != second)
            first, second = first[apart], second[apart]
        return np.asarray((roots == indices).cumsum()[roots])
