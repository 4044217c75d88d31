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
    """Add a record for each of `runs`, generate the pages anew, and return their paths."""
    from filelock import FileLock  # a third of this module's import time

    results = board / "results"
    added = [record_of(run) for run in runs]
    results.mkdir(parents=True, exist_ok=True)
    with FileLock(results / ".lock"):  # runs that end together each get their row
        records = {path: Record.read(path) for path in results.glob("[!.]*.json")}
        homes = {_fingerprint(record): path for path, record in records.items()}  # adding a run twice leaves one
        new = {homes.get(key := _fingerprint(each), results / f"{each.name}-{key[:8]}.json"): each for each in added}
        files = _render(board, [record for _, record in sorted((records | new).items())])
        ours = {path for path in [*board.glob("*.md"), *board.glob(f"{FIGURES}/*.svg")] if _is_generated(path)}
        if theirs := [path for path in files if path.exists() and path not in ours]:
            raise InputError(f"{theirs[0]} is not a generated page, and would be lost. Give another --dir.")

        for path, record in new.items():
            record.write(path)
        for path, text in files.items():
            if path not in ours or path.read_bytes() != text.encode():
                write_atomically(path, text)
        for stale in ours - files.keys():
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
    own = (board / FILE_NAME).exists()
    published = read_published(board / FILE_NAME) if own else shipped_scores()
    costs = [_read_cost(path) for path in sorted(board.glob("costs/[!.]*.json"))]
    return {board / name: text for name, text in render_pages(records, published, costs, every_task=own).items()}


def _read_cost(path: Path) -> ProfileSummary:
    try:
        return ProfileSummary.model_validate(json.loads(path.read_bytes()))
    except ValueError:
        raise InputError(f"{path} is not what `gliobench profile --json` prints.") from None


def _is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(GENERATED.encode())
