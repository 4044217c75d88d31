"""`gliobench score`: pair predicted and reference label maps by case, and score them."""

import logging
from pathlib import Path

from gliobench.config.labels import CONVENTIONS
from gliobench.data.dataset_json import described_convention, descriptions_of
from gliobench.data.discovery import LabelMaps, label_maps_in
from gliobench.data.label_maps import shared
from gliobench.errors import InputError, abridged, choose
from gliobench.io.archives import is_archive
from gliobench.io.files import PathLike, write_atomically
from gliobench.scoring.conventions import settle
from gliobench.scoring.metrics import Rules
from gliobench.scoring.pairs import Pair, score_pairs, scores_of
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
    nsd: float | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    assume_aligned: bool = False,
    partial: bool = False,
) -> Scores:
    """Score predicted label maps against reference maps: folders or archives, paired by case ID, or two files.

    Args:
        pred_labels, truth_labels: `brats`, `brats2023` or `nnunet`, if the files do not show which.
        nsd: Add the normalised surface Dice, at this tolerance in millimetres.
        csv: Where to write a row per case.
        assume_aligned: Treat the voxels as aligned, even if the headers disagree.
        partial: Score only the cases that have both maps. Without this, an unpaired case is an error.
    """
    rules = Rules(find_protocol(protocol), nsd)
    predicted_as, true_as = (
        choose("label convention", name, CONVENTIONS) if name else None for name in (pred_labels, truth_labels)
    )
    with label_maps_in(Path(predictions)) as predicted, label_maps_in(Path(truth)) as true:
        two_files = all(Path(side).is_file() and not is_archive(Path(side)) for side in (predictions, truth))
        pairs = _pair_by_case(
            dict(zip(true, predicted.values(), strict=True)) if two_files else predicted, true, partial
        )
        # A data set converted for nnU-Net keeps its BraTS case names, but uses other label values.
        descriptions = descriptions_of(file for _, file in pairs.values() if isinstance(file, Path))
        if not true_as and (true_as := shared(map(described_convention, descriptions))):
            log.info(f"{descriptions[0]} says that the reference maps are {true_as}.")

        # The label conventions are known only once every file has been read. To read each file once, score with
        # assumed conventions, and score again in the rare case that they had necrosis and oedema swapped.
        assumed = (predicted_as or true_as or CONVENTIONS["brats"], true_as or CONVENTIONS["brats"])
        compared = score_pairs(pairs, assumed, rules, jobs, assume_aligned)
        settled = settle(compared, predicted_as, true_as, trust_names=not descriptions)
        if [convention.tissues for convention in settled] != [convention.tissues for convention in assumed]:
            compared = score_pairs(pairs, settled, rules, jobs, assume_aligned)

    scores = scores_of(compared, rules.protocol)
    if csv is not None:
        write_atomically(Path(csv), scores.to_csv())
    return scores


def _pair_by_case(predicted: LabelMaps, true: LabelMaps, partial: bool) -> dict[str, Pair]:
    pairs = {case: (predicted[key][1], file) for key, (case, file) in true.items() if key in predicted}
    unpaired = {
        "no prediction": [case for key, (case, _) in true.items() if key not in predicted],
        "no reference map": [case for key, (case, _) in predicted.items() if key not in true],
    }
    report = "\n".join(
        f"Cases with {lack} ({len(cases)}): {abridged(cases)}" for lack, cases in unpaired.items() if cases
    )
    if not pairs:
        raise InputError(f"{report}\nFiles pair by case ID: name them <case>.nii.gz or <case>_seg.nii.gz.")
    if report and not partial:
        raise InputError(f"{report}\nAdd the missing files, or add --partial to score the other {len(pairs)}.")
    if report:
        log.warning(report)
    return pairs
