"""The stages in order: folders, cases, cache, batches, weights, label maps, scores, result, leaderboard."""

import logging
import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, cast, overload

import torch

from gliobench import team
from gliobench.assessment import Trained, assess, write_cases
from gliobench.cost import count
from gliobench.data.cohort import Cohort, gather
from gliobench.data.sampling import Sampler
from gliobench.data.splits import Split
from gliobench.errors import InputError
from gliobench.experiment import Experiment, Fold, check_fold
from gliobench.files import PathLike, file_digest
from gliobench.forecast import Forecast, forecast
from gliobench.hardware import Hardware, fastest_precision, pick_device
from gliobench.inference.segmenter import Predictor
from gliobench.models.weights import save_weights
from gliobench.pages.leaderboard import publish
from gliobench.recipe import Precision
from gliobench.results.folder import RUNS, Run, RunFolder
from gliobench.results.folds import CrossValidation, open_pool, pool
from gliobench.results.record import Plan
from gliobench.training.compilation import repays_compiling
from gliobench.training.distribution import check_divisible
from gliobench.training.learner import Learner
from gliobench.training.logbook import Logbook, check_tensorboard
from gliobench.training.loop import Trainer
from gliobench.training.validation import validation_dice

log = logging.getLogger(__name__)


class _Options(TypedDict, total=False):
    data: PathLike | None
    out: PathLike | None
    recipe: PathLike | None
    seed: int
    device: str
    settings: Mapping[str, Any] | None
    partial: bool
    cache: PathLike | None
    jobs: int | None
    tensorboard: bool


@overload
def run(model: str, task: PathLike, *, fold: int | None = None, **options: Unpack[_Options]) -> Run: ...
@overload
def run(model: str, task: PathLike, *, fold: Literal["all"], **options: Unpack[_Options]) -> CrossValidation: ...
@overload
def run(
    model: str, task: PathLike, *, fold: Fold = None, dry_run: Literal[True], **options: Unpack[_Options]
) -> Forecast: ...
@overload
def run(
    model: str, task: PathLike, *, fold: int | None = None, dry_run: Literal[False], **options: Unpack[_Options]
) -> Run: ...
@overload
def run(
    model: str, task: PathLike, *, fold: Fold = None, dry_run: bool = False, **options: Unpack[_Options]
) -> Run | CrossValidation | Forecast: ...
def run(
    model: str,
    task: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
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
) -> Run | CrossValidation | Forecast:
    """Train `model` on `task`, score it on the test part, and give it a row in `runs/leaderboard`.

    Called again with the same arguments, it resumes, or returns the finished run. Under torchrun, the
    processes share it.

    Args:
        data: The folder of scans. Default: `$GLIOBENCH_DATA`, then `./data`.
        out: The run's folder. Default: one named after the run, under `./runs`.
        recipe: `paper`, `common`, `quick`, `toy` or a TOML file.
        fold: Which fifth of the patients to test on. Default: 0, or else the first that the data has.
            `all` runs each in turn, and pools them.
        settings: Changes to the recipe, by dotted key, as in `{"train.steps": 1000}`.
        partial: Accept a data set with cases missing, and mark the result as not comparable.
        cache: Default: `$GLIOBENCH_CACHE`, then `./cache`.
        jobs: Threads for preparing and scoring. Default: one per core.
        tensorboard: Also log to the run's folder `tensorboard`.
        dry_run: Check and cache the data and time a few steps, but write no run: return what it would take.
    """
    # Whatever can be wrong without the data is found before the data is read.
    chosen_device = pick_device(device)
    check_fold(fold)
    if tensorboard:
        check_tensorboard()
    experiment = Experiment.of(model, task, recipe, settings, seed)
    with team.joined(chosen_device):
        check_divisible(experiment.recipe.recipe.train, team.size())
        started = time.perf_counter()
        cohort = team.lead_first(lambda: gather(experiment.task, data, cache, jobs, partial))
        plans = experiment.plans(cohort, fold)
        stages = _Stages(experiment, cohort, chosen_device, jobs, tensorboard, time.perf_counter() - started)

        folders = [_folder(plan, out, among_folds=fold == "all") for plan, _ in plans]
        if dry_run:
            return replace(stages.forecast(*plans[0], RunFolder(folders[0])), folds=len(plans))
        if fold != "all":
            return stages.run(*plans[0], RunFolder(folders[0]))
        together = Path(out) if out else RUNS / plans[0][0].name_for("all")
        team.by_lead(lambda: open_pool(together, folders))
        runs = [stages.run(*each, RunFolder(folder)) for each, folder in zip(plans, folders, strict=True)]
        return team.by_lead(lambda: pool(together, runs))


