"""Work ahead of a consumer: on threads, since gzip and NumPy release the interpreter lock, or in processes."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from multiprocessing import current_process
from typing import TypeVar

from gliobench.errors import InputError
from gliobench.runtime.allocator import keep_freed_memory

T = TypeVar("T")
R = TypeVar("R")

# Past this many threads, the disk and the interpreter lock set the pace and memory only grows.
MOST_DEFAULT_JOBS = 16
_IDLE_SECONDS = 10  # after which a worker ends, even if its parent was killed


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_DEFAULT_JOBS)


def map_ahead(
    work: Callable[[T], R],
    items: Iterable[T],
    jobs: int | None = None,
    on_start: Callable[[], object] | None = None,
    in_processes: bool = False,
) -> Iterator[R]:
    """`map(work, items)` in order, at most two items per job ahead, so that memory stays flat."""
    jobs = default_jobs() if jobs is None else jobs
    if jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {jobs}.")
    in_processes &= jobs > 1 and not current_process().daemon  # a pool's worker may start none of its own
    pool = _processes(jobs) if in_processes else ThreadPoolExecutor(jobs, initializer=on_start)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
        pool.shutdown()


def _processes(count: int) -> Executor:
    """Of one thread each. Unlike the standard library's, loky's neither fork nor run the user's script again."""
    from loky import ProcessPoolExecutor

    pool: Executor = ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        initializer=_start_worker,
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"},
    )
    return pool


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to answer
    keep_freed_memory()
