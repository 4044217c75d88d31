"""A parallel `map` that prefetches: on threads, since gzip and NumPy release the GIL, or in processes."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from multiprocessing import current_process
from typing import Any, TypeVar

from gliobench.errors import InputError
from gliobench.runtime.allocator import keep_freed_memory

T = TypeVar("T")
R = TypeVar("R")

# With more threads than this, the disk and the GIL limit the speed, and only memory use grows.
MAX_DEFAULT_JOBS = 16
_ITEMS_PER_JOB = 2
_IDLE_SECONDS = 10  # an idle worker exits after this long, even if its parent was killed


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_DEFAULT_JOBS)


def map_ahead(
    work: Callable[[T], R], items: Iterable[T], jobs: int | None = None, on_start: Callable[[], object] | None = None
) -> Iterator[R]:
    """`map(work, items)` in order, on threads, at most two items per job ahead, so that memory stays flat."""
    jobs = _job_count(jobs)
    with ThreadPoolExecutor(jobs, initializer=on_start) as threads, _queue() as pending:
        for item in items:
            pending.append(threads.submit(work, item))
            if len(pending) > _ITEMS_PER_JOB * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_in_processes(
    work: Callable[[T], R], items: Iterable[T], jobs: int | None = None, on_start: Callable[[], object] | None = None
) -> Iterator[R]:
    """The same, for work that holds the GIL and has small results.

    This process is one of the jobs. It takes what the others have no room for, and so works while they start.
    """
    others = _job_count(jobs) - 1
    if not others or current_process().daemon:  # a pool's worker cannot start processes of its own
        yield from map_ahead(work, items, jobs, on_start)
        return
    with _process_pool(others) as pool, ThreadPoolExecutor(1, initializer=on_start) as here, _queue() as pending:
        for item in items:
            if sum(not future.done() for future in pending) < _ITEMS_PER_JOB * others:
                pending.append(pool.submit(work, item))
            else:
                pending.append(here.submit(work, item))
                wait([pending[-1]])
            while pending and pending[0].done():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _job_count(jobs: int | None) -> int:
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {jobs}.")
    return jobs or default_jobs()


@contextmanager
def _queue() -> Iterator[deque[Future[Any]]]:
    """What is still in it after an error is cancelled."""
    pending = deque[Future[Any]]()
    try:
        yield pending
    finally:
        for future in pending:
            future.cancel()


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
