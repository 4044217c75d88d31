"""Scoring two sets of label maps, with every case paired and the label scheme of each side settled."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from gliobench.config.labels import SCHEMES, LabelScheme
from gliobench.config.protocols import Protocol
from gliobench.config.tracks import tracks_of
from gliobench.data.dataset_json import described_scheme, descriptions_of
from gliobench.data.discovery import LabelMaps
from gliobench.data.label_schemes import REFERENCE_MAPS, prediction_scheme, truth_scheme
from gliobench.errors import InputError, abridged
from gliobench.scoring.label_fit import check_fit
from gliobench.scoring.metrics import Rules
from gliobench.scoring.pairs import Pair, ScoredFiles, score_pairs, scores_of
from gliobench.scoring.table import Scores

_Scorer = Callable[[LabelScheme, LabelScheme], dict[str, ScoredFiles]]

log = logging.getLogger(__name__)


def score_maps(
    pairs: dict[str, Pair],
    protocol: Protocol,
    pred_labels: LabelScheme | None,
    truth_labels: LabelScheme | None,
    nsd_mm: float | None = None,
    jobs: int | None = None,
    assume_aligned: bool = False,
) -> Scores:
    """`pred_labels` and `truth_labels` are the schemes that the user has stated."""

    @cache
    def score_as(prediction: LabelScheme, truth: LabelScheme) -> dict[str, ScoredFiles]:
        rules = Rules(protocol, protocol.regions(truth, prediction), nsd_mm)
        return score_pairs(pairs, (prediction, truth), rules, jobs, assume_aligned)

    prediction, truth = _settle_schemes(pairs, protocol, pred_labels, truth_labels, score_as)
    labels = str(truth) if prediction == truth else f"{prediction} in the predictions, {truth} in the reference maps"
    return replace(scores_of(score_as(prediction, truth), protocol), labels=labels)


def predicted_scheme(
    pairs: Mapping[str, Pair],
    protocol: Protocol,
    stated: LabelScheme | None,
    truth: LabelScheme,
    jobs: int | None,
    assume_aligned: bool,
) -> LabelScheme:
    """The scheme that `score_maps` would read the predictions in, after the same checks."""
    no_regions = Rules(replace(protocol, lesions=None), ())  # the checks need only the confusion of the labels
    return _settle_schemes(
        pairs, protocol, stated, truth, lambda *schemes: score_pairs(pairs, schemes, no_regions, jobs, assume_aligned)
    )[0]


def _settle_schemes(
    pairs: Mapping[str, Pair],
    protocol: Protocol,
    pred_labels: LabelScheme | None,
    truth_labels: LabelScheme | None,
    score_as: _Scorer,
) -> tuple[LabelScheme, LabelScheme]:
    protocol.check_cases(pairs)
    # A data set converted for nnU-Net keeps its BraTS case names, but uses other label values.
    descriptions = descriptions_of(truth for _, truth in pairs.values() if isinstance(truth, Path))
    stated_truth = truth_labels or described_scheme(descriptions) or protocol.stated_scheme
    stated_prediction = pred_labels or protocol.stated_scheme

    # The schemes are known only once every file has been read. To read each file once, score with the likeliest
    # schemes, and again only if those turn out to be wrong.
    likeliest = stated_truth or SCHEMES[min((track.schemes[0] for track in tracks_of(pairs)), default="brats")]
    scored = score_as(stated_prediction or likeliest, likeliest)

    true_maps = {case: files.truth for case, files in scored.items()}
    truth = truth_scheme(true_maps, stated_truth, REFERENCE_MAPS, protocol.labels, trust_names=not descriptions)
    predicted_maps = {case: files.prediction for case, files in scored.items()}
    described = None if stated_prediction else described_scheme(_descriptions_beside_predictions(pairs))
    prediction = prediction_scheme(predicted_maps, stated_prediction, truth, described)
    # An untouched map of ours is in the scheme that its header names, however poor a prediction it is.
    doubtful = {
        case: files.scored.confusion
        for case, files in scored.items()
        if files.prediction.signature != (prediction, True)
    }
    check_fit(doubtful, prediction, truth, is_stated=pred_labels is not None)
    return prediction, truth


def _descriptions_beside_predictions(pairs: Mapping[str, Pair]) -> list[Path]:
    """nnU-Net copies its `dataset.json` into the folder that it predicts into, and the one that holds its folds."""
    folders = {prediction.absolute().parent for prediction, _ in pairs.values() if isinstance(prediction, Path)}
    folders |= {folder.parents[1] for folder in folders if folder.match("fold_*/validation")}
    return sorted(file for folder in folders if (file := folder / "dataset.json").is_file())


def pair_by_case(predicted: LabelMaps, true: LabelMaps, partial: bool) -> dict[str, Pair]:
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
