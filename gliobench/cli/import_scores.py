from pathlib import Path

import gliobench
from gliobench.cli.display import print_facts, print_scores


def import_scores(
    run: list[Path],
    file: Path,
    /,
    *,
    name: str | None = None,
    edition: str | None = None,
    data: Path | None = None,
    partial: bool = False,
    replace: bool = False,
) -> None:
    """Record a portal's result file as the official validation score of what was submitted.

    Args:
        run: What `submit` was given: a run, several as an ensemble, a package, or label maps.
        name: What to call the row of anything but a single run.
        file: The portal's CSV, or the zip that holds it.
        edition: The edition that it was submitted to, if the file's cases and columns fit more than one.
        data: The validation scans, to find missing cases where the edition has no official list.
        partial: Accept a file that lacks some of the validation cases.
        replace: Overwrite the scores that the run already has for this edition, if they differ.
    """
    imported = gliobench.import_scores(
        run, file, name=name, edition=edition, data=data, partial=partial, replace=replace
    )
    print_facts({"Stored in": str(imported.file), "Leaderboard": str(imported.leaderboard_page)})
    print()
    print_scores(imported.scores)
