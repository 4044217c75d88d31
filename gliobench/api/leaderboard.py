"""`gliobench leaderboard`: add runs to a leaderboard in any folder."""

from collections.abc import Sequence
from pathlib import Path

from gliobench.io.files import PathLike, listed_paths
from gliobench.reporting.leaderboard import update_leaderboard
from gliobench.results.folder import RunFolder
from gliobench.results.run import Run, run_folders


def leaderboard(runs: PathLike | Sequence[PathLike] = (), *, dir: PathLike = "leaderboard") -> list[Path]:
    """Add finished `runs` to the leaderboard in `dir`, regenerate its pages, and return their paths."""
    # An ensemble's portal scores are in a folder that is no run.
    submitted = {path: RunFolder(path).official() for path in listed_paths(runs) if not RunFolder(path).is_run}
    folders = [folder for folder in run_folders(runs) if not submitted.get(folder)]
    submissions = [official for officials in submitted.values() for official in officials if official.system]
    return update_leaderboard(Path(dir), [Run.read(folder) for folder in folders], submissions)
