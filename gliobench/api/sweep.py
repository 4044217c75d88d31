"""Running a sweep: queue what is not finished, carry it out, and tabulate."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch

from gliobench.errors import InputError, counted, missing_extra
from gliobench.io.files import PathLike
from gliobench.reporting.text_tables import TextTable
from gliobench.results.folder import RunFolder
from gliobench.runtime.process_state import process_state_restored
from gliobench.sweeping.job_queue import LOGS, JobQueue
from gliobench.sweeping.jobs import Failure, Job
from gliobench.sweeping.local import run_here, slots
from gliobench.sweeping.spec import find_specs
from gliobench.sweeping.summary import summarise

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    tables: dict[str, TextTable]
    """By title."""
    runs: list[Path]
    """The folders of all that are finished."""
    jobs: list[Job]
    """What there was to do."""
    failures: list[Failure]


def sweep(
    file: PathLike,
    *,
    data: PathLike | None = None,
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
    """Make every run of a sweep that is not finished, under `./runs`. A run that fails stops no other.

    Args:
        file: A TOML file, or a name from `gliobench list sweeps`.
        data: The folder of scans. Where it has a folder named after a task, that is the task's.
        tasks, recipes, folds, seeds: In place of the file's.
        settings: Recipe keys for every run.
        workers: Runs at once on this machine. Default: one for each GPU, or one.
        cluster: Submit the runs to `slurm`, or to submitit's `local` stand-in for it, and wait for them.
        slurm: submitit's parameters, such as `partition` and `timeout_min`.
        dry_run: Check and cache the data, and find what there is to do, but run nothing.
    """
    given = {"tasks": tasks, "recipes": recipes, "folds": folds, "seeds": seeds}
    specs = find_specs(file, {key: list(each) for key, each in given.items() if each} | {"set": dict(settings or {})})
    if cluster and find_spec("submitit") is None:
        raise missing_extra("--cluster", "slurm")
    if (slurm and not cluster) or (workers is not None and (cluster or workers < 1)):
        raise InputError("Give either --workers, of at least 1, or --cluster with its --slurm parameters.")
    devices = [] if cluster else slots(device, workers)

    queue = JobQueue(data, cache, partial)
    with process_state_restored(torch.device("cpu")):  # planning builds each network, to check it
        rows = [queue.add(spec) for spec in specs]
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
        failures += run_here(jobs, devices)
    tables = {spec.title or str(file): summarise(spec, own) for spec, own in zip(specs, rows, strict=True)}
    return Sweep(tables, [folder for folder in folders if RunFolder(folder).result_file.exists()], jobs, failures)
