"""From the points of a sweep to the folders that they fill, and the jobs that are still to do."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from gliobench.data.cohort import Cohort, data_folder, gather
from gliobench.errors import InputError
from gliobench.experiment import Experiment, Fold, check_fold
from gliobench.files import PathLike, digest
from gliobench.recipe import AFTER_TRAINING
from gliobench.registry import differences
from gliobench.results.folder import RUNS, RunFolder
from gliobench.results.record import Plan
from gliobench.schema import Table, setting_text
from gliobench.sweeping.grid import Grid, Point
from gliobench.sweeping.jobs import Failure, Job

LOGS = RUNS / "logs"


@dataclass(frozen=True)
class Row:
    point: Point
    folders: list[Path]


@dataclass
class Schedule:
    data: PathLike | None
    cache: PathLike | None
    partial: bool
    jobs: dict[str, Job] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    """Of points that cannot even start, by reason."""
    _cohorts: dict[str, Cohort | InputError] = field(default_factory=dict)

    def add(self, grid: Grid) -> list[Row]:
        folds: list[Fold] = [*grid.folds] if grid.folds else [None]
        for fold in folds:
            check_fold(fold)
        rows = []
        for point in grid.points():
            try:
                rows.append(self._add_point(point, grid, folds))
            except InputError as error:
                self.failures.setdefault(str(error), Failure(f"{point.model} on {point.task}", str(error)))
                rows.append(Row(point, []))
        return rows

    def _add_point(self, point: Point, grid: Grid, folds: list[Fold]) -> Row:
        # Options that change only how weights are used share one training, and each evaluate it.
        training = grid.set | {key: each for key, each in point.options.items() if not key.startswith(AFTER_TRAINING)}
        experiments = [Experiment.of(point.model, point.task, point.recipe, training, seed) for seed in grid.seeds]
        model, default = experiments[0].model, experiments[0].task.recipe
        trained, full = (
            model.recipe(point.recipe, each, default).recipe for each in (training, training | point.options)
        )
        cohort, afterwards = self._cohort(point.task, experiments[0]), differences(trained, full)

        shared = [*("--data", str(cohort.place)), *(["--cache", str(self.cache)] if self.cache else [])]
        shared += ["--partial"] * self.partial
        recipe, folders = ["--recipe", point.recipe] if point.recipe else [], []
        for experiment, fold in product(experiments, folds):
            for plan, _ in experiment.plans(cohort, fold):
                run = RUNS / plan.name
                if not _is_finished(run, plan):
                    split = ["--fold", str(plan.fold), "--seed", str(plan.seed)]
                    self._queue(plan, run, ["run", point.model, point.task, *recipe, *split, *shared], training)
                folders.append(RUNS / f"{plan.name}-eval-{digest(afterwards)[:6]}" if afterwards else run)
                if afterwards and not _is_evaluated(folders[-1], run, plan):
                    self._queue(plan, folders[-1], ["evaluate", str(run), point.task, *shared], afterwards)
        return Row(point, list(dict.fromkeys(folders)))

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
                self._cohorts[name] = gather(task, data, self.cache, None, self.partial)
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
