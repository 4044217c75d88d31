"""`gliobench score`: pair predicted and reference label maps by case, and score them."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gliobench.config.labels import find_scheme
from gliobench.config.official_cases import patient_of
from gliobench.config.protocols import default_protocol, find_protocol
from gliobench.data.discovery import label_maps_in
from gliobench.data.file_names import NIFTI
from gliobench.data.manifests import Manifest, find_manifest
from gliobench.data.patients import LISTED
from gliobench.data.selection import reference_maps_in
from gliobench.data.splits import group_by_patient
from gliobench.io.files import PathLike, write_atomically
from gliobench.scoring.folders import pair_by_case, score_maps
from gliobench.scoring.table import Scores


def score(
    predictions: PathLike,
    truth: PathLike,
    *,
    protocol: str | None = None,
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
        truth: May also be a manifest.
        protocol: Default: `brats2024` for cases named as after treatment, otherwise `brats2021`.
        pred_labels, truth_labels: A label scheme, by name or written out, if the files do not show which they use.
        nsd: Add the normalised surface Dice, at this tolerance in millimetres.
        csv: Where to write a row per case.
        assume_aligned: Treat the voxels as aligned, even if the headers disagree.
        partial: Score only the cases that have both maps. Without this, an unpaired case is an error.
    """
    chosen_protocol = find_protocol(protocol) if protocol else None
    predicted_as, true_as = (find_scheme(text) if text else None for text in (pred_labels, truth_labels))
    with label_maps_in(Path(predictions)) as predicted, reference_maps_in(Path(truth)) as true:
        two_files = all(NIFTI.fullmatch(Path(side).name) and Path(side).is_file() for side in (predictions, truth))
        pairs = pair_by_case(
            dict(zip(true, predicted.values(), strict=True)) if two_files else predicted, true, partial
        )
        chosen_protocol = chosen_protocol or default_protocol(pairs)
        scores = score_maps(pairs, chosen_protocol, predicted_as, true_as, nsd, jobs, assume_aligned)
    scores = replace(scores, patients=_patients(scores.cases, find_manifest(Path(truth))))
    if csv is not None:
        write_atomically(Path(csv), scores.to_csv())
    return scores


def _patients(cases: Iterable[str], manifest: Manifest) -> dict[str, str]:
    """Each is named after one of their cases, so that no hospital's patient number gets into a table of scores."""
    listed = {case.lower(): [LISTED + patient] for case, patient in manifest.patients.items()}
    return group_by_patient({case: [patient_of(case), *listed.get(case.lower(), [])] for case in cases})
