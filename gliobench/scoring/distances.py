"""Exact percentiles of the distances between surfaces, for the Hausdorff distance, without a distance transform.

A percentile is one entry of a sorted list. Cheap bounds show that most distances are below or above that entry, so only
the rest are computed. A surface is an array of flat indices into a grid with an empty border of `BORDER` voxels.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from gliobench.config.arrays import Array

BORDER = 3
ROUNDING_MM = 1e-6
# So many steps past the end of a row do not reach the next row's surface, which may begin one voxel into its border.
_REACH = 2 * BORDER - 2

# The rest only sets the speed.
_SAMPLED_POINTS = 64
_WORTHWHILE_SHARE = 0.15
_THINNING = 16
_COARSE_SIDE, _FINE_SIDE = 7, 5
_FEW_POINTS = 1200
_BINS_PER_STEP = 8
# An upper bound leads to a point beside the nearest one, which makes it too long by about this over the distance.
_COARSE_MISS_MM2, _FINE_MISS_MM2 = 24, 3


class VoxelGrid:
    def __init__(self, shape: tuple[int, ...], spacing_mm: Array) -> None:
        self.shape, self.spacing_mm = shape, spacing_mm
        self.strides = np.array([shape[1] * shape[2], shape[2], 1])
        self.step_mm = float(spacing_mm.min())

    @cached_property
    def shells(self) -> list[tuple[float, Array]]:
        """Each distance between voxels, up to `_REACH` times the finest spacing, with its flat index offsets."""
        return [(length, steps @ self.strides) for length, steps in _shells(tuple(self.spacing_mm.tolist()))]

    def coordinates(self, points: Array) -> Array:
        """The (z, y, x) voxel coordinates of flat indices, with shape (3, n)."""
        plane, row, _ = self.strides.tolist()
        z, y, x = coordinates = np.empty((3, len(points)), np.int32)
        x[:] = points
        x -= np.floor_divide(x, plane, out=z) * plane
        x -= np.floor_divide(x, row, out=y) * row
        return coordinates

    def millimetres(self, coordinates: Array) -> Array:
        """Voxel coordinates of shape (3, n) as positions in millimetres, with shape (n, 3)."""
        positions = np.empty(coordinates.shape[::-1])
        for axis, mm in enumerate(self.spacing_mm):
            np.multiply(coordinates[axis], mm, out=positions[:, axis])
        return positions

    def lengths(self, steps: Array) -> Array:
        """The lengths in millimetres of `steps`, which are in voxels, with shape (3, n)."""
        squares = np.square(steps[0] * self.spacing_mm[0])
        for axis in (1, 2):
            squares += np.square(steps[axis] * self.spacing_mm[axis])
        return np.asarray(np.sqrt(squares, out=squares))


@lru_cache(maxsize=64)
def _shells(spacing_mm: tuple[float, ...]) -> list[tuple[float, Array]]:
    steps = np.indices((2 * _REACH + 1,) * 3).reshape(3, -1).T - _REACH
    lengths = np.linalg.norm(steps * spacing_mm, axis=1)
    distinct = sorted(set(lengths[lengths <= _REACH * min(spacing_mm)].tolist()))
    return [(length, steps[lengths == length]) for length in distinct]


def _touch(points: Array, offsets: Array, marks: Array) -> Array:
    """For each point, whether one of `offsets` leads from it to a marked voxel."""
    return np.asarray(marks.take(offsets[:, None] + points, mode="clip").any(0))


class Surface:
    """Surface points, weighted by their areas if those are given, and otherwise equally."""

    def __init__(self, grid: VoxelGrid, points: Array, areas: Array | None = None) -> None:
        self.grid, self.points = grid, points
        self.weights = np.ones(len(points)) if areas is None else areas

    def marks(self) -> Array:
        """For each voxel of the grid, whether it is one of the points."""
        marks = np.zeros(math.prod(self.grid.shape), bool)
        marks[self.points] = True
        return marks

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.grid.millimetres(self.grid.coordinates(self.points)), leafsize=32)

    def nearest(self, coordinates: Array) -> tuple[Array, Array]:
        """For each of `coordinates`, the distance to this surface, and the index of the nearest point."""
        found: tuple[Array, Array] = self._tree.query(self.grid.millimetres(coordinates))
        return found

    def weight_within(self, other: "Surface", tolerance_mm: float) -> float:
        """The weight of the points that are no further than `tolerance_mm` from `other`."""
        within, marks = np.zeros(len(self.points), bool), other.marks()
        for length, offsets in self.grid.shells:
            if length > tolerance_mm:
                break
            within[~within] = _touch(self.points[~within], offsets, marks)
        else:
            if not within.all():
                within[~within] = other.nearest(self.grid.coordinates(self.points[~within]))[0] <= tolerance_mm
        return float(self.weights[within].sum())


class _Cubes:
    """Bounds on the distances from points to `target`, from one query for each cube of `side` voxels that has any."""

    def __init__(self, coordinates: Array, side: int, target: Surface) -> None:
        self.coordinates, self.target, self.grid = coordinates, target, target.grid
        counts = [-(-length // side) for length in self.grid.shape]
        z, y, x = coordinates // side
        flat = ((z * counts[1] + y) * counts[2] + x).astype(np.intp)
        occupied = np.zeros(math.prod(counts), bool)
        occupied[flat] = True
        used = np.flatnonzero(occupied)
        ranks = np.empty(occupied.size, np.intp)
        ranks[used] = np.arange(len(used))
        self.cube_of_point = ranks.take(flat)
        self.centres = np.array(np.unravel_index(used, counts), np.int32) * side + side // 2
        self.distances, self.nearest = target.nearest(self.centres)

    def lower(self) -> Array:
        """A point is no nearer than its cube's centre is, less the way to that centre."""
        return np.asarray((self.distances - ROUNDING_MM).take(self.cube_of_point) - self._way_to(self.centres))

    def upper(self) -> Array:
        """It is no further than the target's point that is nearest to that centre, which is seldom much too far."""
        return self._way_to(self.grid.coordinates(self.target.points[self.nearest])) + ROUNDING_MM

    def _way_to(self, ends: Array) -> Array:
        return self.grid.lengths(self.coordinates - ends.take(self.cube_of_point, axis=1))


