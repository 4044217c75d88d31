"""The last stages, which training and evaluation share: label maps, scores, result."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gliobench import team
from gliobench.cost import Cost
from gliobench.data.cohort import Cohort
from gliobench.data.splits import Split
from gliobench.files import write_whole
from gliobench.hardware import Hardware
from gliobench.inference.segmenter import Predictor, write_predictions
from gliobench.labels import CONVENTIONS
from gliobench.results.checksums import finish
from gliobench.results.environment import describe_environment
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.results.record import Membership, Plan, Result
from gliobench.scoring.metrics import Rules
from gliobench.scoring.pairs import compare_pairs, scores_of
from gliobench.scoring.protocols import find_protocol
from gliobench.scoring.table import Scores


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


def write_cases(folder: RunFolder, cohort: Cohort, split: Split) -> None:
    memberships = {
        case: Membership(
            part=part,
            patient=cohort.patients[case],
            marks=cohort.marks[case],
            group=cohort.manifest.groups.get(case, ""),
            tumour_ml=cohort.cases[case].tumour_ml() if part == "test" else None,
        )
        for case, part in split.parts.items()
    }
    folder.write_cases(memberships, cohort.place)


def assess(plan: Plan, trained: Trained, cohort: Cohort, split: Split, folder: RunFolder, jobs: int | None) -> None:
    """Predict and score the test part, and finish the folder."""
    paths = {case: prediction_path(folder.predictions, case) for case in split.cases("test")}
    wanted = team.by_lead(lambda: [case for case, path in paths.items() if not path.exists()])
    started = time.perf_counter()
    write_predictions(trained.members, [(cohort.cases[case], paths[case]) for case in wanted], CONVENTIONS[plan.labels])
    predicted = time.perf_counter()

    def conclude() -> None:
        scores = score_predictions(plan, paths, cohort, jobs)
        write_whole(folder.cases_file, scores.to_csv())
        seconds = trained.seconds | {"predict": predicted - started, "score": time.perf_counter() - predicted}
        result = Result(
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
        )
        finish(folder, result)

    team.by_lead(conclude)


def score_predictions(plan: Plan, paths: dict[str, Path], cohort: Cohort, jobs: int | None) -> Scores:
    protocol = find_protocol(plan.protocol)
    pairs = {case: (path, label) for case, path in paths.items() if (label := cohort.cases[case].case.label)}
    conventions = (CONVENTIONS[plan.labels], cohort.convention)
    return scores_of(compare_pairs(pairs, conventions, Rules(protocol), jobs), protocol)
