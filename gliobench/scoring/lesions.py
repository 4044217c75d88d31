"""The lesion-wise scores of BraTS 2023."""

import math
from itertools import combinations

import cc3d
import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.protocols import LesionRule
from gliobench.data.boxes import Box, bounding_box
from gliobench.scoring.distances import Surface
from gliobench.scoring.surfaces import ElementSurfaces, area_hd95
from gliobench.scoring.table import CaseScores


class Lesions:
    """The true lesions of up to eight masks, each stored as one bit of `masks`.

    A lesion's footprint is its dilated mask, so the empty border of `masks` must be wider than the dilation.
    """

    def __init__(self, masks: Array, true_bits: int, elements: ElementSurfaces, rule: LesionRule) -> None:
        self.masks, self.elements, self.rule = masks, elements, rule
        true = masks & np.uint8(true_bits)
        tight, margin = bounding_box(true), rule.dilations + 1
        self.box = tight if tight.empty else Box(*(np.array(tight) + np.array([[-margin], [margin]])).tolist())
        self.footprints = _dilated(np.ascontiguousarray(true[self.box.slices]), rule.dilations)

    def scores(self, predicted_bit: int, true_bit: int, penalty_mm: float) -> CaseScores:
        components, component_count = _connected_components(self.masks, predicted_bit)
        footprints, lesion_count = _connected_components(self.footprints, true_bit)

        # For each voxel in a footprint: its true lesion, its predicted connected component, and whether it is tumour.
        inside = footprints != 0
        lesion_ids, component_ids = footprints[inside].astype(np.intp), components[self.box.slices][inside]
        is_true, is_predicted = (self.masks[self.box.slices][inside] & true_bit) != 0, component_ids != 0
        volumes = np.bincount(lesion_ids[is_true], minlength=lesion_count + 1)
        overlaps = np.bincount(lesion_ids[is_true & is_predicted], minlength=lesion_count + 1)
        contacts = _distinct(lesion_ids[is_predicted] * (component_count + 1) + component_ids[is_predicted])
        contact_lesions, contact_components = np.divmod(contacts, component_count + 1)

        kept = np.flatnonzero(volumes * math.prod(self.elements.grid.spacing_mm) > self.rule.ignored_mm3)
        found = np.intersect1d(kept, contact_lesions)
        false_positives = component_count - len(np.unique(contact_components))
        dice, hd95 = 0.0, penalty_mm * (len(kept) - len(found) + false_positives)
        if found.size:
            sizes = cc3d.statistics(components, no_slice_conversion=True)["voxel_counts"]
            predicted, true = (
                self._component_surfaces(predicted_bit, components),
                self._component_surfaces(true_bit, self._uncropped(footprints)),
            )
            for lesion in found:
                match = contact_components[slice(*contact_lesions.searchsorted([lesion, lesion + 1]))]
                dice += 2 * overlaps[lesion] / (volumes[lesion] + int(sizes[match].sum()))
                hd95 += area_hd95(predicted.surface(match), true.surface(np.array([lesion])))
        count = len(kept) + false_positives
        return {
            "lesion_dice": float(dice / count) if count else 1.0,
            "lesion_hd95": hd95 / count if count else 0.0,
            "lesion_tp": len(found),
            "lesion_fp": false_positives,
            "lesion_fn": len(kept) - len(found),
        }

    def _uncropped(self, cropped: Array) -> Array:
        whole = np.zeros(self.masks.shape, cropped.dtype)
        whole[self.box.slices] = cropped
        return whole

    def _component_surfaces(self, bit: int, labels: Array) -> "_ComponentSurfaces":
        surface, voxels = self.elements.with_voxels(bit)
        return _ComponentSurfaces(surface, labels.ravel()[voxels])


class _ComponentSurfaces:
    """A mask's surface, sorted by connected component. Two components never share a block of 2x2x2 voxels, so the
    surface of any set of them is the union of their elements, and need not be computed again.
    """

    def __init__(self, whole: Surface, labels: Array) -> None:
        self.whole, self.order = whole, labels.argsort(kind="stable")
        self.starts = np.concatenate([[0], np.bincount(labels).cumsum()])

    def surface(self, labels: Array) -> Surface:
        chosen = np.concatenate([self.order[self.starts[label] : self.starts[label + 1]] for label in labels])
        return Surface(self.whole.grid, self.whole.points[chosen], self.whole.weights[chosen])


def _connected_components(masks: Array, bit: int) -> tuple[Array, int]:
    """The 26-connected components of one mask, and how many there are."""
    mask = (masks & np.uint8(bit)) != 0
    if not mask.any():
        return np.zeros(mask.shape, np.uint8), 0
    labels, count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    return labels, int(count)


def _distinct(values: Array) -> Array:
    """Like `np.unique`, but faster: it first drops the long runs of equal values that neighbouring voxels give."""
    return np.unique(values[np.flatnonzero(np.diff(values, prepend=-1))])


def _dilated(masks: Array, times: int) -> Array:
    """Binary dilation by the 18-neighbourhood, which is the union of a 3x3 square in each of the three planes."""

    def widened(flat: Array, step: int) -> Array:
        wide = flat.copy()
        wide[step:] |= flat[:-step]
        wide[:-step] |= flat[step:]
        return wide

    flat = masks.ravel()
    for _ in range(times if masks.size else 0):
        first, second, third = (
            widened(widened(flat, step), other_step) for step, other_step in combinations(masks.strides, 2)
        )
        flat = first | second | third
    return flat.reshape(masks.shape)
