"""Scoring one case that is already in memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gliobench.config.labels import CONVENTIONS
from gliobench.data.label_maps import check_values
from gliobench.errors import InputError, choose
from gliobench.scoring.metrics import LabelMap, Rules, score_case
from gliobench.scoring.protocols import find_protocol
from gliobench.scoring.table import CaseScores


def score_arrays(
    prediction: ArrayLike,
    truth: ArrayLike,
    *,
    labels: str = "brats",
    pred_labels: str | None = None,
    spacing_mm: Sequence[float] = (1.0, 1.0, 1.0),
    protocol: str = "brats2021",
    nsd: float | None = None,
) -> CaseScores:
    """The scores of one case, keyed by the column names of `cases.csv`.

    Args:
        prediction, truth: Label maps with their axes in the file's order, as nibabel gives them. Leave them
            uncropped: specificity and the penalty depend on the volume's size.
        labels: The convention of both: `brats` (1, 2, 4), `brats2023` (1, 2, 3) or `nnunet` (2, 1, 3).
        pred_labels: The convention of the prediction, if it differs from `labels`.
        spacing_mm: The voxel size along each axis.
        nsd: Add the normalised surface Dice, at this tolerance in millimetres.
    """
    maps = [
        LabelMap(np.asarray(voxels).T, choose("label convention", name, CONVENTIONS), source)
        for voxels, name, source in (
            (prediction, pred_labels or labels, "The prediction"),
            (truth, labels, "The truth"),
        )
    ]
    shapes = [label_map.voxels.T.shape for label_map in maps]
    if shapes[0] != shapes[1] or len(shapes[0]) != 3 or 0 in shapes[0]:
        raise InputError(f"Expected two 3-D label maps of one shape, neither batched nor one-hot, but got {shapes}.")
    spacing = np.array(spacing_mm, float)[::-1]
    if spacing.shape != (3,) or not (np.isfinite(spacing) & (spacing > 0)).all():
        raise InputError(f"spacing_mm must be three positive lengths, not {spacing_mm}.")

    scored = score_case(maps[0], maps[1], spacing, Rules(find_protocol(protocol), nsd))
    for label_map, counts, keyword in zip(
        maps, (scored.confusion, scored.confusion.T), ("pred_labels", "labels"), strict=True
    ):
        values = {label_map.source.lower(): set(np.flatnonzero(counts.sum(1)).tolist())}
        check_values(values, label_map.convention, "voxels", f"Say which with {keyword}=.")
    return scored.scores
