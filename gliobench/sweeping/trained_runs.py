"""A sweep over the inference settings of a run that is trained already."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch

from gliobench.config.recipe import AFTER_TRAINING
from gliobench.config.schema import Table, setting_text
from gliobench.config.task import Task, find_task, is_shipped
from gliobench.data.cohort import data_folder, task_subfolder
from gliobench.errors import InputError
from gliobench.io.files import PathLike, digest
from gliobench.models.registry import differences
from gliobench.pipeline.ensemble import Ensemble
from gliobench.results.folder import RUNS, RunFolder
from gliobench.results.run import Run
from gliobench.sweeping.job_queue import LOGS, CombinationRuns, JobQueue
from gliobench.sweeping.jobs import Job
from gliobench.sweeping.spec import SweepSpec


def queue_evaluations(queue: JobQueue, spec: SweepSpec, path: PathLike, tasks: Sequence[str]) -> list[CombinationRuns]:
    """Evaluate each fold of the run at `path` with each of the sweep's options, on its own task or on `tasks`."""
    run = Run.read(path)
    own_task = run.result.task
    if not tasks and not is_shipped(own_task):
        raise InputError(f"{run.folder} is of the task {own_task.name}, which is your own. Give its file with --task.")
    keys = [*spec.set, *(key for table in spec.options for key in table)]
    if retraining := [key for key in keys if not key.startswith(AFTER_TRAINING)]:
        raise InputError(f"This sweep changes {retraining[0]}, which needs training. With --run, none is done.")
    members = Ensemble(run, torch.device("cpu")).members
    grid = spec.replace(models=[run.result.title], tasks=list(tasks or [own_task.name]), recipes=None)
    rows = [CombinationRuns(combination, []) for combination in grid.combinations()]
    for row, (fold, member) in product(rows, zip(run.runs, members, strict=True)):
        changed = member.with_settings(spec.set | row.combination.options)
        settings = differences(member.method.recipe, changed.method.recipe)
        row.folders.append(_queue_evaluation(queue, fold, row.combination.task, settings))
    return rows


def _queue_evaluation(queue: JobQueue, run: Run, task_name: str, settings: Table) -> Path:
    """Returns the folder that holds the scores, or will."""
    task, own_data = find_task(task_name), RunFolder(run.folder).data()
    is_own_task = task.model_dump() == run.result.task.model_dump()
    data = own_data if is_own_task and not queue.data else _data_for(task, queue.data)
    if is_own_task and data == own_data and not settings:
        return run.folder
    identity = digest([run.result.weights_digest, settings, task.model_dump(), str(data)])
    folder = RUNS / f"{run.result.name}-eval-{identity[:8]}"
    if not RunFolder(folder).result_file.exists():
        flags = [f"--set={setting_text(*setting)}" for setting in settings.items()]
        flags += [f"--{flag}={value}" for flag, value in (("data", data), ("cache", queue.cache)) if value]
        if queue.partial:
            flags.append("--partial")
        command = ["evaluate", str(run.folder), task_name, *flags, f"--out={folder}"]
        queue.jobs[folder.name] = Job(folder.name, LOGS / f"{folder.name}.log", {folder: command})
    return folder


def _data_for(task: Task, given: PathLike | None) -> Path | None:
    return None if task.phantoms else (task_subfolder(task, given) or data_folder(given)).absolute()
