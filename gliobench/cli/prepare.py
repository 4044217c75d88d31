import gliobench
from gliobench.cli import options
from gliobench.errors import counted


def prepare(
    task: options.Task,
    /,
    *,
    data: options.Data = None,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
    partial: options.Partial = False,
) -> None:
    """Find, check and cache a task's cases. `run` does this automatically."""
    cohort = gliobench.prepare(task, data=data, cache=cache, jobs=jobs, partial=partial)
    print(f"Cached {counted(len(cohort.cases), 'case')} from {cohort.folder}, in {cohort.cache_bytes / 1e6:,.1f} MB.")
    print(f"Labels: {cohort.scheme}")
