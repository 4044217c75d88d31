"""A leaderboard: a folder of records, and the pages generated from them."""

import json
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from gliobench.analysis.cases import CaseTable
from gliobench.analysis.pooling import grouped
from gliobench.analysis.published import FILE_NAME, read_published, shipped_scores
from gliobench.errors import InputError, abridged, bulleted
from gliobench.io.files import digest, write_atomically
from gliobench.io.locks import locked
from gliobench.reporting.leaderboard_pages import FIGURES, GENERATED, ProfileSummary, page_name, render_pages, task_of
from gliobench.reporting.text_tables import markdown_text
from gliobench.results.folder import RunFolder
from gliobench.results.record import PortalScores, Record, Stored
from gliobench.results.redaction import without_paths
from gliobench.results.run import LOCAL_LEADERBOARD, Run

S = TypeVar("S", bound=Stored)

_SUBMISSIONS = "submissions"

log = logging.getLogger(__name__)


class UnreadableRecordsError(InputError):
    """The leaderboard is up to date, except for these records."""


def update_leaderboard(board: Path, runs: Sequence[Run], submissions: Sequence[PortalScores] = ()) -> list[Path]:
    """Add a record for each of `runs` and `submissions`, regenerate the pages, and return their paths.

    A record that cannot be read is an error, but only once everything else is written.
    """
    results = board / "results"
    added = [record_of(run) for run in runs]
    results.mkdir(parents=True, exist_ok=True)
    with locked(results / ".lock"):  # so that runs that finish at the same time all get their row
        stored, problems = _read_all(results, Record)
        entries, entry_problems = _read_all(board / _SUBMISSIONS, PortalScores)
        new_entries = {board / _SUBMISSIONS / _file_name(official): official for official in submissions}
        entries, problems = entries | new_entries, problems | entry_problems
        records = {path: without_paths(record) for path, record in stored.items()}  # older records may hold paths
        # A run that is added twice overwrites its own record.
        known_paths = {_fingerprint(record): path for path, record in records.items()}
        for record in added:
            fingerprint = _fingerprint(record)
            records[known_paths.get(fingerprint, results / f"{record.name}-{fingerprint[:8]}.json")] = record
        unreadable = [path for path in problems if path not in records and path not in entries]
        files = _with_missing_rows_named(
            _render(board, [records[path] for path in sorted(records)], [entries[path] for path in sorted(entries)]),
            unreadable,
        )
        generated = {path for path in [*board.glob("*.md"), *board.glob(f"{FIGURES}/*.svg")] if _is_generated(path)}
        if foreign_files := [path for path in files if path.exists() and path not in generated]:
            raise InputError(f"{foreign_files[0]} is not a generated page, and would be lost. Give another --dir.")

        for path, record in records.items():
            if stored.get(path) != record:
                record.write(path)
        for path, official in new_entries.items():
            official.write(path)
        for path, text in files.items():
            if path not in generated or path.read_bytes() != text.encode():
                write_atomically(path, text)
        for stale in generated - files.keys():
            stale.unlink()
    if unreadable:
        raise UnreadableRecordsError(
            f"The pages in {board} are written, without the records that cannot be read:"
            f"{bulleted([problems[path] for path in unreadable])}Restore each, or remove it and add its run again."
        )
    return [path for path in files if path.suffix == ".md"]


def publish(folder: Path) -> Run:
    """Give the finished run in `folder` its row in the leaderboard under `./runs`."""
    run = Run.read(folder)
    _publish(folder, [run], [])
    return run


def publish_submission(folder: Path, official: PortalScores) -> Path:
    """The same for the portal's scores of an ensemble, which are in `folder`. Returns the page that has the row."""
    _publish(folder, [], [official])
    return LOCAL_LEADERBOARD / page_name(task_of(official))


def _publish(folder: Path, runs: list[Run], submissions: list[PortalScores]) -> None:
    """A run is complete without its row, so whatever is wrong with the leaderboard is only a warning here."""
    try:
        update_leaderboard(LOCAL_LEADERBOARD, runs, submissions)
    except UnreadableRecordsError as error:
        log.warning(str(error))
    except Exception as error:  # a record that parses can still hold values that no page can be made of
        retry = shlex.join(["gliobench", "leaderboard", str(folder), "--dir", str(LOCAL_LEADERBOARD)])
        log.warning(
            f"The run is saved, but {LOCAL_LEADERBOARD} could not be updated. {type(error).__name__}: {error}\n"
            f"Once that is put right, add its row with: {retry}"
        )


def record_of(run: Run) -> Record:
    by_patient = grouped(run.scores.cases, run.patients.__getitem__)
    return Record(
        **dict(without_paths(run.result)),
        intervals=CaseTable.of(run.scores.cases, run.patients).intervals,
        per_case=None if run.result.task.private else run.scores.cases,
        same_patient=[] if run.result.task.private else [cases for cases in by_patient.values() if len(cases) > 1],
        official=RunFolder(run.folder).official(),
    )


def _file_name(official: PortalScores) -> str:
    return f"{official.protocol}-{official.system.digest[:16] if official.system else ''}.json"


def _read_all(results: Path, kind: type[S]) -> tuple[dict[Path, S], dict[Path, str]]:
    """The records that can be read, and what is wrong with each of the others."""
    records, problems = {}, {}
    for path in sorted(results.glob("[!.]*.json")):
        try:
            records[path] = kind.read(path)
        except (InputError, OSError) as error:
            problems[path] = str(error) if str(path) in str(error) else f"{path}: {error}"
    return records, problems


def _with_missing_rows_named(files: dict[Path, str], unreadable: list[Path]) -> dict[Path, str]:
    """A damaged record does not say which task it was of, so every page says that it may lack a row."""
    names = markdown_text(abridged([path.name for path in unreadable]))
    notice = f"\n**Rows may be missing.** These records in results/ cannot be read: {names}\n" if unreadable else ""
    return {path: text + notice if path.suffix == ".md" else text for path, text in files.items()}


def _fingerprint(record: Record) -> str:
    return digest([record.identity(), record.weights_digest])


def _render(board: Path, records: list[Record], submissions: list[PortalScores]) -> dict[Path, str]:
    has_own_published = (board / FILE_NAME).exists()
    published = read_published(board / FILE_NAME) if has_own_published else shipped_scores()
    costs = [_read_cost(path) for path in sorted(board.glob("costs/[!.]*.json"))]
    notes = {path.stem: _read_note(path) for path in sorted(board.glob("tasks/[!.]*.md"))}
    figures = {f"{FIGURES}/{path.name}": path.read_text("utf-8", "replace") for path in board.glob(f"{FIGURES}/*.svg")}
    pages = render_pages(records, published, costs, has_own_published, submissions, notes, figures)
    return {board / name: text for name, text in pages.items()}


def _read_cost(path: Path) -> ProfileSummary:
    try:
        return ProfileSummary.model_validate(json.loads(path.read_bytes()))
    except ValueError:
        raise InputError(f"{path} is not what `gliobench profile --json` prints.") from None


def _read_note(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InputError(f"Cannot read {path}. Save it as UTF-8.") from None


def _is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(GENERATED.encode())
