from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_scores


def score(
    predictions: Path,
    truth: Path,
    /,
    *,
    protocol: str | None = None,
    pred_labels: options.Labels = None,
    truth_labels: options.Labels = None,
    nsd: float | None = None,
    csv: Path | None = None,
    jobs: options.Jobs = None,
    assume_aligned: bool = False,
    partial: bool = False,
) -> None:
    """Score label maps as the BraTS organisers do.

    Args:
        predictions: A folder or zip of label maps, or one file.
        truth: The reference maps: a flat folder, a BraTS tree, a manifest, or one file.
        protocol: An edition and track from `gliobench list tasks`. Default: `brats2024` for cases named as after
            treatment, otherwise `brats2021`.
        nsd: Add the normalised surface Dice, at this tolerance in millimetres.
        csv: Write a row per case to this file.
        assume_aligned: Treat the voxels as aligned, even if the headers disagree.
        partial: Score only the cases that have both maps. Without this, an unpaired case is an error.
    """
    scores = gliobench.score(
        predictions,
        truth,
        protocol=protocol,
        pred_labels=pred_labels,
        truth_labels=truth_labels,
        nsd=nsd,
        csv=csv,
        jobs=jobs,
        assume_aligned=assume_aligned,
        partial=partial,
    )
    print_scores(scores)
