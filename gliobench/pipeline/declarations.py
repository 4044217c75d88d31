"""`--fold` declares what a system from elsewhere trained on. This checks that against the system's own split file."""

import json
import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from gliobench.config.official_cases import patient_of
from gliobench.data.case_names import CaseNames
from gliobench.data.cohort import Cohort
from gliobench.data.split_files import FoldCases, read_split
from gliobench.data.splits import Split, group_by_patient
from gliobench.errors import InputError, abridged, counted
from gliobench.results.folder import RunFolder

_NNUNET_SPLITS = "splits_final.json"
_NNUNET_FOLD = re.compile(r"fold_(\d+|all)")
_WITHOUT_FOLD = (
    "Train it on the folds that `gliobench export` writes, or leave out --fold for a row that is not ranked."
)

log = logging.getLogger(__name__)


def check_declaration(source: Path, cohort: Cohort, split: Split) -> bool:
    """Whether a split file of the label maps or weights in `source` confirms that they never met the test patients.

    One that shows the opposite is an error.
    """
    source = source.resolve()
    folder = source if source.is_dir() else source.parent
    nnunet_fold = next((place for place in (folder, folder.parent) if _NNUNET_FOLD.fullmatch(place.name)), None)
    if nnunet_fold and nnunet_fold.name == "fold_all":
        raise InputError(
            f"{nnunet_fold} is nnU-Net's training on every case, so it met the test patients.\n{_WITHOUT_FOLD}"
        )
    if (file := next(filter(Path.is_file, _split_files(folder, nnunet_fold)), None)) is None:
        return False
    folds, unknown = read_split(file, CaseNames(cohort.cases))
    tested = split.cases("test")
    named = [fold for fold in folds if nnunet_fold and nnunet_fold.name == f"fold_{fold.number}"]
    holding_out = [fold for fold in folds if set(tested) <= set(fold.test or fold.val)]
    used = named or holding_out or folds
    for fold in used:
        if leaked := _met(fold, tested, cohort):
            raise InputError(
                f"--fold {split.fold} says that the system never met the test patients, but by {file} it met those of "
                f"{counted(len(leaked), 'case')}: {abridged(leaked, most=3)}.\n{_WITHOUT_FOLD}"
            )
    if unknown:
        log.warning(f"{file} names cases whose patients are not known, so it proves nothing: {abridged(unknown)}.")
    if is_confirmed := not unknown and all(fold.train for fold in used):
        log.info(f"Fold {split.fold}: {file} has no test patient in training.")
    return is_confirmed


def _met(fold: FoldCases, tested: list[str], cohort: Cohort) -> list[str]:
    """Without a test part, `val` is what the system held out."""
    seen = [*fold.train, *(fold.val if fold.test else ())]
    patients = group_by_patient({case: [patient_of(case)] for case in seen} | cohort.patient_identifiers)
    met = {patients[case] for case in seen}
    return [case for case in tested if patients[case] in met]


def _split_files(folder: Path, nnunet_fold: Path | None) -> list[Path]:
    """Where a split file may be, the nearest first."""
    files = [folder / _NNUNET_SPLITS]
    runs = [run for run in map(RunFolder, (folder, folder.parent)) if run.weights.exists() and run.is_run]
    files += [run.training.split_file for run in runs]
    if nnunet_fold:  # it lies in <results>/<data set>/<model>, and its split in <preprocessed>/<data set>
        model = nnunet_fold.parent
        dataset = model.parent
        places = [nnunet_fold, model, dataset]
        with suppress(OSError, ValueError, KeyError, TypeError):
            places.append(
                Path(json.loads((nnunet_fold / "debug.json").read_bytes())["preprocessed_dataset_folder_base"])
            )
        roots = [dataset.parent.parent / "nnUNet_preprocessed", os.environ.get("nnUNet_preprocessed")]  # noqa: SIM112
        places += [Path(root, dataset.name) for root in roots if root]
        files += [place / _NNUNET_SPLITS for place in places]
    return files
