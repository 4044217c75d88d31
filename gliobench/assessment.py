"""The last stages, which training and evaluation share: label maps, scores, result, leaderboard."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from gliobench.cost import Cost
from gliobench.data.cohort import Cohort
from gliobench.data.splits import Split
from gliobench.files import write_whole
from gliobench.hardware import Hardware
from gliobench.inference.segmenter import Predictor, prediction_path, write_predictions
from gliobench.labels import CONVENTIONS
from gliobench.results.environment import describe_environment
from gliobench.results.folder import RunFolder
from gliobench.results.record import Plan, Result
from gliobench.scoring.metrics import Rules
from gliobench.scoring.pairs import compare_pairs, scores_of
from gliobench.scoring.protocols import find_protocol


@dataclass(frozen=True)
class Trained:
    """The networks to assess, and what it took to get them."""

    members: Iterable[Predictor]
    hardware: Hardware
    cost: Cost
    weights_digest: str
    steps: int
    weights_step: int
    seconds: dict[str, float]


def assess(plan: Plan, trained: Trained, cohort: Cohort, split: Split, folder: RunFolder, jobs: int | None) -> None:
    """Predict and score the test part, and finish the folder."""
    cases = [cohort.cases[case] for case in split.cases("test")]
    convention, protocol = CONVENTIONS[plan.labels], find_protocol(plan.protocol)
    wanted = [(each, prediction_path(folder.predictions, each.case.id)) for each in cases]
    started = time.perf_counter()
    write_predictions(trained.members, [(each, path) for each, path in wanted if not path.exists()], convention)

    predicted = time.perf_counter()
    pairs = {each.case.id: (path, each.case.label) for each, path in wanted if each.case.label}
    scores = scores_of(compare_pairs(pairs, (convention, cohort.convention), Rules(protocol), jobs), protocol)
    write_whole(folder.cases_file, scores.to_csv())

    seconds = trained.seconds | {"predict": predicted - started, "score": time.perf_counter() - predicted}
    Result(
        **dict(plan),
        scores=scores.summary,
        params=trained.cost.params,
        macs=trained.cost.macs,
        steps=trained.steps,
        weights_step=trained.weights_step,
        weights_digest=trained.weights_digest,
        seconds={stage: round(taken, 3) for stage, taken in seconds.items()},
        peak_memory_bytes=trained.hardware.peak_memory_bytes(),
        environment=describe_environment(trained.hardware.describe()),
    ).write(folder.result_file)
