"""Every score of one case: Dice, the 95th-percentile Hausdorff distance (HD95) and the rest."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import KNOWN_REGIONS, LabelScheme
from gliobench.config.protocols import Protocol
from gliobench.data.boxes import Box, bounding_box
from gliobench.data.label_maps import whole_labels
from gliobench.errors import InputError
from gliobench.scoring.distances import BORDER, VoxelGrid
from gliobench.scoring.lesions import Lesions
from gliobench.scoring.surfaces import ElementSurfaces, VoxelSurfaces, area_hd95, pooled_hd95, surface_dice
from gliobench.scoring.table import CaseScores

Confusion = dict[tuple[int, int], int]
"""Voxel counts by predicted value and true value, for each pair that occurs other than (0, 0)."""

_REGIONS_PER_BYTE = 4


@dataclass(frozen=True)
class LabelMap:
    voxels: Array
    """With axes (z, y, x)."""
    scheme: LabelScheme
    source: str
    """What error messages call this map."""


@dataclass(frozen=True)
class Rules:
    protocol: Protocol
    regions: tuple[str, ...]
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
    confusion: Confusion
    box: Box
    """Around the tumours of both maps."""

    @property
    def values(self) -> tuple[set[int], set[int]]:
        """The labels other than 0 in the prediction, and in the truth."""
        return {value for value, _ in self.confusion if value}, {value for _, value in self.confusion if value}


def score_case(prediction: LabelMap, truth: LabelMap, spacing_mm: Array, rules: Rules) -> ScoredCase:
    """Score two maps of one shape."""
    scores, penalised = CaseScores(), list[str]()
    for start in range(0, len(rules.regions), _REGIONS_PER_BYTE):
        regions = rules.regions[start : start + _REGIONS_PER_BYTE]
        maps = _PackedMaps(prediction, truth, spacing_mm, rules, regions)
        for index, region in enumerate(regions):
            row, penalties = maps.region(1 << index, 1 << (index + _REGIONS_PER_BYTE))
            scores |= {f"{metric}_{region}": value for metric, value in row.items()}
            penalised += [f"{metric}_{region}" for metric in penalties]
    confusion = {(p, t): int(maps.confusion[p, t]) for p, t in np.argwhere(maps.confusion).tolist() if p or t}
    return ScoredCase(scores, penalised, confusion, maps.box)


def dice(tp: int, fp: int, fn: int) -> float:
    return 2 * tp / (2 * tp + fp + fn) if tp or fp or fn else 1.0


class _PackedMaps:
    """Two maps, cropped to their tumours and packed into one byte per voxel, so that each step takes one pass."""

    def __init__(
        self, prediction: LabelMap, truth: LabelMap, spacing_mm: Array, rules: Rules, regions: tuple[str, ...]
    ) -> None:
        self.protocol, self.nsd_mm = rules.protocol, rules.nsd_mm
        penalty = self.protocol.penalty
        self.penalty_mm = math.hypot(*(truth.voxels.shape * spacing_mm)) if penalty == "diagonal" else penalty

        self.box = box = bounding_box(prediction.voxels, truth.voxels)
        predicted, true = (
            whole_labels(label_map.voxels[box.slices], label_map.source) for label_map in (prediction, truth)
        )
        count = int(max(predicted.max(initial=0), true.max(initial=0))) + 1
        border = BORDER + (self.protocol.lesions.dilations if self.protocol.lesions else 0)
        packed = np.zeros([side + 2 * border for side in box.shape], np.uint8 if count <= 16 else np.uint16)
        np.add(predicted * packed.dtype.type(count), true, out=packed[(slice(border, -border),) * 3])
        in_tumour = packed != 0
        value_pairs = packed[in_tumour]
        self.confusion = np.bincount(value_pairs, minlength=count**2).reshape(count, count)
        self.confusion[0, 0] = truth.voxels.size - value_pairs.size

        self.bits_of_pair = (
            _region_bits(prediction.scheme, regions)[:count, None]
            | _region_bits(truth.scheme, regions)[:count] << _REGIONS_PER_BYTE
        )
        packed[in_tumour] = self.bits_of_pair.take(value_pairs)
        self.masks, self.grid = packed.astype(np.uint8, copy=False), VoxelGrid(packed.shape, spacing_mm)

    @cached_property
    def voxel_surfaces(self) -> VoxelSurfaces:
        return VoxelSurfaces(self.masks, self.grid)

    @cached_property
    def elements(self) -> ElementSurfaces:
        return ElementSurfaces(self.masks, self.grid)

    @cached_property
    def lesions(self) -> Lesions | None:
        rule = self.protocol.lesions
        return Lesions(self.masks, 0xF0, self.elements, rule) if rule else None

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


@cache
def _region_bits(scheme: LabelScheme, regions: tuple[str, ...]) -> Array:
    """For each label value, a bit for each of `regions` that it belongs to."""
    masks = [np.isin(scheme.tissues, KNOWN_REGIONS[region].tissues) for region in regions]
    return np.asarray(np.packbits(masks, axis=0, bitorder="little")[0])
