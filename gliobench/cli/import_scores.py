from pathlib import Path

import gliobench
from gliobench.cli.display import print_scores


def import_scores(
    run: Path,
    file: Path,
    /,
    *,
    edition: str | None = None,
    data: Path | None = None,
    partial: bool = False,
    replace: bool = False,
) -> None:
    """Record a portal's result file as a run's official validation score.

    Args:
        run: The folder of the run that was submitted.
        file: The portal's CSV, or the zip that holds it.
        edition: The edition that it was submitted to, if the file's cases and columns fit more than one.
        data: The validation scans, to find missing cases where the edition has no official list.
        partial: Accept a file that lacks some of the validation cases.
        replace: Overwrite the scores that the run already has for this edition, if they differ.
    """
    imported = gliobench.import_scores(run, file, edition=edition, data=data, partial=partial, replace=replace)
    print(f"Stored in    {imported.file}")
    print(f"Leaderboard  {imported.leaderboard_page}\n")
    print_scores(imported.scores)
