"""`gliobench import`: store a portal's scores with the run that was submitted."""

from dataclasses import dataclass
from pathlib import Path

from gliobench.errors import InputError, abridged
from gliobench.io.files import PathLike
from gliobench.portal.editions import find_portal
from gliobench.reporting.leaderboard import publish
from gliobench.results.checksums import add_checksum
from gliobench.results.folder import RunFolder
from gliobench.results.record import PortalScores
from gliobench.scoring.score_files import penalties, read_portal_file
from gliobench.scoring.table import Scores


@dataclass(frozen=True)
class Imported:
    scores: Scores
    file: Path
    leaderboard_page: Path


def import_scores(run: PathLike, file: PathLike, *, partial: bool = False, replace: bool = False) -> Imported:
    """Record the portal's result `file` as the official validation score of `run`.

    The 2023 portal returns two files, lesion-wise and legacy: import both, and they are joined.

    Args:
        partial: Accept a file that lacks some of the validation cases.
        replace: Overwrite the scores that the run already has for this edition, if they differ.
    """
    folder = RunFolder(Path(run))
    folder.result()
    scores = read_portal_file(Path(file))
    official = find_portal(scores.protocol).cases
    if scores.cases.keys().isdisjoint(official):
        raise InputError(f"{file} has cases of {scores.protocol} training. Expected the validation set.")
    if (missing := [case for case in official if case not in scores.cases]) and not partial:
        raise InputError(
            f"{file} lacks {len(missing)} of the {len(official)} validation cases: {abridged(missing, most=4)}.\n"
            "Its means are not comparable with others. Add --partial to record them as such."
        )

    cases, path = scores.cases, folder.official_file(scores.protocol)
    if path.exists() and not replace:
        stored = PortalScores.read(path).per_case
        if stored.keys() != cases.keys() or any(
            stored[case] | row != row | stored[case] for case, row in cases.items()
        ):
            raise InputError(f"{run} already has other {scores.protocol} scores. Add --replace to discard those.")
        cases = {case: stored[case] | row for case, row in cases.items()}
    joined = Scores(scores.protocol, cases, penalties(cases))
    PortalScores(protocol=joined.protocol, missing=len(missing), scores=joined.summary, per_case=cases).write(path)
    add_checksum(folder, path)
    return Imported(joined, path, publish(folder.path).leaderboard_page)
