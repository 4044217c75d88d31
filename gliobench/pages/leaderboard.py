"""A leaderboard: a folder of records, and the pages generated from them."""

import json
from collections.abc import Sequence
from pathlib import Path

from gliobench.analysis.cases import CaseTable
from gliobench.analysis.published import FILE_NAME, read_published, shipped_scores
from gliobench.errors import InputError
from gliobench.files import PathLike, digest, write_whole
from gliobench.pages.board import FIGURES, GENERATED, Cost, page_name, render_pages
from gliobench.results.folder import RUNS, Run, RunFolder
from gliobench.results.folds import Outcome, run_folders
from gliobench.results.record import Record


def leaderboard(runs: PathLike | Sequence[PathLike] = (), *, dir: PathLike = "leaderboard") -> list[Path]:
    """Add finished `runs` to the leaderboard in `dir`, generate its pages anew, and return their paths."""
    from filelock import FileLock  # a third of this module's import time

    board = Path(dir)
    results = board / "results"
    added = [record_of(RunFolder(path)) for path in run_folders(runs)]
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
                write_whole(path, text)
        for stale in ours - files.keys():
            stale.unlink()
    return [path for path in files if path.suffix == ".md"]


def publish(folder: RunFolder) -> Run:
    """Give a finished run its row under `./runs`."""
    board, result = RUNS / "leaderboard", folder.result()
    leaderboard(folder.path, dir=board)
    return Run(folder.path, result, folder.scores(), board / page_name(result.task.name))


def record_of(folder: RunFolder) -> Record:
    result, scores = folder.result(), folder.scores()
    return Record(
        **dict(result),
        intervals=CaseTable.of(scores.cases, Outcome([folder]).patients).intervals,
        per_case=None if result.task.private else scores.cases,
        official=folder.official(),
    )


def _fingerprint(record: Record) -> str:
    return digest([record.identity(), record.weights_digest])


def _render(board: Path, records: list[Record]) -> dict[Path, str]:
    own = (board / FILE_NAME).exists()
    published = read_published(board / FILE_NAME) if own else shipped_scores()
    costs = [_read_cost(path) for path in sorted(board.glob("costs/[!.]*.json"))]
    return {board / name: text for name, text in render_pages(records, published, costs, every_task=own).items()}


def _read_cost(path: Path) -> Cost:
    try:
        return Cost.model_validate(json.loads(path.read_bytes()))
    except ValueError:
        raise InputError(f"{path} is not what `gliobench profile --json` prints.") from None


def _is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(GENERATED.encode())
