"""`gliobench evaluate`: score trained weights on another task, or with other inference settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from gliobench.config.task import find_task
from gliobench.io.files import PathLike
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.flow import run_evaluation
from gliobench.pipeline.planned_run import RunOptions
from gliobench.results.run import Run
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored


def evaluate(
    runs: PathLike | Sequence[PathLike],
    task: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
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
        runs: A run folder, several as an ensemble, a package, or a file of weights trained elsewhere.
        settings: Changes to `infer.*` and `post.*`. With a file of weights, any key of the recipe may change.
        model, recipe: The model and the recipe that a file of weights belongs to.
    """
    chosen_task = find_task(task)
    chosen_device = pick_device(device, cpu_will_do=bool(chosen_task.phantoms))
    with process_state_restored(chosen_device):
        ensemble = Ensemble(runs, chosen_device, settings, model, recipe, chosen_task.scheme)
        was_partial = any(result.task.name == chosen_task.name and result.cases.missing for result in ensemble.results)
        options = RunOptions(chosen_device, data, out, cache, jobs, partial or was_partial)
        return run_evaluation(ensemble, chosen_task, options)
