"""`gliobench run`: from the raw download to trained weights, scores and a leaderboard row."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

from gliobench.config.task import find_task
from gliobench.io.files import PathLike
from gliobench.pipeline.dry_run import DryRun, time_experiment
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.flow import run_experiment
from gliobench.pipeline.planned_run import RunOptions
from gliobench.pipeline.planning import Fold, check_fold
from gliobench.results.run import Run
from gliobench.runtime import distributed
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored
from gliobench.training.data_parallel import check_divisible
from gliobench.training.logbook import check_tensorboard


class _Keywords(TypedDict, total=False):
    fold: Fold
    data: PathLike | None
    out: PathLike | None
    name: str | None
    recipe: PathLike | None
    seed: int
    device: str
    settings: Mapping[str, Any] | None
    partial: bool
    cache: PathLike | None
    jobs: int | None
    tensorboard: bool


@overload
def run(model: str, task: PathLike, *, dry_run: Literal[False] = False, **keywords: Unpack[_Keywords]) -> Run: ...
@overload
def run(model: str, task: PathLike, *, dry_run: Literal[True], **keywords: Unpack[_Keywords]) -> DryRun: ...
@overload
def run(model: str, task: PathLike, *, dry_run: bool, **keywords: Unpack[_Keywords]) -> Run | DryRun: ...
def run(
    model: str,
    task: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    name: str | None = None,
    recipe: PathLike | None = None,
    fold: Fold = None,
    seed: int = 0,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    partial: bool = False,
    cache: PathLike | None = None,
    jobs: int | None = None,
    tensorboard: bool = False,
    dry_run: bool = False,
) -> Run | DryRun:
    """Train `model` on `task`, score it on the test part, and give it a row in `runs/leaderboard`.

    Calling it again with the same arguments resumes an interrupted run, or returns the finished one. Under torchrun,
    all processes train the one run together.

    Args:
        data: The folder of scans. Default: `$GLIOBENCH_DATA`, then `./data`.
        out: The run's folder. Default: one named after the run, under `./runs`.
        name: What its leaderboard row is called. Default: its model.
        recipe: `paper`, `common`, `nnunet`, `quick`, `toy` or a TOML file.
        fold: Which fifth of the patients to test on. Default: 0, or the first fold present in the data.
            `all` is cross-validation: it runs every fold in turn and pools the scores.
        settings: Changes to the recipe, by dotted key, as in `{"train.steps": 1000}`.
        partial: Accept a data set with cases missing, and mark the result as not comparable.
        cache: Default: `$GLIOBENCH_CACHE`, then `./cache`.
        jobs: Threads for preparing and scoring. Default: one per core.
        tensorboard: Also write TensorBoard logs, to `tensorboard` in the run's folder.
        dry_run: Check and cache the data, time a few steps, and return estimates of time, memory and disk space.
            No run folder is written.
    """
    # Reading the data is slow, so the arguments are checked first.
    chosen_device = pick_device(device, cpu_will_do=bool(find_task(task).phantoms))
    options = RunOptions(chosen_device, data, out, cache, jobs, partial, tensorboard)
    check_fold(fold)
    if tensorboard:
        check_tensorboard()
    with process_state_restored(options.device):
        experiment = Experiment.of(model, task, recipe, settings, seed).named(name)
        with distributed.process_group(options.device):
            check_divisible(experiment.method.recipe.train, distributed.world_size())
            return time_experiment(experiment, fold, options) if dry_run else run_experiment(experiment, fold, options)
