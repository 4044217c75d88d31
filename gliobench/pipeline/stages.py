"""The stages of a run. Under torchrun every process calls each of them, and only rank 0 writes."""

import logging
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

from gliobench.config.labels import find_scheme
from gliobench.config.probe import Probe
from gliobench.config.protocols import find_protocol
from gliobench.config.recipe import Precision
from gliobench.config.task import Task
from gliobench.data.cohort import Cohort, load_cohort
from gliobench.inference.cost import Cost, count_cost
from gliobench.inference.segmenter import Predictor, write_predictions
from gliobench.io.files import file_digest, write_atomically
from gliobench.models.probing import take_probe
from gliobench.models.weights import save_weights
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.outside_maps import maps_digest
from gliobench.pipeline.planned_run import PlannedRun, RunOptions
from gliobench.reporting.leaderboard import publish
from gliobench.results.checksums import finish
from gliobench.results.environment import describe_environment
from gliobench.results.folder import prediction_path
from gliobench.results.record import Membership, Plan, Result
from gliobench.results.run import Run, finish_cross_validation
from gliobench.runtime import distributed
from gliobench.runtime.device import Hardware, reset_peak_memory
from gliobench.scoring.metrics import Rules
from gliobench.scoring.pairs import score_pairs, scores_of
from gliobench.scoring.table import Scores
from gliobench.training.learner import Learner
from gliobench.training.logbook import Logbook
from gliobench.training.loop import Trainer
from gliobench.training.sampling import Sampler
from gliobench.training.validation import validation_dice

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedNetworks:
    """What training hands to the later stages: one network, or those of an ensemble."""

    predictors: Iterable[Predictor]
    hardware: Hardware
    cost: Cost
    weights_digest: str
    steps: int
    weights_step: int
    probe: Probe | None = None
    """The network's output on a fixed input."""
    compile_failed: bool = False


