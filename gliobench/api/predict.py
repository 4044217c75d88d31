"""`gliobench predict`: segment a folder of scans with trained networks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gliobench.config.labels import CONVENTIONS
from gliobench.data.cache import cache_folder, prepare_cases
from gliobench.data.cohort import data_folder
from gliobench.data.discovery import complete_cases
from gliobench.data.label_maps import signed_convention
from gliobench.data.selection import everything_in
from gliobench.errors import InputError
from gliobench.inference.segmenter import write_predictions
from gliobench.io.files import PathLike
from gliobench.io.nifti import read_volume
from gliobench.pipeline.ensemble import Ensemble
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored


def predict(
    runs: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    data: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    model: str | None = None,
    recipe: PathLike | None = None,
    cache: PathLike | None = None,
    device: str = "auto",
) -> dict[str, Path]:
    """Write `<case>.nii.gz` into `out` for every case in `data`, and return the paths by case.

    Several runs form an ensemble: their probabilities are averaged, and the first run decides the label
    convention, the threshold and the post-processing. `settings`, `model` and `recipe` are as in `evaluate`.
    """
    chosen_device = pick_device(device)
    with process_state_restored(chosen_device):
        ensemble = Ensemble(runs, chosen_device, settings, model, recipe)
        cases = [replace(case, label=None) for case in complete_cases(everything_in(data_folder(data)))]
        paths = {case.id: prediction_path(Path(out), case.id) for case in cases}
        _refuse_to_overwrite(Path(out), list(paths.values()))

        prepared = prepare_cases(cases, cache_folder(cache))
        first = ensemble.members[0].result
        convention = CONVENTIONS[first.labels if first else "brats"]
        write_predictions(ensemble, list(zip(prepared, paths.values(), strict=True)), convention)
    return paths


def _refuse_to_overwrite(out: Path, paths: list[Path]) -> None:
    run = RunFolder(out.resolve().parent)
    if run.is_run and out.resolve() == run.predictions:
        raise InputError(f"{out} holds the predictions that a run was scored on. Give another --out.")
    for path in paths:
        if path.exists() and signed_convention(read_volume(path)) is None:
            raise InputError(f"{path} exists, and gliobench did not write it. Give another --out.")
