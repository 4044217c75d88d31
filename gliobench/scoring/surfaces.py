"""The two kinds of surface that BraTS has used, and the scores defined on them.

Both are found for all masks at once. Each mask is one bit of an array with an empty border of `BORDER`.
"""

import math
from functools import cache
from importlib.resources import files
from itertools import product

import numpy as np

from gliobench.config.arrays import Array
from gliobench.scoring.distances import ROUNDING_MM, Surface, VoxelGrid, distances_at

HD95_QUANTILE = 0.95
_SUM_ROUNDING = 1e-10
_HIGHEST_BIT = [max(code.bit_length() - 1, 0) for code in range(256)]


def sparse_nonzero(flat: Array) -> Array:
    """`np.flatnonzero` of integers, but twice as fast or more where most are 0, since it skips eight at a time."""
    octets = np.packbits(flat)
    occupied = np.flatnonzero(octets != 0)
    found = np.flatnonzero(np.unpackbits(octets.take(occupied)).view(bool))
    return (occupied.take(found >> 3) << 3) + (found & 7)


class VoxelSurfaces:
    """As in medpy: the voxels of a mask that have a face neighbour outside it."""

    def __init__(self, masks: Array, grid: VoxelGrid) -> None:
        flat, margin = masks.ravel(), grid.strides[0]
        shifted = [flat[margin + step : flat.size - margin + step] for step in (*grid.strides, *-grid.strides)]
        interior = shifted[0] & shifted[1]
        for neighbours in shifted[2:]:
            interior &= neighbours
        bits = np.bitwise_and(np.invert(interior, out=interior), flat[margin:-margin], out=interior)
        points = sparse_nonzero(bits)
        self.grid, self.points, self.bits = grid, points + margin, bits[points]

    def of(self, bit: int) -> Surface:
        return Surface(self.grid, self.points[np.flatnonzero((self.bits & bit) != 0)])


def pooled_hd95(first: Surface, second: Surface) -> float:
    """The 95th-percentile Hausdorff distance, interpolated, with the distances of both directions in one list."""
    position = (len(first.points) + len(second.points) - 1) * HD95_QUANTILE
    below, above = distances_at([(first, second), (second, first)], [math.floor(position) + 1, math.ceil(position) + 1])
    return float(below + (above - below) * (position % 1))


class ElementSurfaces:
    """As in DeepMind's surface-distance: a marching-cubes element, with an area, in each block of
    2x2x2 voxels that is partly inside a mask. A block is indexed by its first voxel.
    """

    def __init__(self, masks: Array, grid: VoxelGrid) -> None:
        flat = any_inside = all_inside = masks.ravel()
        for step in grid.strides:
            any_inside, all_inside = any_inside[:-step] | any_inside[step:], all_inside[:-step] & all_inside[step:]
        bits = np.bitwise_xor(any_inside, all_inside, out=any_inside)
        self.grid, self.points = grid, sparse_nonzero(bits)
        self.bits = bits[self.points]
        # The corners follow the bits of the area table, which uses the file's axes (x, y, z), highest bit first.
        self.corners = np.array([np.dot(corner[::-1], grid.strides) for corner in product((1, 0), repeat=3)])
        corners = np.stack([flat[offset:][self.points] for offset in self.corners], axis=1)
        # For each byte of the masks, a block's eight corners as one integer.
        self.blocks = [
            (corners >> 8 * byte if byte else corners).astype(np.uint8, copy=False).view("<u8")[:, 0]
            for byte in range(masks.itemsize)
        ]

    def blocks_of(self, bit: int) -> tuple[Array, Array]:
        """The blocks on one mask's surface, and for each a code with a bit for each corner that is inside."""
        chosen = np.flatnonzero((self.bits & bit) != 0)
        byte, position = divmod(bit.bit_length() - 1, 8)
        # A block's eight bytes each hold this bit; the multiplication collects those eight bits in the top byte.
        lowest_bits = (self.blocks[byte][chosen] >> np.uint64(position)) & np.uint64(0x0101010101010101)
        return self.points[chosen], (lowest_bits * np.uint64(0x0102040810204080) >> np.uint64(56)).astype(np.intp)

    def surface_of(self, blocks: Array, codes: Array) -> Surface:
        return Surface(self.grid, blocks, block_areas(tuple(self.grid.spacing_mm[::-1]))[codes])

    def voxels_of(self, blocks: Array, codes: Array) -> Array:
        """One voxel of each block that is inside the mask."""
        return np.asarray(blocks + self.corners[_HIGHEST_BIT][codes])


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
    return max(_area_percentile(first, second), _area_percentile(second, first))


def _area_percentile(source: Surface, target: Surface) -> float:
    area = HD95_QUANTILE * source.weights.sum()
    below, above = distances_at([(source, target)], [area * (1 - _SUM_ROUNDING), area * (1 + _SUM_ROUNDING)])
    if below == above:
        return float(below)
    # Exactly 95 % of the area is within `below`, so rounding decides. Add the areas in the organisers' order.
    distances = target.nearest(source.grid.coordinates(source.points))[0]
    order = np.lexsort((source.weights, distances))
    areas = source.weights[order]
    return float(distances[order[(areas.cumsum() / areas.sum()).searchsorted(HD95_QUANTILE)]])


def surface_dice(first: Surface, second: Surface, tolerance_mm: float) -> float:
    """The normalised surface Dice: the fraction of both surfaces' area that lies within `tolerance_mm` of the other."""
    within = first.weight_within(second, tolerance_mm) + second.weight_within(first, tolerance_mm)
    return within / float(first.weights.sum() + second.weights.sum())


def voxel_surface_dice(first: Surface, second: Surface, tolerance_mm: float, epsilon: float) -> float:
    """The NSD of BraTS from 2025: the mean of each surface's fraction of voxels within `tolerance_mm` of the other."""
    # A rotated header gives a spacing like 1.00000003, which must not put every neighbour beyond 1 mm.
    shares = (
        source.weight_within(target, tolerance_mm + ROUNDING_MM) / len(source.points)
        for source, target in ((first, second), (second, first))
    )
    return sum(shares) / (2 + epsilon)
