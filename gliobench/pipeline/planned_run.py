"""A plan made ready to run on this machine: its cases, its folder, and the recipe's `auto` values decided."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from gliobench.config.recipe import Recipe
from gliobench.config.task import Task
from gliobench.data.cache import CachedCase
from gliobench.data.cohort import Cohort
from gliobench.data.manifests import Part
from gliobench.data.splits import Split
from gliobench.errors import InputError, counted
from gliobench.io.files import PathLike
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.outside_maps import OutsideMaps, maps_digest
from gliobench.pipeline.planning import (
    Fold,
    evaluation_split,
    maps_splits,
    plan_evaluation,
    plan_maps,
    plan_training,
    task_splits,
    training_splits,
)
from gliobench.pipeline.resuming import has_finished, has_saved_training, is_continued_by, is_false_start
from gliobench.pipeline.stored_code import as_stored, stored_digest
from gliobench.results.folder import RUNS, RunFolder
from gliobench.results.record import Plan
from gliobench.results.run import start_cross_validation
from gliobench.runtime import distributed
from gliobench.runtime.device import fastest_precision
from gliobench.training.compilation import is_worth_compiling

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunOptions:
    """Where the files are, and what to compute on."""

    device: torch.device
    data: PathLike | None = None
    out: PathLike | None = None
    cache: PathLike | None = None
    jobs: int | None = None
    partial: bool = False
    tensorboard: bool = False


@dataclass(frozen=True)
class PlannedRun:
    plan: Plan
    cohort: Cohort
    split: Split
    folder: RunFolder

    def cases(self, part: Part) -> list[CachedCase]:
        return [self.cohort.cases[case] for case in self.split.cases(part)]

    def describe(self) -> str:
        plan, sizes = self.plan, self.plan.cases
        if plan.declared:
            return f"{plan.title} on {plan.task.name}: {counted(sizes.test, 'test case')} of fold {plan.fold}"
        if plan.evaluates:
            return (
                f"{plan.title} on {plan.task.name}: {counted(sizes.test, 'case')}, "
                f"leaving out {len(self.cohort.cases) - sizes.test:,} from patients seen in training"
            )
        return (
            f"{plan.title} on {plan.task.name}: recipe {plan.recipe_name}, fold {plan.fold}, seed {plan.seed}\n"
            f"{sizes.train:,} train, {sizes.val:,} val and {counted(sizes.test, 'test case')}"
        )


def plan_training_runs(experiment: Experiment, cohort: Cohort, fold: Fold, options: RunOptions) -> list[PlannedRun]:
    runs, splits = [], training_splits(experiment, cohort, fold)
    experiment = as_stored(experiment, cohort, splits, lambda plan: _run_folder(plan, options.out, fold == "all"))
    for split in splits:
        requested = plan_training(experiment, cohort, split)
        if len(set(distributed.all_gather((requested.data_digest, requested.split_digest)))) > 1:
            raise InputError("The processes have found different scans. Give every machine the same --data.")
        folder = _run_folder(requested, options.out, among_folds=fold == "all")
        if begun := _begun_run(requested, folder, split):
            runs.append(PlannedRun(begun[0], cohort, begun[1], folder))
        else:
            recipe = _resolve_auto(requested, folder, options.device)
            runs.append(PlannedRun(plan_training(experiment, cohort, split, recipe), cohort, split, folder))
    return runs


def plan_evaluation_run(
    ensemble: Ensemble,
    task: Task,
    cohort: Cohort,
    options: RunOptions,
    *,
    name: str | None = None,
    tuned_on_val: bool = False,
    fold: int | None = None,
) -> PlannedRun:
    split = evaluation_split(ensemble, cohort, None if fold is None else task_splits(task, cohort, fold)[0])
    if ensemble.results:  # for weights from elsewhere, the task has said whether skulls are expected
        ensemble.check_skulls([cohort.cases[case] for case in split.parts])
    plan = plan_evaluation(
        ensemble, task, cohort, split, name=name, tuned_on_val=tuned_on_val, declared=fold is not None
    )
    model_digest = stored_digest(
        ensemble.members[0].method.model, [plan], lambda old: _run_folder(old, options.out, False)
    )
    plan = plan.replace(model_digest=model_digest)
    return _placed(plan, cohort, split, _run_folder(plan, options.out, among_folds=False))


def plan_maps_runs(
    maps: OutsideMaps, task: Task, cohort: Cohort, fold: Fold, options: RunOptions
) -> tuple[list[PlannedRun], dict[str, bytes]]:
    """A run for each fold, and the map of each test case. Every check is made before anything is written."""
    splits = maps_splits(task, cohort, fold)
    contents = maps.read(task, cohort, splits, fold is not None, options.jobs)
    plans = [plan_maps(maps, task, cohort, split, maps_digest(contents), fold) for split in splits]
    return [
        _placed(plan, cohort, split, _run_folder(plan, options.out, among_folds=fold == "all"))
        for plan, split in zip(plans, splits, strict=True)
    ], contents


def _placed(plan: Plan, cohort: Cohort, split: Split, folder: RunFolder) -> PlannedRun:
    """An evaluation that has finished keeps the plan that it had."""
    stored = folder.stored_plan() if has_finished(folder, plan) else None
    return PlannedRun(stored or plan, cohort, split, folder)


@distributed.rank_zero_only
def open_cross_validation(runs: list[PlannedRun], options: RunOptions) -> Path:
    """Make the folder for the pooled results of all folds of a cross-validation."""
    folder = Path(options.out) if options.out else RUNS / runs[0].plan.name_for("all")
    start_cross_validation(folder, [run.folder.path for run in runs])
    return folder


@contextmanager
def claim(run: PlannedRun) -> Iterator[bool]:
    """Lock the run's folder against other runs. Yields whether the run has finished already."""
    with ExitStack() as lock:
        replaces = partial(is_false_start, run.folder, run.plan)
        distributed.on_rank_zero(lambda: lock.enter_context(run.folder.claimed_for(run.plan, replaces)))
        log.info(run.describe())
        is_finished = distributed.on_rank_zero(run.folder.result_file.exists)
        if is_finished:
            log.info("This run has already finished.")
        yield is_finished
        distributed.on_rank_zero(lambda: run.folder.checkpoint.unlink(missing_ok=True))


