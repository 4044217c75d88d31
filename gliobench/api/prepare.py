"""`gliobench prepare`: fill the cache ahead of a run."""

from gliobench.config.task import find_task
from gliobench.data.cohort import Cohort, load_cohort
from gliobench.io.files import PathLike


def prepare(
    task: PathLike,
    *,
    data: PathLike | None = None,
    cache: PathLike | None = None,
    jobs: int | None = None,
    partial: bool = False,
) -> Cohort:
    """Find, check and cache the cases of `task`. `run` does this automatically."""
    return load_cohort(find_task(task), data, cache, jobs, partial)
