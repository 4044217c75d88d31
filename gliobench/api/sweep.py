"""`gliobench sweep`: queue the unfinished runs of a sweep, run them, and tabulate the results."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch

from gliobench.config.schema import is_toml
from gliobench.config.task import find_task
from gliobench.errors import InputError, counted, missing_extra
from gliobench.io.files import PathLike
from gliobench.reporting.phrases import listed
from gliobench.results.folder import RunFolder
from gliobench.runtime.process_state import process_state_restored
from gliobench.sweeping.absent_data import tasks_without_data
from gliobench.sweeping.job_queue import LOGS, JobQueue
from gliobench.sweeping.jobs import Failure, Job
from gliobench.sweeping.local import run_locally, worker_devices
from gliobench.sweeping.spec import find_specs
from gliobench.sweeping.summary import SweepTable, summarise
from gliobench.sweeping.trained_runs import queue_evaluations

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    tables: dict[str, SweepTable]
    """The result tables, by title."""
    runs: list[Path]
    """The folders of all finished runs."""
    jobs: list[Job]
    """The jobs that were still unfinished when the sweep started."""
    failures: list[Failure]
    left_out: dict[str, str]
    """The tasks of a shipped sweep that there is no data for, each with the reason."""


def sweep(
    file: PathLike,
    *,
    data: PathLike | None = None,
    run: PathLike | None = None,
    models: Sequence[str] = (),
    tasks: Sequence[str] = (),
    recipes: Sequence[str] = (),
    folds: Sequence[int | Literal["all"]] = (),
    seeds: Sequence[int] = (),
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    cluster: Literal["slurm", "local"] | None = None,
    slurm: Mapping[str, Any] | None = None,
    partial: bool = False,
    cache: PathLike | None = None,
    dry_run: bool = False,
) -> Sweep:
    """Train every unfinished run of a sweep, under `./runs`. If one run fails, the others continue.

    A shipped sweep leaves out the tasks that there is no data for, and says so. Tasks that you name must have data.

    Args:
        file: A TOML file, or a name from `gliobench list sweeps`.
        data: The folder of scans. If it has a subfolder named after a task, that task uses the subfolder.
        run: Train nothing, and evaluate this finished run with each of the file's options.
        models, tasks, recipes, folds, seeds: These replace the values in the file.
        settings: Recipe keys for every run.
        workers: How many runs to train in parallel on this machine. Default: one per GPU, or one without a GPU.
        cluster: Submit the runs to `slurm`, or to submitit's `local` executor, and wait for them.
        slurm: submitit's parameters, such as `partition` and `timeout_min`.
        dry_run: Check and cache the data, and find the unfinished jobs, but run nothing.
    """
    if run and (models or recipes or folds or seeds):
        raise InputError("A run has its own model, recipe, folds and seed. Leave those out, or leave out --run.")
    overrides = {"models": models, "tasks": tasks, "recipes": recipes, "folds": folds, "seeds": seeds}
    specs = find_specs(
        file, {key: list(values) for key, values in overrides.items() if values} | {"set": dict(settings or {})}
    )
    if cluster and find_spec("submitit") is None:
        raise missing_extra("--cluster", "slurm")
    if (slurm and not cluster) or (workers is not None and (cluster or workers < 1)):
        raise InputError("Give either --workers, of at least 1, or --cluster with its --slurm parameters.")
    wanted = [find_task(task) for task in dict.fromkeys(task for spec in specs for task in spec.tasks)]
    is_toy = all(task.phantoms for task in wanted)
    devices = [] if cluster else worker_devices(device, workers, cpu_will_do=is_toy)

    left_out = {} if run or tasks or is_toml(file) else tasks_without_data(wanted, data)
    if left_out:
        log.warning(f"Leaving out {listed(list(left_out))}, for lack of data.")

    queue = JobQueue(data, cache, partial)
    with process_state_restored(torch.device("cpu")):  # planning builds each network, to check it
        rows = [queue_evaluations(queue, spec, run, tasks) if run else queue.add(spec, left_out) for spec in specs]
    folders = list(dict.fromkeys(folder for table in rows for row in table for folder in row.folders))
    jobs, failures = list(queue.jobs.values()), list(queue.failures.values())
    to_do = {folder for job in jobs for folder in job.commands}
    log.info(f"{counted(len(folders), 'run')}: {len(set(folders) - to_do):,} finished, {len(to_do):,} to do.")
    for failure in failures:
        log.warning(f"{failure.job} cannot start: {failure.reason}")

    if cluster and jobs and not dry_run:
        from gliobench.sweeping.cluster import run_on_cluster

        failures += run_on_cluster(jobs, cluster, device, slurm or {}, LOGS / "submitit")
    elif not dry_run and jobs:
        failures += run_locally(jobs, devices)
    tables = {spec.title or str(file): summarise(spec, spec_rows) for spec, spec_rows in zip(specs, rows, strict=True)}
    finished = [folder for folder in folders if RunFolder(folder).result_file.exists()]
    return Sweep(tables, finished, jobs, failures, left_out)
