"""The stages in order: folders, cases, cache, batches, weights, label maps, scores, result, leaderboard."""

import logging
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

import torch
from torch import nn

from gliobench.assessment import Trained, assess
from gliobench.cost import count
from gliobench.data.cohort import Cohort, gather
from gliobench.data.sampling import Sampler
from gliobench.data.splits import Split, split_cases
from gliobench.errors import InputError
from gliobench.files import PathLike, file_digest
from gliobench.forecast import Forecast, forecast
from gliobench.hardware import Hardware, fastest_precision, pick_device
from gliobench.inference.segmenter import Predictor
from gliobench.models import pretrained
from gliobench.models.building import build, check_contract
from gliobench.models.weights import save_weights
from gliobench.planning import plan_training, starting_from
from gliobench.recipe import Recipe
from gliobench.registry import Model, find_model
from gliobench.results.folder import RUNS, Run, RunFolder
from gliobench.results.leaderboard import publish
from gliobench.results.record import Plan
from gliobench.scoring.protocols import find_protocol
from gliobench.task import FOLDS, find_task
from gliobench.training.learner import Learner
from gliobench.training.loop import Trainer
from gliobench.training.validation import validation_dice

MAX_SEED = 2**32 - 1

log = logging.getLogger(__name__)


class _Options(TypedDict, total=False):
    data: PathLike | None
    out: PathLike | None
    recipe: PathLike | None
    fold: int | None
    seed: int
    device: str
    settings: Mapping[str, Any] | None
    partial: bool
    cache: PathLike | None
    jobs: int | None


@overload
def run(model: str, task: PathLike, *, dry_run: Literal[True], **options: Unpack[_Options]) -> Forecast: ...
@overload
def run(model: str, task: PathLike, *, dry_run: Literal[False] = False, **options: Unpack[_Options]) -> Run: ...
@overload
def run(model: str, task: PathLike, *, dry_run: bool, **options: Unpack[_Options]) -> Run | Forecast: ...
def run(
    model: str,
    task: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    recipe: PathLike | None = None,
    fold: int | None = None,
    seed: int = 0,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    partial: bool = False,
    cache: PathLike | None = None,
    jobs: int | None = None,
    dry_run: bool = False,
) -> Run | Forecast:
    """Train `model` on `task`, score it on the test part, and give it a row in `runs/leaderboard`.

    Called again with the same arguments, it resumes, or returns the finished run.

    Args:
        data: The folder of scans. Default: `$GLIOBENCH_DATA`, then `./data`.
        out: The run's folder. Default: one named after the run, under `./runs`.
        recipe: `paper`, `common`, `quick`, `toy` or a TOML file.
        fold: Which fifth of the patients to test on. Default: 0, or else the first that the data has.
        settings: Changes to the recipe, by dotted key, as in `{"train.steps": 1000}`.
        partial: Accept a data set with cases missing, and mark the result as not comparable.
        cache: Default: `$GLIOBENCH_CACHE`, then `./cache`.
        jobs: Threads for preparing and scoring. Default: one per core.
        dry_run: Check and cache the data and time a few steps, but write no run: return what it would take.
    """
    # Whatever can be wrong without the data is found before the data is read.
    chosen_model, chosen_task, chosen_device = find_model(model), find_task(task), pick_device(device)
    named = chosen_model.recipe(recipe, settings, default=chosen_task.recipe)
    find_protocol(chosen_task.protocol)
    for option, value, highest in (("fold", fold or 0, FOLDS - 1), ("seed", seed, MAX_SEED)):
        if not 0 <= value <= highest:
            raise InputError(f"--{option} must be from 0 to {highest}, not {value}.")
    check_contract(chosen_model, named.recipe)
    network, start = _initial_network(chosen_model, named.recipe, seed)
    if start and pretrained.is_local(named.recipe.train.pretrained):  # records hold no paths
        named = chosen_model.recipe(recipe, {**(settings or {}), "train.pretrained": start.name}, chosen_task.recipe)

    started = time.perf_counter()
    cohort = gather(chosen_task, data, cache, jobs, partial)
    split = split_cases(chosen_task, cohort.patients, fold, cohort.manifest)
    plan = plan_training(chosen_model, chosen_task, named, cohort, split, seed)
    plan = starting_from(plan, start, pretrained.adapts(network)) if start else plan
    folder = RunFolder(Path(out) if out else RUNS / plan.name)
    plan, hardware = _resolve_precision(plan, folder, chosen_device)
    seconds = {"prepare": time.perf_counter() - started}

    if dry_run:
        return forecast(plan, Learner(network, plan.recipe, hardware), cohort, split, folder.path)

    with folder.claimed_for(plan):
        log.info(
            f"{plan.title} on {plan.task.name}: recipe {plan.recipe_name}, fold {plan.fold}, seed {plan.seed}\n"
            f"{plan.cases.train:,} train, {plan.cases.val:,} val and {plan.cases.test:,} test cases"
        )
        if folder.result_file.exists():
            log.info("This run has already finished.")
        else:
            log.info(f"{hardware.describe()}, {hardware.precision}")
            trained = _train(
                chosen_model, Learner(network, plan.recipe, hardware), plan.seed, cohort, split, folder, seconds
            )
            assess(plan, trained, cohort, split, folder, jobs)
        folder.checkpoint.unlink(missing_ok=True)
    return publish(folder)


def _initial_network(model: Model, recipe: Recipe, seed: int) -> tuple[nn.Module, Path | None]:
    """The network before its first step, and the file of pretrained weights that went into it, if any."""
    torch.manual_seed(seed)
    network = build(model, recipe)
    if not recipe.train.pretrained:
        return network, None
    start = pretrained.fetch(recipe.train.pretrained)
    pretrained.start_from(network, start)
    return network, start


def _resolve_precision(plan: Plan, folder: RunFolder, device: torch.device) -> tuple[Plan, Hardware]:
    """`auto` is resolved once: a run that resumes on other hardware keeps what it began with."""
    stored = folder.stored_plan()
    wishes = (plan.recipe.train.precision, stored.recipe.train.precision if stored else "auto")
    precision = next((wish for wish in wishes if wish != "auto"), fastest_precision(device))
    return plan.model_copy(update={"recipe": plan.recipe.at_precision(precision)}), Hardware(device, precision)


def _train(
    model: Model,
    learner: Learner,
    seed: int,
    cohort: Cohort,
    split: Split,
    folder: RunFolder,
    seconds: dict[str, float],
) -> Trained:
    network, recipe, hardware = learner.network, learner.recipe, learner.hardware
    cost = count(model, recipe)
    train, val = ([cohort.cases[case] for case in cases] for cases in (split.cases("train"), split.cases("val")))
    folder.write_split(split.parts, cohort.patients, cohort.marks)
    if not folder.checkpoint.exists():  # predictions are kept only with the weights that made them
        shutil.rmtree(folder.predictions, ignore_errors=True)

    predictor = Predictor(network, recipe, hardware)
    sampler = Sampler(train, cohort.convention, recipe, seed, hardware)
    validate = (lambda: validation_dice(predictor, val, cohort.convention)) if val else None
    progress = Trainer(learner, sampler, validate, folder.checkpoint, folder.log_file).train()
    save_weights(network, folder.weights)
    return Trained(
        members=[predictor],
        hardware=hardware,
        cost=cost,
        weights_digest=file_digest(folder.weights),
        steps=progress.step,
        weights_step=progress.best_step if recipe.train.keep == "best" else progress.step,
        seconds=seconds | {"train": progress.seconds},
    )
