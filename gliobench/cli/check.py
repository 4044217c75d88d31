from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.errors import InputError, abridged

_HEADINGS = {
    "rejected": "The portal would reject",
    "scored wrongly": "It would fail, or silently get a wrong score",
    "left out": "Missing",
}


def check(task: options.Edition, /, *, zip: Path, partial: bool = False) -> None:
    """Find everything in a submission that the portal would reject, or silently score wrongly.

    Args:
        zip: Anybody's zip or tar of label maps.
        partial: Missing cases are no problem.
    """
    report = gliobench.check(task, zip=zip, partial=partial)
    if report.ok:
        print(f"{zip} is fit to upload: {report.cases} cases.")
        return
    lines = [f"{zip} is not fit to upload."]
    for (outcome, cause), names in report.grouped().items():
        lines += [f"{_HEADINGS[outcome]} ({len(names)}): {cause}.", f"  {abridged(names)}"]
    raise InputError("\n".join([*lines, "`gliobench submit` makes a correct archive from the same maps."]))