def _run_folder(plan: Plan, out: PathLike | None, among_folds: bool) -> RunFolder:
    if not out:
        return RunFolder(RUNS / plan.name)
    return RunFolder(Path(out, f"fold{plan.fold}") if among_folds else Path(out))


@distributed.rank_zero_only
def _begun_run(requested: Plan, folder: RunFolder, split: Split) -> tuple[Plan, Split] | None:
    """The plan and split that the run in `folder` began with, if it is the one asked for."""
    stored = folder.stored_plan()
    if not stored or is_false_start(folder, requested, stored) or not is_continued_by(stored, requested):
        return None
    if stored.split_digest == requested.split_digest:
        return stored, split
    if not folder.patients_file.exists():
        return None
    return stored, Split(stored.fold, {case: member.part for case, member in folder.memberships().items()})


@distributed.rank_zero_only
def _resolve_auto(requested: Plan, folder: RunFolder, device: torch.device) -> Recipe:
    """`auto` is decided afresh until there is a checkpoint. From then on it holds, also on other hardware."""
    stored = folder.stored_plan() if has_saved_training(folder) else None
    choices = [plan.recipe.train for plan in (requested, stored) if plan]
    should_compile = is_worth_compiling(requested.recipe, requested.cases.train, device) and not requested.model_digest
    return requested.recipe.resolved(
        next((train.precision for train in choices if train.precision != "auto"), fastest_precision(device)),
        next((train.compile for train in choices if train.compile != "auto"), should_compile),
    )
