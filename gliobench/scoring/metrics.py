"""Every score of one case."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gliobench.boxes import Array, bounding_box
from gliobench.data.labelmaps import whole_labels
from gliobench.labels import HIGHEST_LABEL, REGIONS, Convention
from gliobench.scoring.protocols import Protocol
from gliobench.scoring.surfaces import Surfaces
from gliobench.scoring.table import Row

_VALUES = HIGHEST_LABEL + 1


@dataclass(frozen=True)
class LabelMap:
    voxels: Array
    convention: Convention
    source: Path
    """Named in errors."""


@dataclass(frozen=True)
class Comparison:
    scores: Row
    confusion: Array
    """Voxels by predicted value and true value."""


def compare(prediction: LabelMap, truth: LabelMap, spacing_mm: Array, protocol: Protocol) -> Comparison:
    """Score two maps of one shape."""
    box = bounding_box(prediction.voxels, truth.voxels)
    predicted, true = (whole_labels(each.voxels[box.slices], each.source) for each in (prediction, truth))
    # One byte holds both values of a voxel, so that counting and finding surfaces each take one pass.
    pairs = np.zeros([side + 2 for side in box.shape], np.uint8)
    np.add(predicted * np.uint8(_VALUES), true, out=pairs[1:-1, 1:-1, 1:-1])
    in_tumour = pairs != 0
    tumour_pairs = pairs[in_tumour]
    confusion = np.bincount(tumour_pairs, minlength=_VALUES**2).reshape(_VALUES, _VALUES)
    confusion[0, 0] = truth.voxels.size - tumour_pairs.size

    # Bits 0 to 2 become the predicted regions, and bits 3 to 5 the true ones.
    masks = _region_bits(prediction.convention)[:, None] | _region_bits(truth.convention) << len(REGIONS)
    pairs[in_tumour] = masks.take(tumour_pairs)
    surfaces = Surfaces(pairs, spacing_mm)
    diagonal_mm = math.hypot(*(truth.voxels.shape * spacing_mm))

    scores: Row = {}
    for index, region in enumerate(REGIONS):
        predicted_bit, true_bit = 1 << index, 1 << (index + len(REGIONS))
        states = masks & (predicted_bit | true_bit)
        tp, fp, fn, tn = (
            int(confusion[states == state].sum()) for state in (predicted_bit | true_bit, predicted_bit, true_bit, 0)
        )
        if tp + fp and tp + fn:
            hd95: float | None = surfaces.hd95(predicted_bit, true_bit)
        else:
            hd95 = (diagonal_mm if fp + fn else 0.0) if protocol.penalises_empty else None
        row = {**_ratios(tp, fp, fn, tn, protocol), "hd95": hd95}
        scores |= {f"{metric}_{region}": value for metric, value in row.items()}
    return Comparison(scores, confusion)


def _region_bits(convention: Convention) -> Array:
    """For each file value, a bit for each region that it belongs to."""
    bits = [
        sum(1 << index for index, members in enumerate(REGIONS.values()) if tissue in members)
        for tissue in convention.tissues
    ]
    return np.array(bits, np.uint8)


def dice(tp: int, fp: int, fn: int) -> float:
    return 2 * tp / (2 * tp + fp + fn) if tp or fp or fn else 1.0


def _ratios(tp: int, fp: int, fn: int, tn: int, protocol: Protocol) -> Row:
    nothing_to_find = 1.0 if not fp else 0.0 if protocol.penalises_empty else None
    return {
        "dice": dice(tp, fp, fn),
        "sensitivity": tp / (tp + fn) if tp + fn else nothing_to_find,
        "specificity": tn / (tn + fp) if tn + fp and protocol.has_specificity else None,
        "precision": tp / (tp + fp) if tp + fp else None,
    }
