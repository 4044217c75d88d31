"""HD95 as BraTS 2020 to 2022 define it, equal to medpy's, without a distance transform.

A mask's surface is its voxels that have a face neighbour outside it. Each surface voxel of either mask has
a distance to the other's surface, and HD95 is the 95th percentile of all of those in one list. That takes
two entries of the sorted list, so a distance is computed only if bounds cannot place it to one side of them.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from pykdtree.kdtree import KDTree

from gliobench.boxes import Array

PERCENTILE = 95
# Neighbouring voxels share one search in cells of these sides; a side of 1 gives exact distances.
_CELL_SIDES = (8, 3, 1)
_FEW_POINTS = 1500
_ROUNDING_MM = 1e-6

Search = tuple[Array, Callable[[], KDTree]]
"""Points, and the surface to measure them against, whose tree is built only if some point needs it."""


class Surfaces:
    """The surfaces of up to eight masks at once, each a bit of `masks`, which must have a border of zeros."""

    def __init__(self, masks: Array, spacing_mm: Array) -> None:
        self.shape, self.spacing_mm = masks.shape, spacing_mm
        flat = masks.ravel()
        steps = np.array(masks.strides)
        margin = steps[0]
        shifted = [flat[margin + step : flat.size - margin + step] for step in (*steps, *-steps)]
        interior = shifted[0] & shifted[1]
        for neighbours in shifted[2:]:
            interior &= neighbours
        surfaces = flat.copy()
        surfaces[margin:-margin] &= np.invert(interior, out=interior)

        self.voxels = np.flatnonzero(surfaces != 0)
        self.bits = surfaces[self.voxels]
        # The surfaces that lie one smallest step away: no distance but 0 is shorter.
        self.adjacent = np.zeros_like(self.bits)
        for step in steps[spacing_mm == spacing_mm.min()]:
            self.adjacent |= surfaces[self.voxels + step] | surfaces[self.voxels - step]

    def hd95(self, first: int, second: int) -> float:
        """Between the masks with these bits, neither of them empty."""
        on = {bit: (self.bits & bit) != 0 for bit in (first, second)}
        directions = ((first, second), (second, first))
        apart = [on[source] & ~on[target] for source, target in directions]
        far = [each & ((self.adjacent & target) == 0) for each, (_, target) in zip(apart, directions, strict=True)]

        # Sorted, the list is zeros, then single steps, then the far distances.
        total = sum(map(np.count_nonzero, on.values()))
        zeros, near = (total - sum(map(np.count_nonzero, masks)) for masks in (apart, far))
        position = (total - 1) * (PERCENTILE / 100)
        ranks = [math.floor(position), math.ceil(position)]
        values = [0.0 if rank < zeros else self.spacing_mm.min() for rank in ranks if rank < near]
        if far_ranks := [rank - near for rank in ranks if rank >= near]:
            searches: list[Search] = [
                (self._coordinates(each), cache(partial(self._tree, on[target])))
                for each, (_, target) in zip(far, directions, strict=True)
            ]
            values += self._ranked_distances(searches, far_ranks)
        return float(values[0] + (values[1] - values[0]) * (position % 1))

    def _coordinates(self, chosen: Array) -> Array:
        """(3, n)."""
        plane, row = self.shape[1] * self.shape[2], self.shape[2]
        voxels = self.voxels[np.flatnonzero(chosen)].astype(np.int32)
        z = voxels // plane
        voxels -= z * plane
        y = voxels // row
        return np.stack((z, y, voxels - y * row))

    def _millimetres(self, coordinates: Array) -> Array:
        """(n, 3)."""
        return np.stack([axis * mm for axis, mm in zip(coordinates, self.spacing_mm, strict=True)], axis=1)

    def _tree(self, chosen: Array) -> KDTree:
        return KDTree(self._millimetres(self._coordinates(chosen)), leafsize=32)

    def _ranked_distances(self, searches: list[Search], ranks: list[int]) -> list[float]:
        """The entries at `ranks` among the sorted distances from each set of points to its tree."""
        for side in _CELL_SIDES:
            counts = [points.shape[1] for points, _ in searches]
            if side > 1 and sum(counts) < _FEW_POINTS:
                continue
            bounds = [self._bounds(points, tree(), side) for points, tree in searches if points.size]
            lower, upper = (np.concatenate(each) for each in zip(*bounds, strict=True))
            if side == 1:
                break
            shorter = upper < np.partition(lower, ranks[0])[ranks[0]]
            longer = lower > np.partition(upper, ranks[-1])[ranks[-1]]
            ranks = [rank - int(np.count_nonzero(shorter)) for rank in ranks]
            undecided = np.split(~(shorter | longer), counts[:1])
            searches = [
                (points.compress(keep, axis=1), tree) for (points, tree), keep in zip(searches, undecided, strict=True)
            ]
        return list(np.partition(lower, ranks)[ranks])

    def _bounds(self, points: Array, tree: KDTree, side: int) -> tuple[Array, Array]:
        """Each point's distance differs from its cell centre's by no more than the way between the two."""
        if side == 1:
            distances, _ = tree.query(self._millimetres(points))
            return distances, distances
        grid = [-(-length // side) for length in self.shape]
        z, y, x = cells = points // side
        cell = (z * grid[1] + y) * grid[2] + x
        occupied = np.zeros(math.prod(grid), bool)
        occupied[cell] = True
        used = np.flatnonzero(occupied)
        centre_distance = np.empty(occupied.size)
        centres = np.array(np.unravel_index(used, grid)) * side + (side - 1) / 2
        centre_distance[used], _ = tree.query(self._millimetres(centres))

        z, y, x = points - cells * side
        from_centre = np.linalg.norm(self._millimetres(np.indices((side,) * 3).reshape(3, -1) - (side - 1) / 2), axis=1)
        distance, slack = (
            centre_distance.take(cell),
            (from_centre + _ROUNDING_MM).take((z * side + y) * side + x),
        )
        return distance - slack, distance + slack
