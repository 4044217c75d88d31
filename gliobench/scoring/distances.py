"""Percentiles of the distances between surfaces, exactly, without a distance transform.

A percentile is one entry of a sorted list, so a distance is computed only where bounds cannot place it to
one side of that entry. A surface is a sorted array of flat indices into a grid with an empty `BORDER`.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from gliobench.config.arrays import Array

BORDER = 2
_NEIGHBOURS = np.indices((2 * BORDER + 1,) * 3).reshape(3, -1).T - BORDER
# Neighbouring points share one search in cells of these sides, before the rest are searched one by one.
_CELL_SIDES = (8, 3)
_FEW_POINTS = 1500
_BINS_PER_STEP = 8
_ROUNDING_MM = 1e-6


class VoxelGrid:
    def __init__(self, shape: tuple[int, ...], spacing_mm: Array) -> None:
        self.shape, self.spacing_mm = shape, spacing_mm
        self.strides = np.array([shape[1] * shape[2], shape[2], 1])
        self.step_mm = float(spacing_mm.min())
        self._marks = np.zeros(math.prod(shape), bool)

    def shells(self) -> Iterator[tuple[float, Array]]:
        """Every distance from 0 to `BORDER` of the smallest steps, with the flat offsets that are that far."""
        lengths = np.linalg.norm(_NEIGHBOURS * self.spacing_mm, axis=1)
        for length in np.unique(lengths[lengths <= BORDER * self.step_mm]).tolist():
            yield length, _NEIGHBOURS[lengths == length] @ self.strides

    def touches(self, points: Array, offsets: Array, surface: Array) -> Array:
        """For each point, whether one of `offsets` leads from it to `surface`."""
        self._marks[surface] = True
        touching = np.asarray(self._marks.take(offsets[:, None] + points).any(0))
        self._marks[surface] = False
        return touching

    def coordinates(self, points: Array) -> Array:
        """(3, n)."""
        plane, row, _ = self.strides.tolist()
        rest = points.astype(np.int32)
        z = rest // plane
        rest -= z * plane
        y = rest // row
        return np.stack((z, y, rest - y * row))

    def millimetres(self, coordinates: Array) -> Array:
        """(n, 3)."""
        return np.stack([axis * mm for axis, mm in zip(coordinates, self.spacing_mm, strict=True)], axis=1)


class Surface:
    """Points, each weighing its area or all the same."""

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
        for length, offsets in self.grid.shells():
            if length > tolerance_mm:
                break
            within[~within] = self.grid.touches(self.points[~within], offsets, other.points)
        else:
            if not within.all():
                within[~within] = other.distances(self.grid.coordinates(self.points[~within])) <= tolerance_mm
        return float(self.weights[within].sum())

    def bounds(self, coordinates: Array, side: int) -> tuple[Array, Array]:
        """A point's distance differs from that of its cell's centre by no more than the way between the two."""
        counts = [-(-length // side) for length in self.grid.shape]
        z, y, x = cells = coordinates // side
        cell = (z * counts[1] + y) * counts[2] + x
        occupied = np.zeros(math.prod(counts), bool)
        occupied[cell] = True
        used = np.flatnonzero(occupied)
        from_surface = np.empty(occupied.size)
        from_surface[used] = self.distances(np.array(np.unravel_index(used, counts)) * side + (side - 1) / 2)

        offsets = np.indices((side,) * 3).reshape(3, -1) - (side - 1) / 2
        from_centre = np.linalg.norm(self.grid.millimetres(offsets), axis=1) + _ROUNDING_MM
        z, y, x = coordinates - cells * side
        distance, slack = from_surface.take(cell), from_centre.take((z * side + y) * side + x)
        return distance - slack, distance + slack


class _Search(NamedTuple):
    coordinates: Array
    weights: Array
    target: Surface


def distances_at(directions: Sequence[tuple[Surface, Surface]], weights: Sequence[float]) -> list[float]:
    """Sort all distances from each first surface to its second, and give the one at which the points'
    cumulative weight reaches each of `weights`, which are in rising order.
    """
    grid, found, reached = directions[0][0].grid, list[float](), 0.0
    left = [(source.points, source.weights, target) for source, target in directions]
    # Short distances are looked up, shell by shell, while the answer seems near.
    for length, offsets in grid.shells():
        hits = [grid.touches(points, offsets, target.points) for points, _, target in left]
        gained = sum(float(own[hit].sum()) for (_, own, _), hit in zip(left, hits, strict=True))
        reached += gained
        found += [length for weight in weights[len(found) :] if weight <= reached]
        if len(found) == len(weights):
            return found
        rest = (np.flatnonzero(~hit) for hit in hits)
        left = [(points[kept], own[kept], target) for (points, own, target), kept in zip(left, rest, strict=True)]
        if length and weights[-1] - reached > 2 * gained:
            break
    searches = [_Search(grid.coordinates(points), own, target) for points, own, target in left]
    return found + _search(searches, np.array(weights[len(found) :]) - reached, grid.step_mm / _BINS_PER_STEP)


def _search(searches: list[_Search], wanted: Array, bin_mm: float) -> list[float]:
    for side in _CELL_SIDES:
        searches = [each for each in searches if each.weights.size]
        weights = np.concatenate([each.weights for each in searches])
        if len(weights) < _FEW_POINTS:
            break
        bounds = zip(*(each.target.bounds(each.coordinates, side) for each in searches), strict=True)
        lower, upper = ((np.concatenate(each) / bin_mm).clip(0).astype(np.intp) for each in bounds)
        # The answers lie between where the lower bounds and where the upper bounds reach the wanted weights.
        shorter = upper < np.bincount(lower, weights).cumsum().searchsorted(wanted[0])
        longer = lower > np.bincount(upper, weights).cumsum().searchsorted(wanted[-1])
        wanted = wanted - weights[shorter].sum()
        undecided = np.split(~(shorter | longer), np.cumsum([len(each.weights) for each in searches[:-1]], dtype=int))
        searches = [
            _Search(each.coordinates.compress(keep, axis=1), each.weights[keep], each.target)
            for each, keep in zip(searches, undecided, strict=True)
        ]
    distances = np.concatenate([each.target.distances(each.coordinates) for each in searches if each.weights.size])
    order = distances.argsort()
    reached = np.concatenate([each.weights for each in searches])[order].cumsum().searchsorted(wanted)
    return list(distances[order.take(reached, mode="clip")])
