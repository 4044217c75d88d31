"""Segmenting a folder of scans with finished runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from gliobench.data.cache import cache_folder, prepare_cases
from gliobench.data.cohort import check_spacing, data_folder
from gliobench.data.discovery import complete_cases, find_scanned
from gliobench.data.labelmaps import signed_convention
from gliobench.data.nifti import read_volume
from gliobench.errors import InputError
from gliobench.files import PathLike, file_digest, listed_paths
from gliobench.hardware import Hardware, fastest_precision, pick_device
from gliobench.inference.segmenter import Predictor, prediction_path, write_predictions
from gliobench.labels import CONVENTIONS
from gliobench.models.weights import load_weights
from gliobench.registry import find_model
from gliobench.results.folder import RunFolder


def predict(
    runs: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    data: PathLike | None = None,
    cache: PathLike | None = None,
    device: str = "auto",
) -> dict[str, Path]:
    """Write `<case>.nii.gz` into `out` for every case in `data`, and return the paths by case.

    Several runs are an ensemble: their probabilities are averaged, and the first run decides the label
    convention, the threshold and the post-processing.
    """
    folders = [RunFolder(run) for run in listed_paths(runs)]
    if not folders:
        raise InputError("Name at least one run folder to predict with.")
    results = [folder.result() for folder in folders]
    chosen = pick_device(device)
    found = find_scanned(data_folder(data), "Point --data at a folder of cases in BraTS format.")
    cases = [replace(case, label=None) for case in complete_cases(list(found.values()))]
    paths = {case.id: prediction_path(Path(out), case.id) for case in cases}
    _refuse_to_overwrite(Path(out), list(paths.values()))

    prepared = prepare_cases(cases, cache_folder(cache))
    for folder, result in zip(folders, results, strict=True):
        check_spacing(prepared, result.spacing_mm, f"{folder.path} was trained on")
    members = [load_predictor(folder, chosen) for folder in folders]
    write_predictions(members, prepared, CONVENTIONS[results[0].labels], Path(out))
    return paths


def load_predictor(folder: RunFolder, device: torch.device) -> Predictor:
    result = folder.result()
    recipe = result.recipe
    network = find_model(result.model).build(recipe.model)
    load_weights(network, folder.weights)
    if file_digest(folder.weights) != result.weights_digest:
        raise InputError(f"{folder.weights} is not the file that this run wrote. Restore it, or train again.")
    # Sixteen bits mean whichever sixteen this device has instructions for, if any.
    precision = "float32" if recipe.train.precision == "float32" else fastest_precision(device)
    hardware = Hardware(device, precision)
    return Predictor(hardware.place(network), recipe, hardware)


def _refuse_to_overwrite(out: Path, paths: list[Path]) -> None:
    run = RunFolder(out.resolve().parent)
    if run.plan_file.exists() and out.resolve() == run.predictions:
        raise InputError(f"{out} holds the predictions that a run was scored on. Give another --out.")
    for path in paths:
        if path.exists() and signed_convention(read_volume(path)) is None:
            raise InputError(f"{path} exists, and gliobench did not write it. Give another --out.")
