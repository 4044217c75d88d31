"""Running jobs through submitit: on Slurm, or with its local executor on this machine."""

import logging
import os
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from gliobench.errors import InputError
from gliobench.sweeping.jobs import Failure, Job, Launcher

# A job that reaches the timeout is requeued, so the timeout does not limit the length of a run.
# Slurm sends its warning signal early enough for the run to save a checkpoint.
_DEFAULTS = {"timeout_min": 24 * 60, "gpus_per_node": 1, "cpus_per_task": 8, "signal_delay_s": 180}
_GENERIC_PARAMETERS = {"timeout_min", "gpus_per_node", "cpus_per_task", "mem_gb"}
_MAX_REQUEUES = 1000
_SCHEDULER_WAIT_SECONDS = 300

log = logging.getLogger(__name__)


class _Task:
    """What submitit pickles. On pre-emption it calls `checkpoint` from a signal handler, and requeues the result."""

    def __init__(self, job: Job, device: str) -> None:
        self.job, self.device = job, device

    def __call__(self) -> Failure | None:
        outcome: list[Failure | None] = []

        def work() -> None:
            # Slurm may send its warning to every process of the job. The run inherits this mask, and so survives it.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})
            outcome.append(self._launcher.run(self.job, self.device))

        self._launcher = Launcher(threads=int(os.environ.get("SLURM_CPUS_PER_TASK", 0)))
        self._worker = threading.Thread(target=work)
        self._worker.start()
        while self._worker.is_alive():
            time.sleep(0.2)
        if outcome[0] and outcome[0].terminated:  # Slurm signals the run first, so wait for our own signal
            time.sleep(_SCHEDULER_WAIT_SECONDS)
        return outcome[0]

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        self._launcher.stop()
        self._worker.join()
        return submitit.helpers.DelayedSubmission(_Task(self.job, self.device))


def run_on_cluster(
    jobs: list[Job], cluster: str, device: str, requested: Mapping[str, Any], logs: Path
) -> list[Failure]:
    """Submit all jobs and wait for them. They keep running if this process exits."""
    defaults = _DEFAULTS | ({"gpus_per_node": 0} if device == "cpu" or cluster == "local" else {})
    # With `singleton`, jobs of the same name never run at once, so a resubmitted sweep waits for the earlier one.
    parameters = defaults | {"dependency": "singleton", **requested}
    try:
        executor = submitit.AutoExecutor(logs, cluster, slurm_max_num_timeout=_MAX_REQUEUES)
        executor.update_parameters(
            **{key if key in _GENERIC_PARAMETERS else f"slurm_{key}": value for key, value in parameters.items()}
        )
        submitted = []
        for job in jobs:
            executor.update_parameters(name=job.name)
            submitted.append(executor.submit(_Task(job, device)))
            log.info(f"Job {submitted[-1].job_id} is {job.name}. Its log is {job.log}")
    except (RuntimeError, ValueError, NameError) as error:
        raise InputError(f"Cannot submit to {cluster}: {error}") from None
    return [failure for job, handle in zip(jobs, submitted, strict=True) if (failure := _wait_for(job, handle))]


def _wait_for(job: Job, submitted: "submitit.Job[Failure | None]") -> Failure | None:
    try:
        return submitted.result()
    except (FailedJobError, UncompletedJobError):
        return Failure(job.name, f"Job {submitted.job_id} ended as {submitted.state}.", submitted.paths.stderr)