class _Lookup(NamedTuple):
    """The points of one direction that have not yet been found near the target, which is given by its `marks`."""

    points: Array
    weights: Array
    marks: Array

    def without(self, offsets: Array) -> "_Lookup":
        """Those from which none of `offsets` leads to the target."""
        kept = np.flatnonzero(~_touch(self.points, offsets, self.marks))
        return _Lookup(self.points.take(kept), self.weights.take(kept), self.marks)

    def likely_weight(self, offsets: Array) -> float:
        """The weight that `offsets` would find, judging by a sample."""
        step = len(self.points) // _SAMPLED_POINTS + 1
        return step * float(self.weights[::step][_touch(self.points[::step], offsets, self.marks)].sum())


def distances_at(directions: Sequence[tuple[Surface, Surface]], thresholds: Sequence[float]) -> list[float]:
    """Weighted percentiles of the distances from source to target, pooled over the (source, target) `directions`.

    With the points sorted by distance, returns the distance at which their cumulative weight reaches each of
    `thresholds`, which must be in ascending order.
    """
    grid, found, reached, seems_within_reach = directions[0][0].grid, list[float](), 0.0, False
    lookups = [_Lookup(source.points, source.weights, target.marks()) for source, target in directions]
    total = sum(float(lookup.weights.sum()) for lookup in lookups)
    # Look up short distances in the grid, nearest first, while that finds many points or may reach the thresholds.
    for length, offsets in grid.shells:
        lookups = [lookup.without(offsets) for lookup in lookups]
        gained = total - reached - sum(float(lookup.weights.sum()) for lookup in lookups)
        reached += gained
        found += [length for threshold in thresholds[len(found) :] if threshold <= reached]
        if len(found) == len(thresholds):
            return found
        if not seems_within_reach and gained < _WORTHWHILE_SHARE * (total - reached):
            ball = np.concatenate([shell for _, shell in grid.shells])
            seems_within_reach = reached + sum(lookup.likely_weight(ball) for lookup in lookups) >= thresholds[-1]
            if not seems_within_reach:
                break
    searches = [
        _Search(lookup.points, lookup.weights, target)
        for lookup, (_, target) in zip(lookups, directions, strict=True)
        if lookup.points.size
    ]
    return found + _search(searches, np.array(thresholds[len(found) :]) - reached, grid.step_mm / _BINS_PER_STEP)


