"""`gliobench check`: list every problem in a data folder, a submission or a split."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from gliobench.config.labels import Tissue
from gliobench.config.task import Task, find_task
from gliobench.data.cohort import Cohort, inspect_cohort
from gliobench.data.problems import CheckResult
from gliobench.data.split_audit import audit_split
from gliobench.errors import InputError, abridged, counted
from gliobench.io.files import PathLike, listed_paths
from gliobench.portal.uploads import check_upload


def check(
    task: PathLike,
    *,
    data: PathLike | None = None,
    zip: PathLike | None = None,
    split: PathLike | Sequence[PathLike] | None = None,
    partial: bool = False,
    cache: PathLike | None = None,
    jobs: int | None = None,
) -> CheckResult:
    """Check the data of `task` as `run` would or, given `zip`, an archive for that edition's portal.

    With `zip`, `data` is the download of the validation scans. With `partial`, missing cases are not a problem.

    Given `split`, anybody's split file or several lists, find its leaks instead: the result is a `SplitAudit`. No scan
    is read, and `data` is needed only as the manifest that names the patients of a cohort of one's own.
    """
    if split is not None:
        if zip is not None:
            raise InputError("Give --zip or --split, one at a time.")
        return audit_split(find_task(task), listed_paths(split), data)
    if zip is not None:
        return check_upload(str(task), zip, partial, data)
    chosen_task = find_task(task)
    cohort, problems = inspect_cohort(chosen_task, data, cache, jobs, partial)
    return CheckResult(len(cohort.cases), problems, _facts(chosen_task, cohort) if cohort.cases else {}, cohort.notes)


def _facts(task: Task, cohort: Cohort) -> dict[str, str]:
    summaries = [prepared.summary for prepared in cohort.cases.values()]
    millilitres = [cohort.tumour_ml(case) for case in cohort.cases]
    copies = len(summaries) - len({summary.scans_digest for summary in summaries})

    enhancing = {value for value, tissue in cohort.scheme.meanings if tissue == Tissue.ENHANCING}

    def tally(names: list[str]) -> str:
        return abridged([f"{name} ({count:,})" for name, count in Counter(names).most_common()], "; ", most=4)

    facts = {
        "Cases": f"{len(summaries):,} usable, of {counted(len(set(cohort.patients.values())), 'patient')}",
        "Manifest": cohort.manifest.describe() if cohort.manifest.file else "",
        "Copies": f"{copies:,} with the same scans as another case" if copies else "",
        "Grids": tally([summary.geometry.grid for summary in summaries]),
        "Groups": tally([group for group in cohort.manifest.groups.values() if group]),
        "Labels": str(cohort.scheme),
        "Protocol": task.protocol,
        "Tumours": f"{min(millilitres):.1f} to {max(millilitres):.1f} ml, median {median(millilitres):.1f}",
        "Not enhancing": f"{sum(enhancing.isdisjoint(summary.label_digests) for summary in summaries):,}",
        "Cache": f"{cohort.cache_bytes / 1e6:,.0f} MB",
    }
    return {title: fact for title, fact in facts.items() if fact}
