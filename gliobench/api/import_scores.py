"""`gliobench import`: store a portal's scores with what was submitted."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from gliobench.data.cohort import data_folder
from gliobench.errors import InputError, abridged
from gliobench.io.files import PathLike
from gliobench.portal.editions import Portal, find_portal
from gliobench.portal.validation_sets import ValidationSet, validation_set
from gliobench.reporting.leaderboard import publish, publish_submission
from gliobench.results.checksums import add_checksum
from gliobench.results.record import PortalScores, checked_name
from gliobench.results.submitted import submitted
from gliobench.scoring.score_files import penalties, possible_editions, read_portal_file
from gliobench.scoring.table import Scores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported:
    scores: Scores
    file: Path
    leaderboard_page: Path


def import_scores(
    run: PathLike | Sequence[PathLike],
    file: PathLike,
    *,
    name: str | None = None,
    edition: str | None = None,
    data: PathLike | None = None,
    partial: bool = False,
    replace: bool = False,
) -> Imported:
    """Record the portal's result `file` as the official validation score of `run`.

    From 2023 to 2025 the portal returns two files, lesion-wise and whole-volume: import both, and they are joined.

    Args:
        run: What `submit` was given. Several runs, a cross-validation, a package or label maps get a row of their
            own, and no member is credited with their score.
        name: What that row is called.
        edition: The edition that it was submitted to, if the file's cases and columns fit more than one.
        data: The validation scans, to find missing cases where the edition has no official list.
        partial: Accept a file that lacks some of the validation cases.
        replace: Overwrite the scores that the run already has for this edition, if they differ.
    """
    folder, system = submitted(run, checked_name(name))
    cases = read_portal_file(Path(file)).cases
    portal = _portal_of(file, possible_editions(cases), edition)
    expected = validation_set(portal, data_folder(data) if data else None, cases)
    missing = _missing_cases(file, cases, expected)
    if missing and not partial:
        raise InputError(
            f"{expected.describe_gap(file, missing)}\n"
            "Its means are not comparable with others. Add --partial to record them as such."
        )

    path = folder.official_file(portal.edition)
    if path.exists() and not replace:
        stored = PortalScores.read(path).per_case
        if stored.keys() != cases.keys() or any(
            stored[case] | row != row | stored[case] for case, row in cases.items()
        ):
            raise InputError(
                f"{folder.path} already has other {portal.edition} scores. Add --replace to discard those."
            )
        cases = {case: stored[case] | row for case, row in cases.items()}
    joined = Scores(portal.edition, cases, penalties(cases), str(portal.scheme))
    official = PortalScores(
        protocol=joined.protocol, missing=len(missing), scores=joined.summary, per_case=cases, system=system
    )
    official.write(path)
    if system:
        return Imported(joined, path, publish_submission(folder.path, official))
    add_checksum(folder, path)
    return Imported(joined, path, publish(folder.path).leaderboard_page)


def _portal_of(file: PathLike, possible: list[str], stated: str | None) -> Portal:
    if stated is None and len(possible) > 1:
        raise InputError(f"{file} could be from {' or '.join(possible)}. Say which with --edition.")
    portal = find_portal(stated or possible[0])
    if portal.edition not in possible:
        raise InputError(f"{file} has the cases and columns of {' or '.join(possible)}, not of {portal.edition}.")
    return portal


def _missing_cases(file: PathLike, cases: Collection[str], expected: ValidationSet) -> list[str]:
    strays, portal = sorted(set(cases) - set(expected.cases)), expected.portal
    is_only_reported = portal.reported_cases and not expected.scans
    if strays and not is_only_reported:
        raise InputError(
            f"{file} has cases outside the validation set of {portal.edition}: {abridged(strays, most=3)}.\n"
            "Only scores on that set are recorded. `gliobench compare` reads this file as it is."
        )
    if strays or not expected.origin:  # what the portal has scored overrules a list from participants
        log.warning(f"No list says whether {file} lacks any case. To find out, give the validation scans as --data.")
        return []
    return expected.missing_from(cases)