class _Search:
    """The points of one direction that may be at a threshold, with bounds on their distances to `target`."""

    def __init__(self, points: Array, weights: Array, target: Surface) -> None:
        self.coordinates, self.weights, self.target = target.grid.coordinates(points), weights, target
        self.lower, self.upper = np.zeros(len(points)), np.full(len(points), np.inf)

    def guess(self) -> None:
        """Upper bounds from a part of the target, which spares building its whole tree if no point here matters."""
        thinned = Surface(self.target.grid, self.target.points[::_THINNING])
        self.upper = _Cubes(self.coordinates, _COARSE_SIDE, thinned).upper()

    def tighten(self, from_mm: float) -> None:
        """Bound the points that may be at least `from_mm` away."""
        chosen = np.flatnonzero(self.upper >= from_mm)
        if len(chosen) > _FEW_POINTS / 8:
            cubes = _Cubes(self.coordinates.take(chosen, axis=1), _FINE_SIDE, self.target)
            self.lower[chosen] = np.maximum(cubes.lower(), 0)
            self.upper[chosen] = np.minimum(cubes.upper(), self.upper[chosen])

    def measure(self, from_mm: float) -> None:
        """Find the distances of the points that may be at least `from_mm` away."""
        chosen = np.flatnonzero((self.upper >= from_mm) & (self.lower < self.upper))
        if chosen.size:
            self.lower[chosen] = self.upper[chosen] = self.target.nearest(self.coordinates.take(chosen, axis=1))[0]

    def drop(self, decided: Array) -> float:
        """Returns the weight of the points that were dropped."""
        kept, weight = np.flatnonzero(~decided), self.weights.sum()
        self.coordinates = self.coordinates.take(kept, axis=1)
        self.weights, self.lower, self.upper = self.weights[kept], self.lower[kept], self.upper[kept]
        return float(weight - self.weights.sum())


def _search(searches: list[_Search], thresholds: Array, bin_mm: float) -> list[float]:
    def reaching(bounds: list[Array], threshold: float, every: int = 1) -> float:
        """The start of the bin in which the weight of the points, sorted by `bounds`, reaches `threshold`."""
        bins = (np.concatenate([bound[::every] for bound in bounds]) / bin_mm).astype(np.intp)
        weights = np.concatenate([search.weights[::every] for search in searches])
        return float(np.bincount(bins, weights).cumsum().searchsorted(threshold / every)) * bin_mm

    if (count := sum(len(search.weights) for search in searches)) > _FEW_POINTS:
        for search in searches:
            search.guess()
        most = reaching([search.upper for search in searches], thresholds[-1], every=count // _FEW_POINTS)
        for refine, miss_mm2 in ((_Search.tighten, _COARSE_MISS_MM2), (_Search.measure, _FINE_MISS_MM2)):
            # The upper bounds are nearly right, so the points well below their percentile can wait, mostly for good.
            for search in searches:
                refine(search, most - bin_mm - miss_mm2 / (most + bin_mm))
            # The answers lie between where the lower bounds and where the upper bounds reach the thresholds.
            least = reaching([search.lower for search in searches], thresholds[0])
            for search in searches:
                thresholds = thresholds - search.drop(search.upper < least - ROUNDING_MM)
            most = reaching([search.upper for search in searches], thresholds[-1])
            for search in searches:
                search.drop(search.lower > most + bin_mm + ROUNDING_MM)
    for search in searches:
        search.measure(0)
    distances = np.concatenate([search.upper for search in searches])
    order = distances.argsort()
    reached = np.concatenate([search.weights for search in searches])[order].cumsum().searchsorted(thresholds)
    return list(distances[order.take(reached, mode="clip")])
