from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_facts
from gliobench.errors import InputError, abridged, counted

_HEADINGS = {
    "rejected": "The portal would reject",
    "scored wrongly": "Scoring would fail, or silently give a wrong score",
    "left out": "Missing",
}


def check(
    task: options.Task,
    /,
    *,
    data: options.Data = None,
    zip: Path | None = None,
    partial: bool = False,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
) -> None:
    """Find every problem in a data folder, or in a submission.

    Args:
        zip: A zip or tar of label maps, made by any tool, to check against the rules of the edition's portal.
            Where the edition has no official list of cases, give its validation scans as `--data` too.
        partial: Do not report missing cases as a problem.
    """
    report = gliobench.check(task, data=data, zip=zip, partial=partial, cache=cache, jobs=jobs)
    print_facts(report.facts)
    for note in report.notes:
        print(f"Note: {note}")
    if report.ok:
        verdict = "Nothing would stop a run, but see the notes above." if report.notes else "No problems."
        print(f"{zip} is fit to upload: {counted(report.cases, 'case')}." if zip else verdict)
        return
    lines = [f"{zip} is not fit to upload." if zip else "The data has problems that would stop a run."]
    for (outcome, cause), names in report.grouped().items():
        if outcome == "unusable":
            lines.append(cause)
        else:
            lines += [f"{_HEADINGS[outcome]} ({len(names):,}): {cause}.", f"  {abridged(names, most=20)}"]
    if zip:
        lines.append("`gliobench submit` makes a correct archive from the same maps.")
    elif any(problem.outcome == "left out" for problem in report.problems):
        lines.append("--partial accepts missing cases, and marks the result as not comparable.")
    raise InputError("\n".join(lines))
