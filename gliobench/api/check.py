"""`gliobench check`: list every problem in a data folder or in a submission."""

from collections import Counter
from statistics import median

import numpy as np

from gliobench.config.task import find_task
from gliobench.data.cohort import Cohort, inspect_cohort
from gliobench.data.problems import CheckResult
from gliobench.errors import InputError, abridged, counted
from gliobench.io.files import PathLike
from gliobench.portal.uploads import check_upload


def check(
    task: PathLike,
    *,
    data: PathLike | None = None,
    zip: PathLike | None = None,
    partial: bool = False,
    cache: PathLike | None = None,
    jobs: int | None = None,
) -> CheckResult:
    """Check the data of `task` as `run` would or, given `zip`, an archive for that edition's portal.

    With `partial`, missing cases are not reported as a problem.
    """
    if zip is not None:
        if data is not None:
            raise InputError("Check either --data or --zip, one at a time.")
        return check_upload(str(task), zip, partial)
    cohort, problems = inspect_cohort(find_task(task), data, cache, jobs, partial)
    return CheckResult(len(cohort.cases), problems, _facts(cohort) if cohort.cases else {})


def _facts(cohort: Cohort) -> dict[str, str]:
    summaries = [prepared.summary for prepared in cohort.cases.values()]
    millilitres = [np.count_nonzero(prepared.tumour()) / 1000 for prepared in cohort.cases.values()]
    copies = len(summaries) - len({summary.scans_digest for summary in summaries})

    def tally(names: list[str]) -> str:
        return abridged([f"{name} ({count:,})" for name, count in Counter(names).most_common()], "; ", most=4)

    facts = {
        "Cases": f"{len(summaries):,} usable, of {counted(len(set(cohort.patients.values())), 'patient')}",
        "Copies": f"{copies:,} with the same scans as another case" if copies else "",
        "Grids": tally([summary.geometry.grid for summary in summaries]),
        "Groups": tally([group for group in cohort.manifest.groups.values() if group]),
        "Labels": str(cohort.convention),
        "Tumours": f"{min(millilitres):.1f} to {max(millilitres):.1f} ml, median {median(millilitres):.1f}",
        "Not enhancing": f"{sum(cohort.convention.enhancing not in summary.label_digests for summary in summaries):,}",
        "Cache": f"{cohort.cache_bytes / 1e6:,.0f} MB",
    }
    return {title: fact for title, fact in facts.items() if fact}