class Stages:
    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self._seconds: dict[str, float] = {}

    def prepare(self, task: Task) -> Cohort:
        """Find, check and cache the task's cases."""
        options = self.options
        with self._timing("prepare"):
            cohort = distributed.rank_zero_first(
                lambda: load_cohort(task, options.data, options.cache, options.jobs, options.partial)
            )
        log.info(f"Labels {cohort.scheme}, protocol {task.protocol}")
        return cohort

    def train(self, run: PlannedRun, experiment: Experiment) -> TrainedNetworks:
        recipe, folder, scheme = run.plan.recipe, run.folder, run.cohort.scheme
        learner, cost = self.learner(run, experiment), count_cost(experiment.method.model, recipe, experiment.anatomy)
        hardware = learner.hardware
        log.info(f"{hardware.describe()}, {hardware.precision}{', compiled' if learner.is_compiled else ''}")
        _write_split(run)
        _drop_stale_predictions(run)

        predictor, val_cases = Predictor(learner.network, recipe, hardware), run.cases("val")
        sampler = Sampler(run.cases("train"), scheme, recipe, run.plan.seed, hardware)
        validate = partial(validation_dice, predictor, val_cases, scheme) if val_cases else None
        logbook = Logbook(folder.log_file, folder.tensorboard if self.options.tensorboard else None)
        progress = Trainer(learner, sampler, validate, folder.checkpoint, logbook).train()
        self._seconds["train"] = progress.seconds

        distributed.on_rank_zero(lambda: save_weights(learner.network, folder.weights))
        return TrainedNetworks(
            predictors=[predictor],
            hardware=hardware,
            cost=cost,
            weights_digest=distributed.on_rank_zero(lambda: file_digest(folder.weights)),
            steps=progress.step,
            weights_step=progress.best_step if recipe.train.keep == "best" else progress.step,
            probe=take_probe(learner.network, recipe.data.patch),
            compile_failed=recipe.train.compile is True and not learner.is_compiled,
        )

    def learner(self, run: PlannedRun, experiment: Experiment) -> Learner:
        experiment.check_extensions(run.plan.recipe)
        reset_peak_memory(self.options.device)
        hardware = Hardware(self.options.device, cast(Precision, run.plan.recipe.train.precision))
        return Learner(
            experiment.network(run.plan.recipe),
            run.plan.recipe,
            hardware,
            find_unused_parameters=bool(run.plan.model_digest),
        )

    def use_trained(self, run: PlannedRun, ensemble: Ensemble) -> TrainedNetworks:
        """What an evaluation does in place of training."""
        reset_peak_memory(self.options.device)
        _write_split(run)
        members, results = ensemble.members, ensemble.results
        if results:
            self._seconds["train"] = sum(result.seconds["train"] for result in results)
        costs = [count_cost(member.method.model, member.method.recipe, member.scheme.anatomy) for member in members]
        return TrainedNetworks(
            predictors=ensemble,
            hardware=members[0].hardware(ensemble.device),
            cost=Cost(*map(sum, zip(*costs, strict=True))),
            weights_digest=ensemble.digest if len(members) > 1 else members[0].weights_digest,
            steps=sum(result.steps for result in results),
            weights_step=sum(result.weights_step for result in results),
        )

    def use_maps(self, run: PlannedRun, contents: Mapping[str, bytes]) -> tuple[TrainedNetworks, dict[str, Path]]:
        """What another system's label maps do in place of training and predicting. Its cost and steps are unknown."""
        _write_split(run)
        paths = {case: prediction_path(run.folder.predictions, case) for case in run.split.cases("test")}
        for case, path in paths.items():
            write_atomically(path, contents[case])
        hardware, own_digest = (
            Hardware(self.options.device, "float32"),
            maps_digest({case: contents[case] for case in paths}),
        )
        return TrainedNetworks([], hardware, Cost(0, 0, 0), own_digest, steps=0, weights_step=0), paths

    def predict(self, run: PlannedRun, trained: TrainedNetworks) -> dict[str, Path]:
        """Write a label map for each test case that has none yet, and return the paths of all."""
        paths = {case: prediction_path(run.folder.predictions, case) for case in run.split.cases("test")}
        missing = distributed.on_rank_zero(lambda: [case for case, path in paths.items() if not path.exists()])
        with self._timing("predict"):
            targets = [(run.cohort.cases[case], paths[case]) for case in missing]
            write_predictions(trained.predictors, targets, find_scheme(run.plan.labels))
        return paths

    @distributed.rank_zero_only
    def score(self, run: PlannedRun, label_maps: dict[str, Path]) -> Scores:
        with self._timing("score"):
            return score_predictions(run.plan, label_maps, run.cohort, self.options.jobs)

    @distributed.rank_zero_only
    def record(self, run: PlannedRun, trained: TrainedNetworks, scores: Scores) -> None:
        """Write the scores and the result, which finishes the run."""
        write_atomically(run.folder.cases_file, scores.to_csv())
        result = Result(
            **dict(run.plan.uncompiled() if trained.compile_failed else run.plan),
            scores=scores.summary,
            params=trained.cost.params,
            macs=trained.cost.macs,
            steps=trained.steps,
            weights_step=trained.weights_step,
            weights_digest=trained.weights_digest,
            network_probe=trained.probe,
            seconds={stage: round(seconds, 3) for stage, seconds in self._seconds.items()},
            peak_memory_bytes=trained.hardware.peak_memory_bytes(),
            environment=describe_environment(trained.hardware.describe()),
            checksummed=True,
        )
        finish(run.folder, result.judged())

    @distributed.rank_zero_only
    def publish(self, run: PlannedRun) -> Run:
        return publish(run.folder.path)

    @distributed.rank_zero_only
    def pool_folds(self, folder: Path, folds: list[Run]) -> Run:
        return finish_cross_validation(folder, folds)

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[stage] = time.perf_counter() - started


def score_predictions(plan: Plan, paths: dict[str, Path], cohort: Cohort, jobs: int | None) -> Scores:
    protocol = find_protocol(plan.protocol)
    pairs = {case: (path, label) for case, path in paths.items() if (label := cohort.cases[case].case.label)}
    schemes = (find_scheme(plan.labels), cohort.scheme)
    scored = score_pairs(pairs, schemes, Rules(protocol, protocol.regions(schemes[0])), jobs)
    for case in paths:  # the reference maps were read again just now, and the plan has the digest of the earlier ones
        cohort.cases[case].check_unchanged()
    return replace(scores_of(scored, protocol), patients=cohort.patients)


@distributed.rank_zero_only
def _write_split(run: PlannedRun) -> None:
    cohort = run.cohort
    memberships = {
        case: Membership(
            part=part,
            patient=cohort.patients[case],
            marks=cohort.patient_identifiers[case],
            group=cohort.manifest.groups.get(case, ""),
            tumour_ml=cohort.tumour_ml(case) if part == "test" else None,
        )
        for case, part in run.split.parts.items()
    }
    run.folder.write_cases(memberships, cohort.data_path)


@distributed.rank_zero_only
def _drop_stale_predictions(run: PlannedRun) -> None:
    """Without a checkpoint, training starts again, so any predictions are those of other weights."""
    if not run.folder.checkpoint.exists():
        shutil.rmtree(run.folder.predictions, ignore_errors=True)
