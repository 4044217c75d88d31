"""Expanding a sweep's combinations into run folders, and queueing a job for each unfinished run."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import torch

from gliobench.config.recipe import AFTER_TRAINING
from gliobench.config.schema import Table, setting_text
from gliobench.data.cohort import Cohort, load_cohort, task_subfolder
from gliobench.errors import InputError
from gliobench.io.files import PathLike, digest
from gliobench.models.registry import differences
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.planning import Fold, check_fold, plan_training, training_splits
from gliobench.pipeline.resuming import has_finished
from gliobench.pipeline.stored_code import as_stored, check_finished
from gliobench.results.folder import RUNS, RunFolder
from gliobench.results.record import Plan
from gliobench.sweeping.jobs import Failure, Job
from gliobench.sweeping.spec import Combination, SweepSpec

LOGS = RUNS / "logs"


@dataclass(frozen=True)
class CombinationRuns:
    combination: Combination
    folders: list[Path]
    lacks_data: bool = False


@dataclass
class JobQueue:
    data: PathLike | None
    cache: PathLike | None
    partial: bool
    jobs: dict[str, Job] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    """The combinations that cannot start, keyed by the error message."""
    _cohorts: dict[str, Cohort | InputError] = field(default_factory=dict)

    def add(self, spec: SweepSpec, left_out: Collection[str]) -> list[CombinationRuns]:
        """The tasks in `left_out` get their rows, but no jobs."""
        folds: list[Fold] = [*spec.folds] if spec.folds else [None]
        for fold in folds:
            check_fold(fold)
        rows = []
        for combination in spec.combinations():
            if combination.task in left_out:
                rows.append(CombinationRuns(combination, [], lacks_data=True))
                continue
            try:
                rows.append(self._add_combination(combination, spec, folds))
            except InputError as error:
                self.failures.setdefault(str(error), Failure(f"{combination.model} on {combination.task}", str(error)))
                rows.append(CombinationRuns(combination, []))
        return rows

    def _add_combination(self, combination: Combination, spec: SweepSpec, folds: list[Fold]) -> CombinationRuns:
        # Combinations that differ only in inference or post-processing share one training run, and each evaluates it.
        training = spec.set | {
            key: value for key, value in combination.options.items() if not key.startswith(AFTER_TRAINING)
        }
        experiments = [
            Experiment.of(combination.model, combination.task, combination.recipe, training, seed)
            for seed in spec.seeds
        ]
        model, default = experiments[0].method.model, experiments[0].task.recipe
        trained, full = (
            model.with_recipe(combination.recipe, settings, default).recipe
            for settings in (training, training | combination.options)
        )
        cohort, eval_settings = self._cohort(combination.task, experiments[0]), differences(trained, full)

        shared = ["--data", str(cohort.data_path)]
        if self.cache:
            shared += ["--cache", str(self.cache)]
        if self.partial:
            shared.append("--partial")
        recipe, folders = ["--recipe", combination.recipe] if combination.recipe else [], []
        for experiment, fold in product(experiments, folds):
            splits = training_splits(experiment, cohort, fold)
            known = as_stored(experiment.fitted_to(cohort), cohort, splits, lambda plan: RunFolder(RUNS / plan.name))
            for split in splits:
                plan = plan_training(known, cohort, split)
                run = RUNS / plan.name
                check_finished(RunFolder(run), plan, known, torch.device("cpu"))
                if not has_finished(RunFolder(run), plan):  # if it holds a different run, the job will say so
                    fold_and_seed = ["--fold", str(plan.fold), "--seed", str(plan.seed)]
                    self._queue(
                        plan,
                        run,
                        ["run", combination.model, combination.task, *recipe, *fold_and_seed, *shared],
                        training,
                    )
                folders.append(RUNS / f"{plan.name}-eval-{digest(eval_settings)[:6]}" if eval_settings else run)
                if eval_settings and not _is_evaluated(folders[-1], run, plan):
                    self._queue(plan, folders[-1], ["evaluate", str(run), combination.task, *shared], eval_settings)
        return CombinationRuns(combination, list(dict.fromkeys(folders)))

    def _queue(self, plan: Plan, folder: Path, arguments: list[str], settings: Table) -> None:
        job = self.jobs.setdefault(plan.name, Job(plan.name, LOGS / f"{plan.name}.log"))
        job.commands[folder] = [
            *arguments,
            *(f"--set={setting_text(*setting)}" for setting in settings.items()),
            f"--out={folder}",
        ]

    def _cohort(self, name: str, experiment: Experiment) -> Cohort:
        """Check and cache the data once, here, so that jobs do not race to do it and bad data fails before queueing."""
        if name not in self._cohorts:
            task = experiment.task
            data = None if task.phantoms else task_subfolder(task, self.data) or self.data
            try:
                self._cohorts[name] = load_cohort(task, data, self.cache, None, self.partial)
            except InputError as error:
                self._cohorts[name] = error
        if isinstance(cohort := self._cohorts[name], InputError):
            raise cohort
        return cohort


def _is_evaluated(evaluation: Path, run: Path, plan: Plan) -> bool:
    folder = RunFolder(evaluation)
    is_done = folder.result_file.exists() and has_finished(RunFolder(run), plan)
    return is_done and folder.result().weights_digest == RunFolder(run).result().weights_digest
