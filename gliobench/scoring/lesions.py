"""Dividing a mask into lesions: connected components, grouped by dilation and merged by a companion region."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gliobench.config.arrays import Array
from gliobench.scoring.distances import Surface
from gliobench.scoring.masks import Mask
from gliobench.scoring.runs import Runs

_UNTOUCHED = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Lesions:
    """The lesions of a mask, numbered from 1. What has been deleted is numbered 0."""

    mask: Mask
    numbers: Array
    """The lesion of each run of the mask."""
    dilated: Sequence[Runs]
    """The mask after 0, 1, 2 and more dilations. The last are the lesions' footprints."""
    footprint_numbers: Array

    @classmethod
    def of(cls, mask: Mask, dilations: int = 0) -> "Lesions":
        """The voxels within one connected component of the dilated mask are a lesion.

        Dilation is not clipped at the volume's edge. Footprints that meet outside the volume also meet inside it.
        """
        dilated = [mask.runs]
        for _ in range(dilations):
            dilated.append(dilated[-1].dilated())
        components = dilated[-1].components()
        return cls(mask, components[dilated[-1].run_at(mask.runs.starts)], dilated, components)

    @property
    def footprints(self) -> Runs:
        return self.dilated[-1]

    @cached_property
    def count(self) -> int:
        return int(self.numbers.max(initial=0))

    @cached_property
    def sizes(self) -> Array:
        """In voxels, by number."""
        return np.bincount(self.numbers, self.mask.runs.stops - self.mask.runs.starts, minlength=1)

    def larger_than(self, voxels: float) -> "Lesions":
        return self._renumbered(np.where(self.sizes > voxels, np.arange(self.count + 1), 0))

    def merged_by(self, companions: "Lesions") -> "Lesions":
        """Lesions become one if the first companion that they touch is the same. This is not transitive."""
        once_dilated = self.dilated[1]
        ours, theirs = once_dilated.overlapping(companions.mask.runs.starts, companions.mask.runs.stops)
        lesions = self.footprint_numbers[self.footprints.run_at(once_dilated.starts)][ours]
        first_touched = np.full(self.count + 1, _UNTOUCHED)
        np.minimum.at(first_touched, lesions, companions.scan_order[companions.numbers[theirs]])
        first_touched[0] = _UNTOUCHED
        keys, touching = np.arange(self.count + 1), first_touched != _UNTOUCHED
        keys[touching] = len(keys) + first_touched[touching]
        return self._renumbered(keys)

    @cached_property
    def scan_order(self) -> Array:
        """The organisers number lesions by the first voxel of the footprint, in the file's axes with k fastest."""
        maps, dilations = self.mask.maps, len(self.dilated) - 1
        starts = maps.file_indices(self.mask.runs.starts)
        # A dilation steps along two axes at most, and stops at the volume's edge. k gets the steps that are left.
        steps = np.minimum(starts, dilations)
        steps[2] = np.minimum(steps[2], 2 * dilations - steps[0] - steps[1])
        first_voxels = np.full(self.count + 1, _UNTOUCHED)
        np.minimum.at(first_voxels, self.numbers, np.ravel_multi_index(tuple(starts - steps), maps.volume_shape[::-1]))
        first_voxels[0] = _UNTOUCHED
        return first_voxels

    def _renumbered(self, keys: Array) -> "Lesions":
        """`keys` has one for each number. Lesions with the same key become one, and those with 0 are deleted."""
        numbers = np.unique(keys, return_inverse=True)[1]
        return replace(self, numbers=numbers[self.numbers], footprint_numbers=numbers[self.footprint_numbers])

    def union(self, numbers: Sequence[int]) -> "Mask | LesionUnion":
        """A lesion that is the whole mask is given as the mask, so that what was measured on that is reused."""
        return self.mask if self.count == 1 and not self.sizes[0] else LesionUnion(self, numbers)

    @cached_property
    def voxel_surfaces(self) -> "_SurfaceByLesion":
        surface = self.mask.voxel_surface
        return _SurfaceByLesion(surface, self._numbers_at(surface.points))

    @cached_property
    def element_surfaces(self) -> "_SurfaceByLesion":
        return _SurfaceByLesion(self.mask.element_surface, self._numbers_at(self.mask.element_voxels))

    def _numbers_at(self, voxels: Array) -> Array:
        # In the narrowest type, a stable sort of these is a radix sort.
        return self.numbers.astype(np.min_scalar_type(self.count))[self.mask.runs.run_at(voxels)]


class LesionUnion:
    """Some lesions of a mask. Two lesions never share a block of 2x2x2 voxels, so the surface of any set of them is
    a part of the mask's surface, and need not be computed again.
    """

    def __init__(self, lesions: Lesions, numbers: Sequence[int]) -> None:
        self.lesions, self.numbers = lesions, numbers

    @cached_property
    def voxel_surface(self) -> Surface:
        return self.lesions.voxel_surfaces.of(self.numbers)

    @cached_property
    def element_surface(self) -> Surface:
        return self.lesions.element_surfaces.of(self.numbers)


class _SurfaceByLesion:
    def __init__(self, whole: Surface, numbers: Array) -> None:
        self.whole, self.order = whole, numbers.argsort(kind="stable")
        self.starts = np.concatenate([[0], np.bincount(numbers).cumsum()])

    def of(self, numbers: Sequence[int]) -> Surface:
        chosen = np.concatenate([self.order[self.starts[number] : self.starts[number + 1]] for number in numbers])
        return Surface(self.whole.grid, self.whole.points[chosen], self.whole.weights[chosen])


def _lesion_pairs(first: Array, second: Array, voxels: Array) -> tuple[Array, Array, Array]:
    """The distinct pairs of lesion numbers, in rising order and without 0, and the sum of `voxels` for each."""
    base = int(second.max(initial=0)) + 1
    pairs = first * base + second
    # Neighbouring runs mostly give the same pair, so adding those up first leaves little to sort.
    changes = np.flatnonzero(np.diff(pairs, prepend=-1))
    distinct, which = np.unique(pairs[changes], return_inverse=True)
    totals = np.bincount(which, np.add.reduceat(voxels, changes))
    first, second = np.divmod(distinct, base)
    kept = (first > 0) & (second > 0)
    return first[kept], second[kept], totals[kept]


def shared_voxels(true: Lesions, predicted: Lesions) -> tuple[Array, Array, Array]:
    """Each true and predicted lesion that overlap, and in how many voxels."""
    true_runs, predicted_runs, voxels = true.mask.runs.intersection(predicted.mask.runs)
    return _lesion_pairs(true.numbers[true_runs], predicted.numbers[predicted_runs], voxels)


def within_footprints(true: Lesions, predicted: Lesions) -> tuple[Array, Array]:
    """Each true lesion with each predicted one that overlaps its footprint, in rising order."""
    footprint_runs, predicted_runs, voxels = true.footprints.intersection(predicted.mask.runs)
    return _lesion_pairs(true.footprint_numbers[footprint_runs], predicted.numbers[predicted_runs], voxels)[:2]
