"""Scoring one case that is already in memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gliobench.config.labels import SCHEMES, find_scheme
from gliobench.config.protocols import find_protocol
from gliobench.data.label_maps import LabelEvidence
from gliobench.data.label_schemes import Side, check_values, looks_binary
from gliobench.errors import InputError
from gliobench.io.nifti import check_voxel_size
from gliobench.scoring.metrics import LabelMap, Rules, score_case
from gliobench.scoring.table import CaseScores


def score_arrays(
    prediction: ArrayLike,
    truth: ArrayLike,
    *,
    labels: str | None = None,
    pred_labels: str | None = None,
    spacing_mm: Sequence[float] = (1.0, 1.0, 1.0),
    protocol: str = "brats2021",
    nsd: float | None = None,
) -> CaseScores:
    """The scores of one case, keyed by the column names of `cases.csv`.

    Args:
        prediction, truth: Label maps with their axes in the file's order, as nibabel gives them. Leave them
            uncropped: specificity and the penalty depend on the volume's size.
        labels: The label scheme of both, by name or written out. Default: that of a protocol from 2024 on,
            otherwise `brats` (1, 2, 4).
        pred_labels: The scheme of the prediction, if it differs from `labels`.
        spacing_mm: The voxel size along each axis.
        nsd: Add the normalised surface Dice, at this tolerance in millimetres.
    """
    chosen_protocol = find_protocol(protocol)
    true_as = find_scheme(labels) if labels else chosen_protocol.stated_scheme or SCHEMES["brats"]
    predicted_as = find_scheme(pred_labels) if pred_labels else true_as
    maps = [
        LabelMap(np.asarray(prediction).T, predicted_as, "The prediction"),
        LabelMap(np.asarray(truth).T, true_as, "The truth"),
    ]
    shapes = [label_map.voxels.T.shape for label_map in maps]
    if shapes[0] != shapes[1] or len(shapes[0]) != 3 or 0 in shapes[0]:
        raise InputError(f"Expected two 3-D label maps of one shape, neither batched nor one-hot, but got {shapes}.")
    spacing = np.array(spacing_mm, float)[::-1]
    if spacing.shape != (3,) or not (np.isfinite(spacing) & (spacing > 0)).all():
        raise InputError(f"spacing_mm must be three positive lengths, not {spacing_mm}.")
    check_voxel_size(spacing[::-1], "spacing_mm")

    rules = Rules(chosen_protocol, chosen_protocol.regions(true_as, predicted_as), nsd)
    scored = score_case(maps[0], maps[1], spacing, rules)
    predicted_values, true_values = scored.values
    if any(label_map.voxels.dtype == bool for label_map in maps) or (
        looks_binary(true_values, true_as) and predicted_values <= {1}
    ):
        raise InputError(
            "These are binary masks, which do not say what region they are of. Give the label maps themselves: "
            "every region is scored from them."
        )
    for label_map, values, keyword in zip(maps, scored.values, ("pred_labels", "labels"), strict=True):
        side = Side("voxels", f"Say which they use with {keyword}=.")
        check_values({label_map.source.lower(): LabelEvidence(values)}, label_map.scheme, side)
    return scored.scores
