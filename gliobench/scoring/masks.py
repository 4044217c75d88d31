"""The masks of every region in a prediction and its truth, packed as bits so that each step takes one pass."""

import math
from functools import cache, cached_property

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import KNOWN_REGIONS, LabelScheme
from gliobench.config.protocols import Protocol
from gliobench.data.boxes import enclosing
from gliobench.data.label_maps import tumour_of
from gliobench.scoring.distances import BORDER, Surface, VoxelGrid
from gliobench.scoring.runs import Runs
from gliobench.scoring.surfaces import ElementSurfaces, VoxelSurfaces, sparse_nonzero


class LabelMap:
    """The labels of a volume with axes (z, y, x), cropped to the `box` around them. Errors call it `source`."""

    def __init__(self, voxels: Array, scheme: LabelScheme, source: str) -> None:
        self.shape, self.scheme = voxels.shape, scheme
        self.box, self.labels = tumour_of(voxels, source)


class PackedMaps:
    """Two maps, cropped to their tumours, with a bit for each region of the prediction and then for each true one."""

    def __init__(
        self, prediction: LabelMap, truth: LabelMap, spacing_mm: Array, protocol: Protocol, regions: tuple[str, ...]
    ) -> None:
        self.regions, self.volume_shape = regions, truth.shape
        box = enclosing(prediction.box, truth.box)
        border = BORDER + (protocol.lesions.most_dilations if protocol.lesions else 0)
        self._origin = np.subtract(box.start, border)
        count = int(max(prediction.labels.max(initial=0), truth.labels.max(initial=0))) + 1

        value_pairs = np.zeros([side + 2 * border for side in box.shape], np.min_scalar_type(count**2 - 1))
        value_pairs[prediction.box.moved_by(-self._origin).slices] = prediction.labels * value_pairs.dtype.type(count)
        value_pairs[truth.box.moved_by(-self._origin).slices] += truth.labels
        # Counting and looking up take a step for each run of voxels with one pair of values, not for each voxel.
        flat = value_pairs.ravel()
        self._run_starts = np.append(0, sparse_nonzero(flat[1:] != flat[:-1]) + 1)
        run_pairs, lengths = flat[self._run_starts], np.diff(self._run_starts, append=flat.size)
        self.confusion = np.bincount(run_pairs, lengths, count**2).astype(np.int64).reshape(count, count)
        self.confusion[0, 0] += math.prod(truth.shape) - flat.size

        self._bits_of_pair = (
            _region_bits(prediction.scheme, regions)[:count, None]
            | _region_bits(truth.scheme, regions)[:count] << len(regions)
        ).astype(np.min_scalar_type(4 ** len(regions) - 1))
        self._run_bits = self._bits_of_pair.take(run_pairs)
        self.bits = self._run_bits.repeat(lengths).reshape(value_pairs.shape)
        self.grid = VoxelGrid(value_pairs.shape, spacing_mm)
        self._voxel_grid = self.grid if protocol.uses_spacing else VoxelGrid(self.grid.shape, np.ones(3))

    def masks(self, region: str) -> tuple["Mask", "Mask"]:
        """The predicted mask of a region, and the true one."""
        bit = 1 << self.regions.index(region)
        return Mask(self, bit), Mask(self, bit << len(self.regions))

    def voxel_counts(self, predicted: "Mask", true: "Mask") -> list[int]:
        """True positives, false positives, false negatives and true negatives."""
        both = predicted.bit | true.bit
        states = self._bits_of_pair & both
        return [int(self.confusion[states == state].sum()) for state in (both, predicted.bit, true.bit, 0)]

    def file_indices(self, voxels: Array) -> Array:
        """Where flat indices lie in the uncropped volume, along the file's axes (i, j, k), with shape (3, n)."""
        return (self.grid.coordinates(voxels) + self._origin[:, None])[::-1]

    @cached_property
    def voxel_surfaces(self) -> VoxelSurfaces:
        return VoxelSurfaces(self.bits, self._voxel_grid)

    @cached_property
    def element_surfaces(self) -> ElementSurfaces:
        return ElementSurfaces(self.bits, self.grid)

    @cached_property
    def run_ends(self) -> tuple[Array, Array]:
        """The voxels whose values differ from those before them, and the bits in which they do."""
        return self._run_starts[1:].astype(np.int32), self._run_bits[1:] ^ self._run_bits[:-1]


class Mask:
    """One region of one map."""

    def __init__(self, maps: PackedMaps, bit: int) -> None:
        self.maps, self.bit = maps, bit

    @cached_property
    def runs(self) -> Runs:
        voxels, changes = self.maps.run_ends
        starts, stops = voxels[np.flatnonzero((changes & self.bit) != 0)].reshape(-1, 2).T.copy()
        return Runs(self.maps.grid, starts, stops)

    @cached_property
    def voxel_surface(self) -> Surface:
        return self.maps.voxel_surfaces.of(self.bit)

    @cached_property
    def element_surface(self) -> Surface:
        return self.maps.element_surfaces.surface_of(*self._elements)

    @cached_property
    def element_voxels(self) -> Array:
        """For each element of `element_surface`, one voxel of the mask that it lies on."""
        return self.maps.element_surfaces.voxels_of(*self._elements)

    @cached_property
    def _elements(self) -> tuple[Array, Array]:
        return self.maps.element_surfaces.blocks_of(self.bit)


@cache
def _region_bits(scheme: LabelScheme, regions: tuple[str, ...]) -> Array:
    """For each label value, a bit for each of `regions` that it belongs to."""
    bits = np.zeros(len(scheme.tissues), int)
    for position, region in enumerate(regions):
        bits[np.isin(scheme.tissues, KNOWN_REGIONS[region].tissues)] |= 1 << position
    return bits
