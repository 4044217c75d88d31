"""Scoring cases that are already in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gliobench.config.labels import SCHEMES, find_scheme
from gliobench.config.protocols import find_protocol
from gliobench.data.label_maps import LabelEvidence
from gliobench.data.label_schemes import Side, check_values, looks_binary
from gliobench.errors import InputError
from gliobench.io.nifti import check_voxel_size
from gliobench.scoring.in_memory import as_array, label_maps_of, paired_cases
from gliobench.scoring.metrics import LabelMap, Rules, score_case

_SOURCES = ("The prediction", "The truth")


def score_arrays(
    prediction: ArrayLike,
    truth: ArrayLike,
    *,
    labels: str | None = None,
    pred_labels: str | None = None,
    regions: Sequence[str] | None = None,
    spacing_mm: Sequence[float] = (1.0, 1.0, 1.0),
    protocol: str = "brats2021",
    nsd: float | None = None,
) -> Any:
    """The scores of one case, as a dict by the column names of `cases.csv`. For a batch, a list of such dicts.

    Args:
        prediction, truth: Arrays, or tensors on any device. Each is a label map (X, Y, Z), region masks
            (C, X, Y, Z), or a batch: a list of those, (B, X, Y, Z), (B, 1, X, Y, Z) or (B, C, X, Y, Z). Give the axes
            in the file's order, as nibabel does, and uncropped: specificity and the penalty depend on the size.
        labels: The label scheme of both, by name or written out. Default: that of a protocol from 2024 on,
            otherwise `brats` (1, 2, 4).
        pred_labels: The scheme of the prediction, if it differs from `labels`.
        regions: For region masks, the region of each channel. Default: the task's order, `("wt", "tc", "et")`.
        spacing_mm: The voxel size along each axis.
        nsd: Add the normalised surface Dice, at this tolerance in millimetres.
    """
    chosen_protocol = find_protocol(protocol)
    true_as = find_scheme(labels) if labels else chosen_protocol.stated_scheme or SCHEMES["brats"]
    schemes = find_scheme(pred_labels) if pred_labels else true_as, true_as
    pairs, is_batch = paired_cases(prediction, truth, has_regions=regions is not None)
    spacing = as_array(spacing_mm).astype(float)
    if spacing.shape != (3,) or not (np.isfinite(spacing) & (spacing > 0)).all():
        raise InputError(f"spacing_mm must be three positive lengths, not {spacing_mm}.")
    check_voxel_size(spacing, "spacing_mm")

    rules, rows = Rules(chosen_protocol, chosen_protocol.regions(true_as, schemes[0]), nsd), []
    values = set[int](), set[int]()  # in the label maps that were given as such
    for pair in pairs:
        voxels = [label_map.T for label_map in label_maps_of(pair, schemes, regions)]
        predicted, true = map(LabelMap, voxels, schemes, _SOURCES)
        scored = score_case(predicted, true, spacing[::-1], rules)
        rows.append(scored.scores)
        for given, side_values, case_values in zip(pair, values, scored.values, strict=True):
            if given.ndim == 3:
                side_values |= case_values

    has_lone_mask = any(given.ndim == 3 and given.dtype == bool for pair in pairs for given in pair)
    if has_lone_mask or (looks_binary(values[1], true_as) and values[0] <= {1}):
        raise InputError(
            "These are binary masks, which do not say what region they are of. Give the label maps themselves, "
            "or a channel for each region: every region is scored from them."
        )
    for source, scheme, side_values, keyword in zip(_SOURCES, schemes, values, ("pred_labels", "labels"), strict=True):
        side = Side("voxels", f"Say which they use with {keyword}=.")
        check_values({source.lower(): LabelEvidence(side_values)}, scheme, side)
    return rows if is_batch else rows[0]
