"""The cases and slices that a report shows, chosen by the mean over all methods, so as to favour none."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gliobench.analysis.cases import mean_of_defined
from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES, Tissue, find_scheme
from gliobench.data.boxes import Window
from gliobench.data.cohort import Cohort, some_cases
from gliobench.data.resampling import nearest
from gliobench.io.files import PathLike
from gliobench.io.nifti import read_volume
from gliobench.reporting.overlays import in_grey
from gliobench.reporting.study import Study
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.results.run import Run
from gliobench.scoring.table import MEAN_DICE

_SCANS = {"t1ce": "T1ce", "flair": "FLAIR"}
_MARGIN, _LEAST_SIDE = 12, 96  # in voxels

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    """One axial slice of one case, cropped around everything that any map marks in it."""

    standing: str
    """"best", "median" or "worst"."""
    case: str
    scans: dict[str, Array]
    """By title, from 0 to 255."""
    truth: Array
    predictions: dict[str, Array]
    """By method. These and `truth` hold each pixel's `Tissue`."""
    tissues: tuple[Tissue, ...]


def examples(study: Study, data: PathLike | None, cache: PathLike | None) -> list[Example]:
    """The cases with the best, median and worst mean Dice over all methods, of those that have a true tumour."""
    runs = {entry.name: entry.run for entry in study.entries if entry.run and _has_predictions(entry.run)}
    if not runs or MEAN_DICE not in study.tables[0].columns:
        return []
    first = next(iter(runs.values()))
    tested = {case.lower(): (case, membership.tumour_ml) for case, membership in first.test_cases.items()}
    dice = mean_of_defined([table.columns[MEAN_DICE] for table in study.tables])
    ordered = [
        tested[study.tables[0].cases[index].lower()] for index in dice.argsort(kind="stable") if dice[index] >= 0
    ]
    cases = [case for case, tumour_ml in ordered if tumour_ml != 0]
    if not cases:
        return []
    chosen = {"best": cases[-1], "median": cases[len(cases) // 2], "worst": cases[0]}
    if not (cohort := load_cases(first, data, cache, chosen.values())):
        log.warning("The scans are no longer in the folder that the run used, so there are no slices. Give --data.")
        return []
    return [_example(standing, case, cohort, runs) for standing, case in chosen.items()]


def load_cases(run: Run, data: PathLike | None, cache: PathLike | None, cases: Collection[str]) -> Cohort | None:
    """None if it is not known where the scans are."""
    first, place = run.result, data or RunFolder(run.runs[0].folder).data()
    if not (place or first.task.phantoms):
        return None
    # A few cases may not reveal the cohort's label scheme, so use the one that the run recorded.
    return some_cases(first.task.replace(labels=first.labels), place, cache, list(cases))


def _has_predictions(run: Run) -> bool:
    return all(RunFolder(fold.folder).predictions.is_dir() for fold in run.runs)


def _example(standing: str, name: str, cohort: Cohort, runs: dict[str, Run]) -> Example:
    case = cohort.cases[name]
    summary = case.summary
    true = np.zeros(summary.shape, np.uint8)
    true[summary.tumour.slices] = np.array(cohort.scheme.tissues)[case.tumour()]
    areas = np.count_nonzero(true, axis=(1, 2))
    depth = int(areas.argmax()) if areas.any() else summary.brain.start[0] + summary.brain.shape[0] // 2
    predictions = {method: _predicted(run, name, summary.shape, depth) for method, run in runs.items()}
    crop = _square_around(np.any([true[depth], *predictions.values()], axis=0))
    plane = case.scans(Window((depth, 0, 0), (1, *summary.shape[1:])))[0]
    return Example(
        standing,
        name,
        {title: in_grey(plane[..., MODALITIES.index(modality)])[crop] for modality, title in _SCANS.items()},
        true[depth][crop],
        {method: tissues[crop] for method, tissues in predictions.items()},
        cohort.scheme.anatomy.tissues[1:],
    )


def _predicted(run: Run, case: str, shape: tuple[int, ...], depth: int) -> Array:
    fold, name = next((fold, name) for fold in run.runs for name in fold.scores.cases if name.lower() == case.lower())
    volume = read_volume(prediction_path(RunFolder(fold.folder).predictions, name))
    labels = nearest(volume.geometry.to_brats_axes(volume.voxels), shape)[depth]
    return np.asarray(np.array(find_scheme(run.result.labels).tissues)[labels])


def _square_around(marked: Array) -> tuple[slice, ...]:
    if not marked.any():
        return slice(None), slice(None)
    bounds = [(int(indices.min()), int(indices.max()) + 1) for indices in marked.nonzero()]
    side = max(_LEAST_SIDE, *(stop - start + 2 * _MARGIN for start, stop in bounds))
    starts = (
        max(0, min((sum(ends) - side) // 2, size - side)) for ends, size in zip(bounds, marked.shape, strict=True)
    )
    return tuple(slice(start, start + side) for start in starts)
