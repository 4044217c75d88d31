"""`gliobench predict`: segment a folder of scans, or one patient, with trained networks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gliobench.config.labels import MODALITIES, find_modalities, find_scheme
from gliobench.data.cache import cache_folder, prepare_cases
from gliobench.data.cohort import data_folder
from gliobench.data.discovery import Case, complete_cases
from gliobench.data.file_names import PROBABILITIES
from gliobench.data.one_patient import case_of_files
from gliobench.data.selection import everything_in
from gliobench.errors import InputError
from gliobench.inference.segmenter import predictions
from gliobench.io.files import PathLike, listed_paths
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.prediction_folder import PredictionFolder
from gliobench.results.volumes import VOLUMES_FILE
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored
from gliobench.runtime.workers import map_ahead

log = logging.getLogger(__name__)


def predict(
    runs: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    data: PathLike | None = None,
    t1: PathLike | None = None,
    t1ce: PathLike | None = None,
    t2: PathLike | None = None,
    flair: PathLike | None = None,
    name: str | None = None,
    without: str | Sequence[str] = (),
    probabilities: bool = False,
    pictures: bool = False,
    maps_only: bool = False,
    with_skull: bool = False,
    out_labels: str | None = None,
    settings: Mapping[str, Any] | None = None,
    model: str | None = None,
    recipe: PathLike | None = None,
    labels: str | None = None,
    cache: PathLike | None = None,
    device: str = "auto",
) -> dict[str, Path]:
    """Write `<case>.nii.gz` and a row of `volumes.csv` into `out` for every case, and return the maps' paths by case.

    Several runs form an ensemble: their probabilities are averaged, and the first run decides the label
    scheme, the threshold and the post-processing. `settings`, `model` and `recipe` are as in `evaluate`.

    Args:
        t1, t1ce, t2, flair: One patient's scans, in place of the folder `data`. The patient also gets a picture.
        name: That patient's name in `out`. Default: what the files' names have in common.
        without: The modalities that are absent. The networks see 0 in their place.
        probabilities: Also write each region's probability map.
        pictures: Also write `<case>.png` for every case in `data`.
        with_skull: The network was trained on scans with their skull, though no run folder says so.
        maps_only: Write nothing but the label maps.
        out_labels: The label scheme to write. Default: that of the first run.
        labels: The label scheme of the task that a file of weights was trained on. Default: `brats`.
    """
    chosen_device, absent = pick_device(device), _absent_modalities(without)
    scans = {
        kind: Path(file).expanduser() for kind, file in zip(MODALITIES, (t1, t1ce, t2, flair), strict=True) if file
    }
    if labels and not any(path.is_file() for path in listed_paths(runs)):
        raise InputError("--labels describes a file of weights. A run folder already records its label scheme.")
    if maps_only and (probabilities or pictures):
        raise InputError("--maps-only rules out --probabilities and --pictures.")
    if scans and data:
        raise InputError("Give --data for a folder of cases, or --t1, --t1ce, --t2 and --flair for one; not both.")
    if name is not None and not scans:
        raise InputError("--name is for one patient, given with --t1, --t1ce, --t2 and --flair.")
    if contradicted := [modality for modality in absent if modality in scans]:
        raise InputError(f"--{contradicted[0]} gives a scan that --without says is absent.")
    trained_on, stated = (find_scheme(text) if text else None for text in (labels, out_labels))

    with process_state_restored(chosen_device):
        ensemble = Ensemble(runs, chosen_device, settings, model, recipe, trained_on, absent)
        cases = [case_of_files(scans, ensemble.modalities, name)] if scans else _cases_in(data, ensemble.modalities)
        folder = PredictionFolder(
            Path(out),
            scheme=stated or ensemble.scheme,
            anatomy=ensemble.scheme.anatomy,
            with_volumes=not maps_only or Path(out, VOLUMES_FILE).exists(),  # or its rows would go stale
            with_pictures=pictures or (bool(scans) and not maps_only),
        )
        folder.check(cases)
        prepared = prepare_cases(cases, cache_folder(cache))
        if not with_skull:
            ensemble.check_skulls(prepared)
        if scans and name is None:
            folder.check_same_patient(cases[0])
        folder.check_older_maps(prepared, ensemble)
        for _ in map_ahead(folder.write, predictions(ensemble, prepared, probabilities), jobs=1):
            pass

    if unseen := [modality for modality in MODALITIES if modality not in ensemble.modalities]:
        log.warning(f"Predicted without {' and '.join(unseen)}, which can cost much accuracy.")
    if probabilities:
        log.info(f"Probability maps are in {Path(out, PROBABILITIES)}")
    log.info(f"Labels {folder.scheme}")
    return {case.id: folder.map_of(case.id) for case in cases}


def _absent_modalities(without: str | Sequence[str]) -> tuple[str, ...]:
    try:
        return find_modalities(without) if without else ()
    except ValueError as error:
        raise InputError(f"For --without, {error}.") from None


def _cases_in(data: PathLike | None, modalities: list[str]) -> list[Case]:
    found = everything_in(data_folder(data))
    try:
        return [replace(case, label=None) for case in complete_cases(found, modalities)]
    except InputError as error:
        if lacking := [modality for modality in modalities if any(modality not in case.files for case in found)]:
            raise InputError(f"{error}\nTo predict every case without it, add --without {','.join(lacking)}.") from None
        raise
