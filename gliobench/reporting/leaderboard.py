"""A leaderboard: a folder of records, and the pages generated from them."""

import json
from collections.abc import Sequence
from pathlib import Path

from gliobench.analysis.cases import CaseTable
from gliobench.analysis.published import FILE_NAME, read_published, shipped_scores
from gliobench.errors import InputError
from gliobench.io.files import digest, write_atomically
from gliobench.reporting.leaderboard_pages import FIGURES, GENERATED, ProfileSummary, render_pages
from gliobench.results.folder import RunFolder
from gliobench.results.record import Record
from gliobench.results.run import LOCAL_LEADERBOARD, Run


def update_leaderboard(board: Path, runs: Sequence[Run]) -> list[Path]:
    """Add a record for each of `runs`, regenerate the pages, and return their paths."""
    from filelock import FileLock  # imported here because it would be a third of this module's import time

    results = board / "results"
    added = [record_of(run) for run in runs]
    results.mkdir(parents=True, exist_ok=True)
    with FileLock(results / ".lock"):  # so that runs that finish at the same time all get their row
        records = {path: Record.read(path) for path in results.glob("[!.]*.json")}
        # A run that is added twice overwrites its own record.
        known_paths = {_fingerprint(record): path for path, record in records.items()}
        new = {}
        for record in added:
            fingerprint = _fingerprint(record)
            new[known_paths.get(fingerprint, results / f"{record.name}-{fingerprint[:8]}.json")] = record
        files = _render(board, [record for _, record in sorted((records | new).items())])
        generated = {path for path in [*board.glob("*.md"), *board.glob(f"{FIGURES}/*.svg")] if _is_generated(path)}
        if foreign_files := [path for path in files if path.exists() and path not in generated]:
            raise InputError(f"{foreign_files[0]} is not a generated page, and would be lost. Give another --dir.")

        for path, record in new.items():
            if records.get(path) != record:
                record.write(path)
        for path, text in files.items():
            if path not in generated or path.read_bytes() != text.encode():
                write_atomically(path, text)
        for stale in generated - files.keys():
            stale.unlink()
    return [path for path in files if path.suffix == ".md"]


def publish(folder: Path) -> Run:
    """Give the finished run in `folder` its row in the leaderboard under `./runs`."""
    run = Run.read(folder)
    update_leaderboard(LOCAL_LEADERBOARD, [run])
    return run


def record_of(run: Run) -> Record:
    return Record(
        **dict(run.result),
        intervals=CaseTable.of(run.scores.cases, run.patients).intervals,
        per_case=None if run.result.task.private else run.scores.cases,
        official=RunFolder(run.folder).official(),
    )


def _fingerprint(record: Record) -> str:
    return digest([record.identity(), record.weights_digest])


def _render(board: Path, records: list[Record]) -> dict[Path, str]:
    has_own_published = (board / FILE_NAME).exists()
    published = read_published(board / FILE_NAME) if has_own_published else shipped_scores()
    costs = [_read_cost(path) for path in sorted(board.glob("costs/[!.]*.json"))]
    pages = render_pages(records, published, costs, every_task=has_own_published)
    return {board / name: text for name, text in pages.items()}


def _read_cost(path: Path) -> ProfileSummary:
    try:
        return ProfileSummary.model_validate(json.loads(path.read_bytes()))
    except ValueError:
        raise InputError(f"{path} is not what `gliobench profile --json` prints.") from None


def _is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(GENERATED.encode())
