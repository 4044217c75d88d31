import gliobench
from gliobench.cli import options


def prepare(
    task: options.Task,
    /,
    *,
    data: options.Data = None,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
    partial: options.Partial = False,
) -> None:
    """Find, check and cache a task's cases. `run` does this by itself."""
    cohort = gliobench.prepare(task, data=data, cache=cache, jobs=jobs, partial=partial)
    print(f"{len(cohort.cases):,} cases from {cohort.folder} are cached, in {cohort.cache_bytes / 1e6:,.1f} MB.")
    print(f"Labels: {cohort.convention}")
