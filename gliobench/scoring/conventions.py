"""Deciding which label convention two folders of label maps use, from all their files."""

from collections.abc import Mapping

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import CONVENTIONS, Convention
from gliobench.data.label_maps import settle_predictions, settle_truth, shared
from gliobench.errors import InputError
from gliobench.scoring.pairs import ScoredFiles

# A tissue looks swapped when it is predicted as the other one more than this many times as often as correctly.
SWAP_RATIO = 2

TRUTH_LABELS_HINT = "Say which they use with --truth-labels."


def settle(
    cases: Mapping[str, ScoredFiles], pred_labels: Convention | None, truth_labels: Convention | None, trust_names: bool
) -> tuple[Convention, Convention]:
    """The conventions of the predictions and of the reference maps, or an error that says how to state them."""
    confusions = {case: files.scored.confusion for case, files in cases.items()}
    predicted, true = (
        {case: set(np.flatnonzero(counts.sum(axis)).tolist()) for case, counts in confusions.items()} for axis in (1, 0)
    )
    signatures, truth_signatures = zip(*(files.signatures for files in cases.values()), strict=True)
    signed, truth_signed = shared(signatures), shared(truth_signatures)

    truth = settle_truth(true, truth_labels or truth_signed, TRUTH_LABELS_HINT, trust_names)
    prediction = settle_predictions(predicted, signatures, pred_labels, truth if truth.enhancing == 3 else None)
    if not (prediction == signed and truth in (truth_signed, CONVENTIONS["brats"])):
        guessed = not (pred_labels or signed) and prediction.enhancing == 3
        _refuse_if_swapped(np.sum(list(confusions.values()), axis=0), prediction, truth, guessed)
    return prediction, truth


def _refuse_if_swapped(confusion: Array, prediction: Convention, truth: Convention, guessed: bool) -> None:
    counts = confusion[np.ix_((prediction.necrosis, prediction.oedema), (truth.necrosis, truth.oedema))]
    right, wrong = np.diag(counts), np.diag(counts[::-1])
    swapped = wrong > SWAP_RATIO * right
    # A known convention is refused only if both tissues look swapped. A guessed one is also refused if one tissue
    # looks swapped and the other is absent.
    if not (swapped.all() or (guessed and swapped.any() and not counts[:, ~swapped].any())):
        return
    other = CONVENTIONS["brats2023" if prediction.name == "nnunet" else "nnunet"]
    fix = (
        "Their 1 and 2 look swapped: correct the files, or check --truth-labels."
        if prediction.name == "brats"
        else f"They fit {other}: give --pred-labels {other.name}, or check --truth-labels."
    )
    raise InputError(
        f"Read as {prediction}, the predictions mostly have necrosis where the reference has oedema, "
        f"and the reverse.\n{fix}"
    )
