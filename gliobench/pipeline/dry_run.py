"""The time, memory and disk space that a run would need, estimated from a few of its steps."""

import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import torch

from gliobench.data.cache import CachedCase
from gliobench.data.splits import Split
from gliobench.inference.segmenter import Predictor, segment
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.planned_run import RunOptions, plan_training_runs
from gliobench.pipeline.planning import Fold
from gliobench.pipeline.stages import Stages
from gliobench.results.record import Plan
from gliobench.runtime import distributed
from gliobench.runtime.allocator import with_memory_reused
from gliobench.training.sampling import Sampler

TIMING_SECONDS = 5
MAX_TIMED_STEPS = 30
_WARM_UP_STEPS = 2  # not timed, since they also compile, choose kernels and allocate memory
# A checkpoint holds the weights and up to five more copies, and is on the disk twice while it is replaced.
_WEIGHTS_ON_DISK = 2 * 6
_PREDICTION_BYTES = 200_000


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    split: Split
    folder: Path
    hardware: str
    steps: int
    seconds_per_step: float
    seconds_per_case: float
    seconds: float
    """For training, validating and predicting, with no early stop."""
    peak_memory_bytes: int
    cache_bytes: int
    run_bytes: int
    """An upper bound on the size of the run folder."""
    folds: int
    """`seconds` and `run_bytes` are for one fold."""


def time_experiment(experiment: Experiment, fold: Fold, options: RunOptions) -> DryRun:
    """Prepare the data, then time a few steps and one prediction of the first fold. No run folder is written."""
    stages = Stages(options)
    cohort = stages.prepare(experiment.task)
    experiment = experiment.fitted_to(cohort)
    runs = plan_training_runs(experiment, cohort, fold, options)
    plan, cases, learner = runs[0].plan, runs[0].cases("train"), stages.learner(runs[0], experiment)
    recipe, hardware = learner.recipe, learner.hardware
    sampler = Sampler(cases, cohort.scheme, recipe, plan.seed, hardware)
    torch.backends.cudnn.benchmark = True  # as in training
    timings: list[float] = []
    for step in with_memory_reused(range(MAX_TIMED_STEPS)):
        batch, started = sampler.batch(step), time.perf_counter()
        learner.step(batch, learner.peak_learning_rate).item()
        timings.append(time.perf_counter() - started)
        if step >= _WARM_UP_STEPS and not distributed.any_rank(sum(timings[_WARM_UP_STEPS:]) < TIMING_SECONDS)[0]:
            break
    per_step = median(timings[_WARM_UP_STEPS:])
    per_case = _time_prediction(Predictor(learner.network, recipe, hardware), cases[0])

    steps = recipe.train.total_steps(len(cases))
    predictions = plan.cases.test + plan.cases.val * min(steps, recipe.train.validations)
    weight_bytes = sum(tensor.nbytes for tensor in learner.network.state_dict().values())
    return DryRun(
        plan=plan,
        split=runs[0].split,
        folder=runs[0].folder.path,
        hardware=hardware.describe(),
        steps=steps,
        seconds_per_step=per_step,
        seconds_per_case=per_case,
        seconds=steps * per_step + predictions * per_case / distributed.world_size(),
        peak_memory_bytes=hardware.peak_memory_bytes(),
        cache_bytes=cohort.cache_bytes,
        run_bytes=_WEIGHTS_ON_DISK * weight_bytes + _PREDICTION_BYTES * plan.cases.test,
        folds=len(runs),
    )


def _time_prediction(predictor: Predictor, case: CachedCase) -> float:
    """The first prediction includes cuDNN's search for kernels, so the second counts. A slow CPU makes only one."""
    for _ in range(2):
        started = time.perf_counter()
        segment([predictor], case)
        seconds = time.perf_counter() - started
        if predictor.hardware.device.type == "cpu" and seconds > TIMING_SECONDS:
            break
    return seconds
