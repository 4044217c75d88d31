"""What a run would take, measured on a few of its own steps."""

import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from gliobench import team
from gliobench.data.cohort import Cohort
from gliobench.data.sampling import Sampler
from gliobench.data.splits import Split
from gliobench.inference.segmenter import Predictor, segment
from gliobench.memory import with_memory_reused
from gliobench.results.record import Plan
from gliobench.training.learner import Learner

TIMING_SECONDS = 5
MOST_TIMED_STEPS = 30
_WARM_UP_STEPS = 2  # which also compile, choose kernels and allocate memory
# A checkpoint holds the weights and up to four more copies, and stands twice on the disk while it is replaced.
_WEIGHTS_ON_DISK = 2 * 5
_PREDICTION_BYTES = 200_000


@dataclass(frozen=True)
class Forecast:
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
    """At most."""
    folds: int = 1
    """The time and the run's bytes are for each of them."""


def forecast(plan: Plan, learner: Learner, cohort: Cohort, split: Split, folder: Path) -> Forecast:
    recipe, hardware = learner.recipe, learner.hardware
    cases = [cohort.cases[case] for case in split.cases("train")]
    sampler = Sampler(cases, cohort.convention, recipe, plan.seed, hardware)
    timings: list[float] = []
    for step in with_memory_reused(range(MOST_TIMED_STEPS)):
        batch, started = sampler.batch(step), time.perf_counter()
        learner.step(batch, recipe.optimizer.lr).item()
        timings.append(time.perf_counter() - started)
        if step >= _WARM_UP_STEPS and not team.anyone(sum(timings[_WARM_UP_STEPS:]) < TIMING_SECONDS)[0]:
            break
    started = time.perf_counter()
    segment([Predictor(learner.network, recipe, hardware)], cases[0])
    per_case, per_step = time.perf_counter() - started, median(timings[_WARM_UP_STEPS:])

    steps = recipe.train.total_steps(len(cases))
    predictions = plan.cases.test + plan.cases.val * min(steps, recipe.train.validations)
    weights = sum(each.nbytes for each in learner.network.state_dict().values())
    return Forecast(
        plan=plan,
        split=split,
        folder=folder,
        hardware=hardware.describe(),
        steps=steps,
        seconds_per_step=per_step,
        seconds_per_case=per_case,
        seconds=steps * per_step + predictions * per_case / team.size(),
        peak_memory_bytes=hardware.peak_memory_bytes(),
        cache_bytes=cohort.cache_bytes,
        run_bytes=_WEIGHTS_ON_DISK * weights + _PREDICTION_BYTES * plan.cases.test,
    )
