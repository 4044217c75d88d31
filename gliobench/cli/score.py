from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_scores


def score(
    predictions: Path,
    truth: Path,
    /,
    *,
    protocol: str = "brats2021",
    pred_labels: str | None = None,
    truth_labels: str | None = None,
    csv: Path | None = None,
    jobs: options.Jobs = None,
    assume_aligned: bool = False,
    partial: bool = False,
) -> None:
    """Score label maps as the BraTS organisers do.

    Args:
        predictions: A folder of label maps, or one file.
        truth: The reference maps: a flat folder, a BraTS tree, or one file.
        protocol: `brats2019`, `brats2020` or `brats2021`.
        pred_labels: `brats` (1, 2, 4), `brats2023` (1, 2, 3) or `nnunet` (2, 1, 3), where the files leave it open.
        truth_labels: The same, for the reference maps.
        csv: Write a row per case to this file.
        assume_aligned: The voxels line up, even though the headers disagree.
        partial: Score the cases that are on both sides. Otherwise any other case is an error.
    """
    scores = gliobench.score(
        predictions,
        truth,
        protocol=protocol,
        pred_labels=pred_labels,
        truth_labels=truth_labels,
        csv=csv,
        jobs=jobs,
        assume_aligned=assume_aligned,
        partial=partial,
    )
    print_scores(scores)
