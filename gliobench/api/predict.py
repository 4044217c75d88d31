"""`gliobench predict`: segment a folder of scans with trained networks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gliobench.config.labels import find_scheme
from gliobench.data.cache import cache_folder, prepare_cases
from gliobench.data.cohort import data_folder
from gliobench.data.discovery import complete_cases
from gliobench.data.label_maps import signature_of
from gliobench.data.selection import everything_in
from gliobench.errors import InputError
from gliobench.inference.segmenter import write_predictions
from gliobench.io.files import PathLike, listed_paths
from gliobench.io.nifti import read_volume
from gliobench.pipeline.ensemble import Ensemble
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored

log = logging.getLogger(__name__)


def predict(
    runs: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    data: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    model: str | None = None,
    recipe: PathLike | None = None,
    labels: str | None = None,
    cache: PathLike | None = None,
    device: str = "auto",
) -> dict[str, Path]:
    """Write `<case>.nii.gz` into `out` for every case in `data`, and return the paths by case.

    Several runs form an ensemble: their probabilities are averaged, and the first run decides the label
    scheme, the threshold and the post-processing. `settings`, `model` and `recipe` are as in `evaluate`.
    `labels` is the label scheme of the task that a file of weights was trained on. Default: `brats`.
    """
    chosen_device = pick_device(device)
    if labels and not any(path.is_file() for path in listed_paths(runs)):
        raise InputError("--labels describes a file of weights. A run folder already records its label scheme.")
    with process_state_restored(chosen_device):
        ensemble = Ensemble(runs, chosen_device, settings, model, recipe, find_scheme(labels) if labels else None)
        cases = [replace(case, label=None) for case in complete_cases(everything_in(data_folder(data)))]
        paths = {case.id: prediction_path(Path(out), case.id) for case in cases}
        _refuse_to_overwrite(Path(out), list(paths.values()))

        prepared = prepare_cases(cases, cache_folder(cache))
        write_predictions(ensemble, list(zip(prepared, paths.values(), strict=True)), ensemble.scheme)
    log.info(f"Labels {ensemble.scheme}")
    return paths


def _refuse_to_overwrite(out: Path, paths: list[Path]) -> None:
    run = RunFolder(out.resolve().parent)
    if run.is_run and out.resolve() == run.predictions:
        raise InputError(f"{out} holds the predictions that a run was scored on. Give another --out.")
    for path in paths:
        if path.exists() and signature_of(read_volume(path)) is None:
            raise InputError(f"{path} exists, and gliobench did not write it. Give another --out.")
