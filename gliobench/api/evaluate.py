"""`gliobench evaluate`: score trained weights, or another system's label maps, and give them a row."""

from collections.abc import Mapping, Sequence
from typing import Any

from gliobench.config.labels import find_scheme
from gliobench.config.task import find_task
from gliobench.errors import InputError
from gliobench.io.files import PathLike, listed_paths
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.flow import run_evaluation, run_outside_maps
from gliobench.pipeline.outside_maps import OutsideMaps, holds_maps
from gliobench.pipeline.planned_run import RunOptions
from gliobench.pipeline.planning import Fold, check_fold
from gliobench.results.record import checked_name
from gliobench.results.run import Run
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored


def evaluate(
    runs: PathLike | Sequence[PathLike],
    task: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    name: str | None = None,
    fold: Fold = None,
    pred_labels: str | None = None,
    assume_aligned: bool = False,
    settings: Mapping[str, Any] | None = None,
    model: str | None = None,
    recipe: PathLike | None = None,
    device: str = "auto",
    partial: bool = False,
    cache: PathLike | None = None,
    jobs: int | None = None,
) -> Run:
    """Score trained weights on those cases of `task` whose patients they never saw. The runs are not modified.

    Args:
        runs: A run folder, several as an ensemble, a package, a file of weights trained elsewhere, or label maps:
            a folder, an archive, or the folder that holds nnU-Net's `fold_*`.
        name: What the row is called. Label maps need one.
        fold: Score the test part of this fold, or for label maps of `all`. For a system from elsewhere, this declares
            that it trained on the other folds only. Without that, its row is not ranked.
        pred_labels: The maps' label scheme, if the files do not show it.
        assume_aligned: Treat the maps as aligned with the scans, even if their headers disagree.
        settings: Changes to `infer.*` and `post.*`. With a file of weights, any key of the recipe may change.
        model, recipe: The model and the recipe that a file of weights belongs to.
    """
    chosen_task = find_task(task)
    paths, name = listed_paths(runs), checked_name(name)
    check_fold(fold)
    if len(paths) == 1 and holds_maps(paths[0]) and not (model and paths[0].is_file()):
        if name is None:
            raise InputError(
                f"{paths[0]} is not a run folder: it has no result.json. "
                "If it holds another system's label maps, say whose with --name."
            )
        if settings or model or recipe:
            raise InputError("Label maps are scored as they are. --set, --model and --recipe are for weights.")
        maps = OutsideMaps(paths[0], name, find_scheme(pred_labels) if pred_labels else None, assume_aligned)
        return run_outside_maps(
            maps, chosen_task, fold, RunOptions(pick_device("cpu"), data, out, cache, jobs, partial)
        )
    if pred_labels or assume_aligned:
        raise InputError("--pred-labels and --assume-aligned are for one folder of label maps, not for weights.")
    if fold == "all":
        raise InputError(
            "Weights were trained for one fold, so --fold all is for label maps.\n"
            "Evaluate each fold's weights with its own --fold and the same --name, and the leaderboard pools them."
        )
    chosen_device = pick_device(device, cpu_will_do=bool(chosen_task.phantoms))
    with process_state_restored(chosen_device):
        ensemble = Ensemble(runs, chosen_device, settings, model, recipe, chosen_task.scheme)
        was_partial = any(result.task.name == chosen_task.name and result.cases.missing for result in ensemble.results)
        options = RunOptions(chosen_device, data, out, cache, jobs, partial or was_partial)
        return run_evaluation(ensemble, chosen_task, options, name=name, fold=fold)
