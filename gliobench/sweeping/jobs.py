"""Running each command in its own process, so that a crash or running out of memory ends only that command."""

import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

_ERROR_TAIL_LINES = 4


@dataclass
class Job:
    """One training run, and the evaluations of its weights."""

    name: str
    log: Path
    commands: dict[Path, list[str]] = field(default_factory=dict)
    """The arguments of each gliobench command, keyed by the folder that it writes."""


@dataclass(frozen=True)
class Failure:
    job: str
    reason: str
    log: Path | None = None
    terminated: bool = False


class Launcher:
    """Runs jobs from any number of threads, and can stop them all."""

    def __init__(self, threads: int) -> None:
        """`threads` is each run's share of the cores. Oversubscribed cores make parallel runs many times slower."""
        self._environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._stopping = False

    def run(self, job: Job, device: str) -> Failure | None:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        for arguments in job.commands.values():
            command = [sys.executable, "-P", "-m", "gliobench", *arguments, "--device", device]
            with self._lock, job.log.open("ab") as log:
                if self._stopping:
                    return Failure(job.name, "It was stopped.", terminated=True)
                start = log.tell()
                # In its own session the run gets only our signal. A second would end it before it saves a checkpoint.
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self._environment,
                    start_new_session=True,
                )
                self._running.add(process)
            status = process.wait()
            with self._lock:
                self._running.remove(process)
            if status:
                return Failure(job.name, _failure_reason(status, job.log, start), job.log, status == -signal.SIGTERM)
        return None

    def stop(self) -> None:
        """Ask every running job to save a checkpoint and exit, and start no more."""
        with self._lock:
            self._stopping = True
            for process in self._running:
                process.terminate()


def _failure_reason(status: int, log: Path, start: int) -> str:
    if status < 0:
        hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
        return f"It was ended by {signal.Signals(-status).name}{hint}."
    return "\n".join(log.read_bytes()[start:].decode(errors="replace").splitlines()[-_ERROR_TAIL_LINES:])
