from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from cyclopts import Parameter

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_facts
from gliobench.errors import InputError, abridged, counted

if TYPE_CHECKING:
    from gliobench.data.split_audit import SplitAudit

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
    split: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    partial: bool = False,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
) -> None:
    """Find every problem in a data folder, a submission or a split.

    Args:
        zip: A zip or tar of label maps, made by any tool, to check against the rules of the edition's portal.
            Where the edition has no official list of cases, give its validation scans as `--data` too.
        split: Find the held-out cases whose patient is trained on, in nnU-Net's `splits_final.json`, a MONAI data
            list, a `case,part` or `case,fold` table, or lists like `train.txt test.txt`. No scans are needed.
        partial: Do not report missing cases as a problem.
    """
    report = gliobench.check(task, data=data, zip=zip, split=split, partial=partial, cache=cache, jobs=jobs)
    print_facts(report.facts)
    for note in report.notes:
        print(f"Note: {note}")
    if split is not None:
        _conclude_audit(cast("SplitAudit", report))
        return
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


def _conclude_audit(audit: "SplitAudit") -> None:
    if audit.ok:
        print("No patient is in two parts of a fold.")
        return
    verdicts = []
    if audit.leaks:
        print("", *audit.leaks, sep="\n", flush=True)
        verdicts.append(f"The split leaks {len(audit.leaks):,} of {counted(audit.cases, 'held-out case')}.")
    if audit.unresolved:
        verdicts.append(
            f"Leaks cannot be ruled out for {counted(len(audit.unresolved), 'name')} whose patient is not known: "
            f"{abridged(audit.unresolved, most=20)}.\nUse the official IDs or, with a task of your own, give --data "
            "a manifest with the columns 'case' and 'patient'."
        )
    raise InputError("\n".join(verdicts))
