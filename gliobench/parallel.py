"""Work ahead of a consumer, on threads. gzip, NumPy and the KD-tree all release the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from gliobench.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

# Past this many threads, the disk and the interpreter lock set the pace and memory only grows.
MOST_DEFAULT_JOBS = 16


class Launch(NamedTuple):
    """This process's place among those that torchrun started."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0


def launch() -> Launch:
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
    return Launch(*(int(os.environ[name]) for name in names)) if os.environ.keys() >= set(names) else Launch()


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_DEFAULT_JOBS)


def map_ahead(
    work: Callable[[T], R],
    items: Iterable[T],
    jobs: int | None = None,
    on_start: Callable[[], object] | None = None,
) -> Iterator[R]:
    """`map(work, items)` in order, at most two items per thread ahead, so that memory stays flat."""
    jobs = default_jobs() if jobs is None else jobs
    if jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {jobs}.")
    pool = ThreadPoolExecutor(jobs, initializer=on_start)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
