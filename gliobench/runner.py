"""The stages in order: folders, cases, cache, batches, weights, label maps, scores, result, leaderboard."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from gliobench.data.cohort import Cohort, gather
from gliobench.data.sampling import Sampler
from gliobench.data.splits import PARTS, Split, split_cases
from gliobench.errors import InputError
from gliobench.files import PathLike, file_digest, write_whole
from gliobench.hardware import Hardware, fastest_precision, pick_device
from gliobench.inference.segmenter import Predictor, prediction_path, write_predictions
from gliobench.models.cost import count
from gliobench.models.weights import save_weights
from gliobench.planning import draw_up
from gliobench.registry import find_model
from gliobench.results.environment import describe_environment
from gliobench.results.folder import Run, RunFolder
from gliobench.results.leaderboard import leaderboard
from gliobench.results.pages import page_name
from gliobench.results.record import Plan, Result
from gliobench.scoring.pairs import compare_pairs
from gliobench.scoring.protocols import find_protocol
from gliobench.scoring.table import Scores, by_case_csv
from gliobench.task import FOLDS, find_task
from gliobench.training.learner import Learner
from gliobench.training.loop import Trainer
from gliobench.training.validation import validation_dice

RUNS = Path("runs")
MAX_SEED = 2**32 - 1

log = logging.getLogger(__name__)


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
) -> Run:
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
    """
    # Whatever can be wrong without the data is found before the data is read.
    chosen_model, chosen_task, chosen_device = find_model(model), find_task(task), pick_device(device)
    chosen_recipe = chosen_model.recipe(recipe, settings, default=chosen_task.recipe)
    find_protocol(chosen_task.protocol)
    with torch.device("meta"):
        chosen_model.build(chosen_recipe.recipe.model).contract.check_patch(chosen_recipe.recipe.data.patch)
    for option, value, highest in (("fold", fold or 0, FOLDS - 1), ("seed", seed, MAX_SEED)):
        if not 0 <= value <= highest:
            raise InputError(f"--{option} must be from 0 to {highest}, not {value}.")

    started = time.perf_counter()
    cohort = gather(chosen_task, data, cache, jobs, partial)
    split = split_cases(chosen_task, {id: case.summary.scans_digest for id, case in cohort.cases.items()}, fold)
    plan = draw_up(chosen_model, chosen_task, chosen_recipe, cohort, split, seed)
    folder = RunFolder(Path(out) if out else RUNS / plan.name)
    plan, hardware = _resolve_precision(plan, folder, chosen_device)

    with folder.claimed_for(plan):
        log.info(
            f"{plan.model} on {plan.task.name}: recipe {plan.recipe_name}, fold {plan.fold}, seed {plan.seed}\n"
            f"{plan.cases.train:,} train, {plan.cases.val:,} val and {plan.cases.test:,} test cases"
        )
        if folder.result_file.exists():
            log.info("This run has already finished.")
        else:
            log.info(f"{hardware.describe()}, {hardware.precision}")
            _carry_out(plan, cohort, split, hardware, folder, jobs, time.perf_counter() - started)
        folder.checkpoint.unlink(missing_ok=True)

    board = RUNS / "leaderboard"
    leaderboard(folder.path, dir=board)
    return Run(folder.path, folder.result(), folder.scores(), board / page_name(plan.task.name))


def _resolve_precision(plan: Plan, folder: RunFolder, device: torch.device) -> tuple[Plan, Hardware]:
    """`auto` is resolved once: a run that resumes on other hardware keeps what it began with."""
    stored = folder.stored_plan()
    wishes = (plan.recipe.train.precision, stored.recipe.train.precision if stored else "auto")
    precision = next((wish for wish in wishes if wish != "auto"), fastest_precision(device))
    return plan.model_copy(update={"recipe": plan.recipe.at_precision(precision)}), Hardware(device, precision)


def _carry_out(
    plan: Plan,
    cohort: Cohort,
    split: Split,
    hardware: Hardware,
    folder: RunFolder,
    jobs: int | None,
    prepare_seconds: float,
) -> None:
    model, recipe, convention = find_model(plan.model), plan.recipe, cohort.convention
    train, val, test = ([cohort.cases[id] for id in split.cases(part)] for part in PARTS)
    write_whole(folder.split_file, by_case_csv(("part",), {case: [part] for case, part in split.parts.items()}))

    torch.manual_seed(plan.seed)
    network = hardware.place(model.build(recipe.model))
    predictor = Predictor(network, recipe, hardware)
    progress = Trainer(
        Learner(network, recipe, hardware),
        Sampler(train, convention, recipe, plan.seed, hardware),
        (lambda: validation_dice(predictor, val, convention)) if val else None,
        folder.checkpoint,
        folder.log_file,
    ).train()
    save_weights(network, folder.weights)

    trained = time.perf_counter()
    write_predictions([predictor], test, convention, folder.predictions)

    predicted = time.perf_counter()
    pairs = {
        each.case.id: (prediction_path(folder.predictions, each.case.id), each.case.label)
        for each in test
        if each.case.label
    }
    compared = compare_pairs(pairs, (convention, convention), find_protocol(plan.protocol), jobs)
    scores = Scores(plan.protocol, {case: each.comparison.scores for case, each in compared.items()})
    write_whole(folder.cases_file, scores.to_csv())

    seconds = {
        "prepare": prepare_seconds,
        "train": progress.seconds,
        "predict": predicted - trained,
        "score": time.perf_counter() - predicted,
    }
    cost = count(model, recipe.model)
    Result(
        **dict(plan),
        scores=scores.summary,
        params=cost.params,
        macs=cost.macs,
        steps=progress.step,
        weights_step=progress.best_step if recipe.train.keep == "best" else progress.step,
        weights_digest=file_digest(folder.weights),
        seconds={stage: round(taken, 3) for stage, taken in seconds.items()},
        peak_memory_bytes=hardware.peak_memory_bytes(),
        environment=describe_environment(hardware.describe()),
    ).write(folder.result_file)
