"""A parallel `map` that prefetches: on threads, since gzip and NumPy release the GIL, or in processes."""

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

# With more threads than this, the disk and the GIL limit the speed, and only memory use grows.
MAX_DEFAULT_JOBS = 16
_IDLE_SECONDS = 10  # an idle worker exits after this long, even if its parent was killed


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_DEFAULT_JOBS)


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
    if jobs == 1 or current_process().daemon:  # a pool's worker cannot start processes of its own
        in_processes = False
    pool = _process_pool(jobs) if in_processes else ThreadPoolExecutor(jobs, initializer=on_start)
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


def _process_pool(count: int) -> Executor:
    """Single-threaded workers from loky, which, unlike the standard library, neither forks nor reruns the script."""
    from loky import ProcessPoolExecutor

    pool: Executor = ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        initializer=_start_worker,
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"},
    )
    return pool


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    keep_freed_memory()
