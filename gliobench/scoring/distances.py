"""Exact percentiles of the distances between surfaces, for the Hausdorff distance, without a distance transform.

A percentile is one entry of a sorted list. Cheap bounds show that most distances are below or above that entry, so only
the rest are computed. A surface is an array of flat indices into a grid with an empty border of `BORDER` voxels.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from gliobench.config.arrays import Array

BORDER = 2
ROUNDING_MM = 1e-6
_NEIGHBOURS = np.indices((2 * BORDER + 1,) * 3).reshape(3, -1).T - BORDER
# Points in a cubic cell with these side lengths share one KD-tree query. Undecided points are then queried one by one.
_CELL_SIDES = (8, 3)
_FEW_POINTS = 1500
_BINS_PER_STEP = 8


class VoxelGrid:
    def __init__(self, shape: tuple[int, ...], spacing_mm: Array) -> None:
        self.shape, self.spacing_mm = shape, spacing_mm
        self.strides = np.array([shape[1] * shape[2], shape[2], 1])
        self.step_mm = float(spacing_mm.min())
        self._marks = np.zeros(math.prod(shape), bool)

    @cached_property
    def shells(self) -> list[tuple[float, Array]]:
        """Each distance between voxels, up to `BORDER` times the finest spacing, with its flat index offsets."""
        lengths = np.linalg.norm(_NEIGHBOURS * self.spacing_mm, axis=1)
        distinct = sorted(set(lengths[lengths <= BORDER * self.step_mm].tolist()))
        return [(length, _NEIGHBOURS[lengths == length] @ self.strides) for length in distinct]

    def touches(self, points: Array, offsets: Array, surface: Array) -> Array:
        """For each point, whether one of `offsets` leads from it to `surface`."""
        self._marks[surface] = True
        touching = np.asarray(self._marks.take(offsets[:, None] + points).any(0))
        self._marks[surface] = False
        return touching

    def coordinates(self, points: Array) -> Array:
        """The (z, y, x) voxel coordinates of flat indices, with shape (3, n)."""
        plane, row, _ = self.strides.tolist()
        rest = points.astype(np.int32)
        z = rest // plane
        rest -= z * plane
        y = rest // row
        return np.stack((z, y, rest - y * row))

    def millimetres(self, coordinates: Array) -> Array:
        """Voxel coordinates of shape (3, n) as positions in millimetres, with shape (n, 3)."""
        return np.stack([axis * mm for axis, mm in zip(coordinates, self.spacing_mm, strict=True)], axis=1)


class Surface:
    """Surface points, weighted by their areas if those are given, and otherwise equally."""

    def __init__(self, grid: VoxelGrid, points: Array, areas: Array | None = None) -> None:
        self.grid, self.points = grid, points
        self.weights = np.ones(len(points)) if areas is None else areas

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.grid.millimetres(self.grid.coordinates(self.points)), leafsize=32)

    def distances(self, coordinates: Array) -> Array:
        found: Array = self.tree.query(self.grid.millimetres(coordinates))[0]
        return found

    def weight_within(self, other: "Surface", tolerance_mm: float) -> float:
        """The weight of the points that are no further than `tolerance_mm` from `other`."""
        within = np.zeros(len(self.points), bool)
        for length, offsets in self.grid.shells:
            if length > tolerance_mm:
                break
            within[~within] = self.grid.touches(self.points[~within], offsets, other.points)
        else:
            if not within.all():
                within[~within] = other.distances(self.grid.coordinates(self.points[~within])) <= tolerance_mm
        return float(self.weights[within].sum())

    def bounds(self, coordinates: Array, side: int) -> tuple[Array, Array]:
        """Lower and upper bounds on each point's distance to this surface.

        By the triangle inequality, it is the distance of its cell's centre, give or take its distance to that centre.
        """
        counts = [-(-length // side) for length in self.grid.shape]
        z, y, x = cells = coordinates // side
        cell = (z * counts[1] + y) * counts[2] + x
        occupied = np.zeros(math.prod(counts), bool)
        occupied[cell] = True
        used = np.flatnonzero(occupied)
        from_surface = np.empty(occupied.size)
        from_surface[used] = self.distances(np.array(np.unravel_index(used, counts)) * side + (side - 1) / 2)

        offsets = np.indices((side,) * 3).reshape(3, -1) - (side - 1) / 2
        from_centre = np.linalg.norm(self.grid.millimetres(offsets), axis=1) + ROUNDING_MM
        z, y, x = coordinates - cells * side
        distance, slack = from_surface.take(cell), from_centre.take((z * side + y) * side + x)
        return distance - slack, distance + slack


class _Search(NamedTuple):
    coordinates: Array
    weights: Array
    target: Surface


def distances_at(directions: Sequence[tuple[Surface, Surface]], thresholds: Sequence[float]) -> list[float]:
    """Weighted percentiles of the distances from source to target, pooled over the (source, target) `directions`.

    With the points sorted by distance, returns the distance at which their cumulative weight reaches each of
    `thresholds`, which must be in ascending order.
    """
    grid, found, reached = directions[0][0].grid, list[float](), 0.0
    remaining = [(source.points, source.weights, target) for source, target in directions]
    # Look up short distances directly in the grid, nearest first, for as long as the thresholds seem within reach.
    for length, offsets in grid.shells:
        hits = [grid.touches(points, offsets, target.points) for points, _, target in remaining]
        gained = sum(float(weights[hit].sum()) for (_, weights, _), hit in zip(remaining, hits, strict=True))
        reached += gained
        found += [length for threshold in thresholds[len(found) :] if threshold <= reached]
        if len(found) == len(thresholds):
            return found
        misses = (np.flatnonzero(~hit) for hit in hits)
        remaining = [
            (points[kept], weights[kept], target)
            for (points, weights, target), kept in zip(remaining, misses, strict=True)
        ]
        if length and thresholds[-1] - reached > 2 * gained:
            break
    searches = [_Search(grid.coordinates(points), weights, target) for points, weights, target in remaining]
    return found + _search(searches, np.array(thresholds[len(found) :]) - reached, grid.step_mm / _BINS_PER_STEP)


def _search(searches: list[_Search], thresholds: Array, bin_mm: float) -> list[float]:
    for side in _CELL_SIDES:
        searches = [search for search in searches if search.weights.size]
        weights = np.concatenate([search.weights for search in searches])
        if len(weights) < _FEW_POINTS:
            break
        bounds = zip(*(search.target.bounds(search.coordinates, side) for search in searches), strict=True)
        lower, upper = ((np.concatenate(parts) / bin_mm).clip(0).astype(np.intp) for parts in bounds)
        # The answers lie between where the lower bounds and where the upper bounds reach the thresholds.
        shorter = upper < np.bincount(lower, weights).cumsum().searchsorted(thresholds[0])
        longer = lower > np.bincount(upper, weights).cumsum().searchsorted(thresholds[-1])
        thresholds = thresholds - weights[shorter].sum()
        undecided = np.split(
            ~(shorter | longer), np.cumsum([len(search.weights) for search in searches[:-1]], dtype=int)
        )
        searches = [
            _Search(search.coordinates.compress(keep, axis=1), search.weights[keep], search.target)
            for search, keep in zip(searches, undecided, strict=True)
        ]
    distances = np.concatenate(
        [search.target.distances(search.coordinates) for search in searches if search.weights.size]
    )
    order = distances.argsort()
    reached = np.concatenate([search.weights for search in searches])[order].cumsum().searchsorted(thresholds)
    return list(distances[order.take(reached, mode="clip")])
