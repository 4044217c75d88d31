"""The lesion-wise scores of BraTS 2023."""

import math
from itertools import combinations

import cc3d
import numpy as np

from gliobench.config.arrays import Array
from gliobench.data.boxes import Box, bounding_box
from gliobench.scoring.distances import Surface
from gliobench.scoring.protocols import LesionRule
from gliobench.scoring.surfaces import ElementSurfaces, area_hd95
from gliobench.scoring.table import CaseScores


class Lesions:
    """Of up to eight masks, each a bit of `masks`, whose empty border must be wider than the dilation."""

    def __init__(self, masks: Array, true_bits: int, elements: ElementSurfaces, rule: LesionRule) -> None:
        self.masks, self.elements, self.rule = masks, elements, rule
        true = masks & np.uint8(true_bits)
        tight, margin = bounding_box(true), rule.dilations + 1
        self.box = tight if tight.empty else Box(*(np.array(tight) + np.array([[-margin], [margin]])).tolist())
        self.footprints = _dilated(np.ascontiguousarray(true[self.box.slices]), rule.dilations)

    def scores(self, predicted_bit: int, true_bit: int, penalty_mm: float) -> CaseScores:
        components, component_count = _labelled(self.masks, predicted_bit)
        footprints, lesion_count = _labelled(self.footprints, true_bit)

        # Within the footprints: whose each voxel is, which component it is of, and whether it is truly tumour.
        inside = footprints != 0
        owners, touching = footprints[inside].astype(np.intp), components[self.box.slices][inside]
        is_true, is_predicted = (self.masks[self.box.slices][inside] & true_bit) != 0, touching != 0
        volumes = np.bincount(owners[is_true], minlength=lesion_count + 1)
        overlaps = np.bincount(owners[is_true & is_predicted], minlength=lesion_count + 1)
        contacts = _distinct(owners[is_predicted] * (component_count + 1) + touching[is_predicted])
        contact_lesions, contact_components = np.divmod(contacts, component_count + 1)

        kept = np.flatnonzero(volumes * math.prod(self.elements.grid.spacing_mm) > self.rule.ignored_mm3)
        found = np.intersect1d(kept, contact_lesions)
        false_positives = component_count - len(np.unique(contact_components))
        dice, hd95 = 0.0, penalty_mm * (len(kept) - len(found) + false_positives)
        if found.size:
            sizes = cc3d.statistics(components, no_slice_conversion=True)["voxel_counts"]
            predicted, true = self._pieces(predicted_bit, components), self._pieces(true_bit, self._placed(footprints))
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

    def _placed(self, boxed: Array) -> Array:
        whole = np.zeros(self.masks.shape, boxed.dtype)
        whole[self.box.slices] = boxed
        return whole

    def _pieces(self, bit: int, labels: Array) -> "_Pieces":
        surface, voxels = self.elements.with_voxels(bit)
        return _Pieces(surface, labels.ravel()[voxels])


class _Pieces:
    """A mask's surface, sorted by component. Two components never share a block of 2x2x2 voxels, so the
    surface of any set of them is just their elements, and is never computed again.
    """

    def __init__(self, whole: Surface, labels: Array) -> None:
        self.whole, self.order = whole, labels.argsort(kind="stable")
        self.starts = np.concatenate([[0], np.bincount(labels).cumsum()])

    def surface(self, labels: Array) -> Surface:
        chosen = np.concatenate([self.order[self.starts[label] : self.starts[label + 1]] for label in labels])
        return Surface(self.whole.grid, self.whole.points[chosen], self.whole.weights[chosen])


def _labelled(masks: Array, bit: int) -> tuple[Array, int]:
    """The 26-connected components of one mask, and how many there are."""
    mask = (masks & np.uint8(bit)) != 0
    if not mask.any():
        return np.zeros(mask.shape, np.uint8), 0
    labels, count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    return labels, int(count)


def _distinct(values: Array) -> Array:
    """As `np.unique`, which is spared the long runs of one value that neighbouring voxels make."""
    return np.unique(values[np.flatnonzero(np.diff(values, prepend=-1))])


def _dilated(masks: Array, times: int) -> Array:
    """By the 18-neighbourhood, which is the union of a 3x3 square in each of the three planes."""

    def widened(flat: Array, step: int) -> Array:
        wide = flat.copy()
        wide[step:] |= flat[:-step]
        wide[:-step] |= flat[step:]
        return wide

    flat = masks.ravel()
    for _ in range(times if masks.size else 0):
        first, second, third = (widened(widened(flat, a), b) for a, b in combinations(masks.strides, 2))
        flat = first | second | third
    return flat.reshape(masks.shape)
