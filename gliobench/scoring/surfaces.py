"""The two kinds of surface that BraTS has used, and the scores defined on them.

Both are found for up to eight masks at once. Each mask is one bit of a byte array with an empty border of `BORDER`.
"""

import math
from functools import cache
from importlib.resources import files
from itertools import product

import numpy as np

from gliobench.config.arrays import Array
from gliobench.scoring.distances import Surface, VoxelGrid, distances_at

HD95_QUANTILE = 0.95


class VoxelSurfaces:
    """Until 2022, as in medpy: the voxels of a mask that have a face neighbour outside it."""

    def __init__(self, masks: Array, grid: VoxelGrid) -> None:
        flat, margin = masks.ravel(), grid.strides[0]
        shifted = [flat[margin + step : flat.size - margin + step] for step in (*grid.strides, *-grid.strides)]
        interior = shifted[0] & shifted[1]
        for neighbours in shifted[2:]:
            interior &= neighbours
        bits = np.bitwise_and(np.invert(interior, out=interior), flat[margin:-margin], out=interior)
        points = np.flatnonzero(bits != 0)
        self.grid, self.points, self.bits = grid, points + margin, bits[points]

    def of(self, bit: int) -> Surface:
        return Surface(self.grid, self.points[np.flatnonzero((self.bits & bit) != 0)])


def pooled_hd95(first: Surface, second: Surface) -> float:
    """The 95th-percentile Hausdorff distance, interpolated, with the distances of both directions in one list."""
    position = (len(first.points) + len(second.points) - 1) * HD95_QUANTILE
    below, above = distances_at([(first, second), (second, first)], [math.floor(position) + 1, math.ceil(position) + 1])
    return float(below + (above - below) * (position % 1))


class ElementSurfaces:
    """From 2023, as in DeepMind's surface-distance: a marching-cubes element, with an area, in each block of
    2x2x2 voxels that is partly inside a mask. A block is indexed by its first voxel.
    """

    def __init__(self, masks: Array, grid: VoxelGrid) -> None:
        flat = any_inside = all_inside = masks.ravel()
        for step in grid.strides:
            any_inside, all_inside = any_inside[:-step] | any_inside[step:], all_inside[:-step] & all_inside[step:]
        bits = np.bitwise_xor(any_inside, all_inside, out=any_inside)
        self.grid, self.points = grid, np.flatnonzero(bits != 0)
        self.bits = bits[self.points]
        # The corners follow the bits of the area table, which uses the file's axes (x, y, z), highest bit first.
        self.corners = np.array([np.dot(corner[::-1], grid.strides) for corner in product((1, 0), repeat=3)])
        self.blocks = np.stack([flat[offset:][self.points] for offset in self.corners], axis=1).view("<u8")[:, 0]

    def of(self, bit: int) -> Surface:
        return self.with_voxels(bit)[0]

    def with_voxels(self, bit: int) -> tuple[Surface, Array]:
        """The surface, and for each element one voxel of the mask that it lies on."""
        chosen = np.flatnonzero((self.bits & bit) != 0)
        # A block's eight bytes each hold this bit; the multiplication collects those eight bits in the top byte.
        lowest_bits = (self.blocks[chosen] >> np.uint64(bit.bit_length() - 1)) & np.uint64(0x0101010101010101)
        codes = (lowest_bits * np.uint64(0x0102040810204080) >> np.uint64(56)).astype(np.intp)
        points, areas = self.points[chosen], block_areas(tuple(self.grid.spacing_mm[::-1]))
        a_corner_inside = self.corners[[max(code.bit_length() - 1, 0) for code in range(256)]]
        return Surface(self.grid, points, areas[codes]), points + a_corner_inside[codes]


@cache
def block_areas(spacing_mm: tuple[float, ...]) -> Array:
    """The surface area in a block of 2x2x2 voxels, by the block's code. `spacing_mm` is along (x, y, z)."""
    lines = (files("gliobench.scoring") / "marching_cubes.csv").read_text(encoding="utf-8").splitlines()
    triangles = np.loadtxt(lines, int, delimiter=",")
    x, y, z = spacing_mm
    projections = triangles[:, 1:] / 8 * (y, x, x) * (z, z, y)
    return np.bincount(triangles[:, 0], [np.linalg.norm(projection) for projection in projections], minlength=256)


def area_hd95(first: Surface, second: Surface) -> float:
    """The area-weighted Hausdorff distance: the larger of the two directions' 95th percentiles."""
    directions = ((first, second), (second, first))
    return float(
        max(
            distances_at([(source, target)], [HD95_QUANTILE * source.weights.sum()])[0] for source, target in directions
        )
    )


def surface_dice(first: Surface, second: Surface, tolerance_mm: float) -> float:
    """The normalised surface Dice: the fraction of both surfaces' area that lies within `tolerance_mm` of the other."""
    within = first.weight_within(second, tolerance_mm) + second.weight_within(first, tolerance_mm)
    return within / float(first.weights.sum() + second.weights.sum())
