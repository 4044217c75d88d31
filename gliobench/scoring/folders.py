"""Scoring two folders of label maps, with every case paired and accounted for."""

import logging
from pathlib import Path

from gliobench.data.discovery import MAP, SEG, scan_folder
from gliobench.errors import InputError, abridged, choose
from gliobench.files import PathLike, write_whole
from gliobench.labels import CONVENTIONS
from gliobench.scoring.conventions import settle
from gliobench.scoring.pairs import Pair, compare_pairs
from gliobench.scoring.protocols import find_protocol
from gliobench.scoring.table import Scores

log = logging.getLogger(__name__)


def score(
    predictions: PathLike,
    truth: PathLike,
    *,
    protocol: str = "brats2021",
    pred_labels: str | None = None,
    truth_labels: str | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    assume_aligned: bool = False,
    partial: bool = False,
) -> Scores:
    """Score predicted label maps against reference maps: two folders, paired by case ID, or two files.

    Args:
        pred_labels, truth_labels: `brats`, `brats2023` or `nnunet`, where the files do not settle it.
        csv: Where to write a row per case.
        assume_aligned: The voxels line up, even though the headers disagree.
        partial: Score the cases that are on both sides. Otherwise any other case is an error.
    """
    rules = find_protocol(protocol)
    stated = [choose("label convention", name, CONVENTIONS) if name else None for name in (pred_labels, truth_labels)]
    pairs = _pair(Path(predictions), Path(truth), partial)

    # Settling the conventions takes every file's values. So that each is read once, score on an
    # assumption, and again in the rare case that it had necrosis and oedema the wrong way round.
    assumed = (stated[0] or stated[1] or CONVENTIONS["brats"], stated[1] or CONVENTIONS["brats"])
    compared = compare_pairs(pairs, assumed, rules, jobs, assume_aligned)
    # A data set converted for nnU-Net keeps its edition's names but not its labels.
    converted = any(
        (folder / "dataset.json").exists() for _, path in pairs.values() for folder in path.absolute().parents[:2]
    )
    settled = settle(compared, stated[0], stated[1], trust_names=not converted)
    if [each.tissues for each in settled] != [each.tissues for each in assumed]:
        compared = compare_pairs(pairs, settled, rules, jobs, assume_aligned)

    scores = Scores(rules.name, {case: each.comparison.scores for case, each in compared.items()})
    if csv is not None:
        write_whole(Path(csv), scores.to_csv())
    return scores


def _pair(predictions: Path, truth: Path, partial: bool) -> dict[str, Pair]:
    predicted, true = _label_maps(predictions), _label_maps(truth)
    if predictions.is_file() and truth.is_file():
        return {case: (predictions, truth) for case, _ in true.values()}
    pairs = {case: (predicted[key][1], path) for key, (case, path) in true.items() if key in predicted}
    gaps = {
        "no prediction": [case for key, (case, _) in true.items() if key not in predicted],
        "no reference map": [case for key, (case, _) in predicted.items() if key not in true],
    }
    report = "\n".join(f"Cases with {gap} ({len(cases)}): {abridged(cases)}" for gap, cases in gaps.items() if cases)
    if not pairs:
        raise InputError(f"{report}\nFiles pair by case ID: name them <case>.nii.gz or <case>_seg.nii.gz.")
    if report and not partial:
        raise InputError(f"{report}\nAdd the missing files, or add --partial to score the other {len(pairs)}.")
    if report:
        log.warning(report)
    return pairs


def _label_maps(root: Path) -> dict[str, tuple[str, Path]]:
    """Each case's ID and map, by the ID in lower case."""
    if not root.exists():
        raise InputError(f"{root} does not exist. Give a folder of label maps, or one .nii.gz file.")
    maps = {key: (found.id, path) for key, found in scan_folder(root).items() if (path := found.one(SEG, MAP))}
    if not maps:
        raise InputError(f"No label maps in {root}. Expected .nii.gz or .nii files; unpack any archive first.")
    return maps
