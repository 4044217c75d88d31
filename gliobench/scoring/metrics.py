"""Every score of one case: Dice, the 95th-percentile Hausdorff distance (HD95) and the rest."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import HIGHEST_LABEL, REGIONS, Convention
from gliobench.data.boxes import bounding_box
from gliobench.data.label_maps import whole_labels
from gliobench.errors import InputError
from gliobench.scoring.distances import BORDER, VoxelGrid
from gliobench.scoring.lesions import Lesions
from gliobench.scoring.protocols import Protocol
from gliobench.scoring.surfaces import ElementSurfaces, VoxelSurfaces, area_hd95, pooled_hd95, surface_dice
from gliobench.scoring.table import CaseScores

_LABEL_COUNT = HIGHEST_LABEL + 1
# In the array of masks, bits 0 to 2 are the predicted regions and bits 3 to 5 the true ones.
_BITS = {region: (1 << index, 1 << (index + len(REGIONS))) for index, region in enumerate(REGIONS)}


@dataclass(frozen=True)
class LabelMap:
    voxels: Array
    """With axes (z, y, x)."""
    convention: Convention
    source: str
    """What error messages call this map."""


@dataclass(frozen=True)
class Rules:
    protocol: Protocol
    nsd_mm: float | None = None
    """The tolerance of the normalised surface Dice, which no edition ranks by; None to leave it out."""

    def __post_init__(self) -> None:
        if self.nsd_mm is not None and not 0 <= self.nsd_mm < math.inf:
            raise InputError(f"--nsd is a tolerance in millimetres, 0 or more, not {self.nsd_mm}.")


@dataclass(frozen=True)
class ScoredCase:
    scores: CaseScores
    penalised: list[str]
    """The columns that hold a penalty."""
    confusion: Array
    """The confusion matrix: voxel counts by predicted label (rows) and true label (columns)."""


def score_case(prediction: LabelMap, truth: LabelMap, spacing_mm: Array, rules: Rules) -> ScoredCase:
    """Score two maps of one shape."""
    maps = _PackedMaps(prediction, truth, spacing_mm, rules)
    scores, penalised = CaseScores(), list[str]()
    for region, bits in _BITS.items():
        row, penalties = maps.region(*bits)
        scores |= {f"{metric}_{region}": value for metric, value in row.items()}
        penalised += [f"{metric}_{region}" for metric in penalties]
    return ScoredCase(scores, penalised, maps.confusion)


def dice(tp: int, fp: int, fn: int) -> float:
    return 2 * tp / (2 * tp + fp + fn) if tp or fp or fn else 1.0


class _PackedMaps:
    """Two maps, cropped to their tumours and packed into one byte per voxel, so that each step takes one pass."""

    def __init__(self, prediction: LabelMap, truth: LabelMap, spacing_mm: Array, rules: Rules) -> None:
        self.protocol, self.nsd_mm = rules.protocol, rules.nsd_mm
        penalty = self.protocol.penalty
        self.penalty_mm = math.hypot(*(truth.voxels.shape * spacing_mm)) if penalty == "diagonal" else penalty

        box = bounding_box(prediction.voxels, truth.voxels)
        predicted, true = (
            whole_labels(label_map.voxels[box.slices], label_map.source) for label_map in (prediction, truth)
        )
        border = BORDER + (self.protocol.lesions.dilations if self.protocol.lesions else 0)
        packed = np.zeros([side + 2 * border for side in box.shape], np.uint8)
        np.add(predicted * np.uint8(_LABEL_COUNT), true, out=packed[(slice(border, -border),) * 3])
        in_tumour = packed != 0
        value_pairs = packed[in_tumour]
        self.confusion = np.bincount(value_pairs, minlength=_LABEL_COUNT**2).reshape(_LABEL_COUNT, _LABEL_COUNT)
        self.confusion[0, 0] = truth.voxels.size - value_pairs.size

        self.bits_of_pair = _region_bits(prediction.convention, 0)[:, None] | _region_bits(truth.convention, 1)
        packed[in_tumour] = self.bits_of_pair.take(value_pairs)
        self.masks, self.grid = packed, VoxelGrid(packed.shape, spacing_mm)

    @cached_property
    def voxel_surfaces(self) -> VoxelSurfaces:
        return VoxelSurfaces(self.masks, self.grid)

    @cached_property
    def elements(self) -> ElementSurfaces:
        return ElementSurfaces(self.masks, self.grid)

    @cached_property
    def lesions(self) -> Lesions | None:
        rule = self.protocol.lesions
        return Lesions(self.masks, sum(true for _, true in _BITS.values()), self.elements, rule) if rule else None

    def region(self, predicted: int, true: int) -> tuple[CaseScores, list[str]]:
        """The scores of the masks with these bits, and which of them hold a penalty."""
        states = self.bits_of_pair & (predicted | true)
        tp, fp, fn, tn = (
            int(self.confusion[states == state].sum()) for state in (predicted | true, predicted, true, 0)
        )
        both_present, both_empty = bool(tp + fp and tp + fn), not (tp or fp or fn)
        has_penalty = self.penalty_mm is not None
        hd95: float | None
        if both_present:
            hd95 = self._hd95(predicted, true)
        elif both_empty and has_penalty:
            hd95 = 0.0
        else:
            hd95 = self.penalty_mm
        row: CaseScores = {
            "dice": dice(tp, fp, fn),
            "hd95": hd95,
            "sensitivity": tp / (tp + fn) if tp + fn else 1.0 if both_empty else 0.0 if has_penalty else None,
            "specificity": tn / (tn + fp) if tn + fp and self.protocol.specificity else None,
            "precision": tp / (tp + fp) if tp + fp else None,
        }
        penalised = ["hd95"] if has_penalty and not (both_present or both_empty) else []
        if self.nsd_mm is not None:
            surfaces = self.elements.of(predicted), self.elements.of(true)
            row["nsd"] = surface_dice(*surfaces, self.nsd_mm) if both_present else float(both_empty)
        if self.lesions:
            row |= self.lesions.scores(predicted, true, self.penalty_mm or 0.0)
            if row["lesion_fp"] or row["lesion_fn"]:
                penalised.append("lesion_hd95")
        return row, penalised

    def _hd95(self, predicted: int, true: int) -> float:
        if self.protocol.hd95 == "pooled":
            return pooled_hd95(self.voxel_surfaces.of(predicted), self.voxel_surfaces.of(true))
        return area_hd95(self.elements.of(predicted), self.elements.of(true))


def _region_bits(convention: Convention, side: int) -> Array:
    """For each label value, the bits of the predicted (0) or true (1) regions that it belongs to."""
    bits = [
        sum(_BITS[region][side] for region in REGIONS if tissue in REGIONS[region]) for tissue in convention.tissues
    ]
    return np.array(bits, np.uint8)
