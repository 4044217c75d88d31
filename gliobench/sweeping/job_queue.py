"""From the combinations of a sweep to the folders that they fill, and the jobs that are still to do."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from gliobench.config.recipe import AFTER_TRAINING
from gliobench.config.schema import Table, setting_text
from gliobench.data.cohort import Cohort, data_folder, load_cohort
from gliobench.errors import InputError
from gliobench.io.files import PathLike, digest
from gliobench.models.registry import differences
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.planning import Fold, check_fold, plan_training, training_splits
from gliobench.results.folder import RUNS, RunFolder
from gliobench.results.record import Plan
from gliobench.sweeping.jobs import Failure, Job
from gliobench.sweeping.spec import Combination, SweepSpec

LOGS = RUNS / "logs"


@dataclass(frozen=True)
class CombinationRuns:
    combination: Combination
    folders: list[Path]


@dataclass
class JobQueue:
    data: PathLike | None
    cache: PathLike | None
    partial: bool
    jobs: dict[str, Job] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    """Of combinations that cannot even start, by reason."""
    _cohorts: dict[str, Cohort | InputError] = field(default_factory=dict)

    def add(self, spec: SweepSpec) -> list[CombinationRuns]:
        folds: list[Fold] = [*spec.folds] if spec.folds else [None]
        for fold in folds:
            check_fold(fold)
        rows = []
        for combination in spec.combinations():
            try:
                rows.append(self._add_point(combination, spec, folds))
            except InputError as error:
                self.failures.setdefault(str(error), Failure(f"{combination.model} on {combination.task}", str(error)))
                rows.append(CombinationRuns(combination, []))
        return rows

    def _add_point(self, combination: Combination, spec: SweepSpec, folds: list[Fold]) -> CombinationRuns:
        # Options that change only how weights are used share one training, and each evaluate it.
        training = spec.set | {
            key: each for key, each in combination.options.items() if not key.startswith(AFTER_TRAINING)
        }
        experiments = [
            Experiment.of(combination.model, combination.task, combination.recipe, training, seed)
            for seed in spec.seeds
        ]
        model, default = experiments[0].method.model, experiments[0].task.recipe
        trained, full = (
            model.with_recipe(combination.recipe, each, default).recipe
            for each in (training, training | combination.options)
        )
        cohort, afterwards = self._cohort(combination.task, experiments[0]), differences(trained, full)

        shared = [*("--data", str(cohort.place)), *(["--cache", str(self.cache)] if self.cache else [])]
        shared += ["--partial"] * self.partial
        recipe, folders = ["--recipe", combination.recipe] if combination.recipe else [], []
        for experiment, fold in product(experiments, folds):
            for split in training_splits(experiment, cohort, fold):
                plan = plan_training(experiment, cohort, split)
                run = RUNS / plan.name
                if not _is_finished(run, plan):
                    which = ["--fold", str(plan.fold), "--seed", str(plan.seed)]
                    self._queue(
                        plan, run, ["run", combination.model, combination.task, *recipe, *which, *shared], training
                    )
                folders.append(RUNS / f"{plan.name}-eval-{digest(afterwards)[:6]}" if afterwards else run)
                if afterwards and not _is_evaluated(folders[-1], run, plan):
                    self._queue(plan, folders[-1], ["evaluate", str(run), combination.task, *shared], afterwards)
        return CombinationRuns(combination, list(dict.fromkeys(folders)))

    def _queue(self, plan: Plan, folder: Path, arguments: list[str], settings: Table) -> None:
        job = self.jobs.setdefault(plan.name, Job(plan.name, LOGS / f"{plan.name}.log"))
        job.commands[folder] = [
            *arguments,
            *(f"--set={setting_text(*each)}" for each in settings.items()),
            f"--out={folder}",
        ]

    def _cohort(self, name: str, experiment: Experiment) -> Cohort:
        """Checked and cached here, once, so that jobs neither race to do it nor queue only to fail."""
        if name not in self._cohorts:
            task, own = experiment.task, data_folder(self.data) / experiment.task.name
            try:
                data = None if task.phantoms else own if own.is_dir() else self.data
                self._cohorts[name] = load_cohort(task, data, self.cache, None, self.partial)
            except InputError as error:
                self._cohorts[name] = error
        if isinstance(cohort := self._cohorts[name], InputError):
            raise cohort
        return cohort


def _is_finished(run: Path, plan: Plan) -> bool:
    """A folder that holds something else is left for the job to report."""
    folder = RunFolder(run)
    return folder.result_file.exists() and folder.result().identity(resolved=False) == plan.identity(resolved=False)


def _is_evaluated(evaluation: Path, run: Path, plan: Plan) -> bool:
    folder = RunFolder(evaluation)
    is_done = folder.result_file.exists() and _is_finished(run, plan)
    return is_done and folder.result().weights_digest == RunFolder(run).result().weights_digest
