"""A leaderboard: a folder of records, and the pages generated from them."""

from collections.abc import Sequence
from pathlib import Path

from gliobench.errors import InputError
from gliobench.files import PathLike, digest, listed_paths, write_whole
from gliobench.results.folder import RUNS, Run, RunFolder
from gliobench.results.intervals import bootstrap_intervals
from gliobench.results.pages import GENERATED, page_name, render_pages
from gliobench.results.record import Record


def leaderboard(runs: PathLike | Sequence[PathLike] = (), *, dir: PathLike = "leaderboard") -> list[Path]:
    """Add finished `runs` to the leaderboard in `dir`, generate its pages anew, and return their paths."""
    from filelock import FileLock  # a third of this module's import time

    board = Path(dir)
    results = board / "results"
    added = {results / _file_name(record): record for record in map(_record, listed_paths(runs))}
    results.mkdir(parents=True, exist_ok=True)
    with FileLock(results / ".lock"):  # runs that end together each get their row
        records = {path: Record.read(path) for path in results.glob("[!.]*.json")} | added
        pages = {board / name: text for name, text in render_pages([records[p] for p in sorted(records)]).items()}
        ours = {path for path in board.glob("*.md") if path.read_bytes().startswith(GENERATED.encode())}
        if theirs := [path for path in pages if path.exists() and path not in ours]:
            raise InputError(f"{theirs[0]} is not a generated page, and would be lost. Give another --dir.")

        for path, record in added.items():
            record.write(path)
        for path, text in pages.items():
            write_whole(path, text)
        for stale in ours - pages.keys():
            stale.unlink()
    return list(pages)


def publish(folder: RunFolder) -> Run:
    """Give a finished run its row under `./runs`."""
    board, result = RUNS / "leaderboard", folder.result()
    leaderboard(folder.path, dir=board)
    return Run(folder.path, result, folder.scores(), board / page_name(result.task.name))


def _record(run: Path) -> Record:
    folder = RunFolder(run)
    result, scores = folder.result(), folder.scores()
    return Record(
        **dict(result),
        intervals=bootstrap_intervals(scores, {case: each.patient for case, each in folder.patients().items()}),
        per_case=None if result.task.private else scores.cases,
        official=folder.official(),
    )


def _file_name(record: Record) -> str:
    """Adding a run twice leaves one record, and different runs never share a name."""
    return f"{record.name}-{digest([record.identity(), record.weights_digest])[:8]}.json"