def _folder(plan: Plan, out: PathLike | None, among_folds: bool) -> Path:
    return RUNS / plan.name if not out else Path(out, f"fold{plan.fold}") if among_folds else Path(out)


@dataclass(frozen=True)
class _Stages:
    """From a prepared cohort onwards."""

    experiment: Experiment
    cohort: Cohort
    device: torch.device
    jobs: int | None
    tensorboard: bool
    seconds_preparing: float

    def forecast(self, plan: Plan, split: Split, folder: RunFolder) -> Forecast:
        plan = self._resolved(plan, folder)
        return forecast(plan, self._learner(plan), self.cohort, split, folder.path)

    def run(self, plan: Plan, split: Split, folder: RunFolder) -> Run:
        plan = self._resolved(plan, folder)
        with ExitStack() as held:
            team.by_lead(lambda: held.enter_context(folder.claimed_for(plan)))
            log.info(
                f"{plan.title} on {plan.task.name}: recipe {plan.recipe_name}, fold {plan.fold}, seed {plan.seed}\n"
                f"{plan.cases.train:,} train, {plan.cases.val:,} val and {plan.cases.test:,} test cases"
            )
            if team.by_lead(folder.result_file.exists):
                log.info("This run has already finished.")
            else:
                assess(plan, self._train(plan, split, folder), self.cohort, split, folder, self.jobs)
            team.by_lead(lambda: folder.checkpoint.unlink(missing_ok=True))
        return team.by_lead(lambda: publish(folder))

    def _resolved(self, plan: Plan, folder: RunFolder) -> Plan:
        """`auto` is resolved once: a run that resumes on other hardware keeps what it began with."""
        if len(set(team.gather((plan.data_digest, plan.split_digest)))) > 1:
            raise InputError("The processes have found different scans. Give every machine the same --data.")

        def resolve() -> Plan:
            wishes = [each.recipe.train for each in (plan, folder.stored_plan()) if each]
            recipe = plan.recipe.resolved(
                next((each.precision for each in wishes if each.precision != "auto"), fastest_precision(self.device)),
                next((each.compile for each in wishes if each.compile != "auto"), repays_compiling(plan, self.device)),
            )
            return plan.model_copy(update={"recipe": recipe})

        return team.by_lead(resolve)

    def _learner(self, plan: Plan) -> Learner:
        hardware = Hardware(self.device, cast(Precision, plan.recipe.train.precision))
        return Learner(self.experiment.network(), plan.recipe, hardware, may_skip_weights=bool(plan.model_digest))

    def _train(self, plan: Plan, split: Split, folder: RunFolder) -> Trained:
        cohort, learner, cost = self.cohort, self._learner(plan), count(self.experiment.model, plan.recipe)
        log.info(f"{learner.hardware.describe()}, {learner.hardware.precision}{', compiled' * learner.is_compiled}")
        team.by_lead(lambda: _begin(folder, cohort, split))

        train, val = ([cohort.cases[case] for case in cases] for cases in (split.cases("train"), split.cases("val")))
        predictor = Predictor(learner.network, plan.recipe, learner.hardware)
        sampler = Sampler(train, cohort.convention, plan.recipe, plan.seed, learner.hardware)
        validate = (lambda: validation_dice(predictor, val, cohort.convention)) if val else None
        logbook = Logbook(folder.log_file, folder.tensorboard if self.tensorboard else None)
        progress = Trainer(learner, sampler, validate, folder.checkpoint, logbook).train()
        team.by_lead(lambda: save_weights(learner.network, folder.weights))
        return Trained(
            members=[predictor],
            hardware=learner.hardware,
            cost=cost,
            weights_digest=team.by_lead(lambda: file_digest(folder.weights)),
            steps=progress.step,
            weights_step=progress.best_step if plan.recipe.train.keep == "best" else progress.step,
            seconds={"prepare": self.seconds_preparing, "train": progress.seconds},
        )


def _begin(folder: RunFolder, cohort: Cohort, split: Split) -> None:
    write_cases(folder, cohort, split)
    if not folder.checkpoint.exists():  # predictions are kept only with the weights that made them
        shutil.rmtree(folder.predictions, ignore_errors=True)
