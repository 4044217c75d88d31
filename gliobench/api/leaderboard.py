"""`gliobench leaderboard`: add runs to a leaderboard in any folder."""

from collections.abc import Sequence
from pathlib import Path

from gliobench.io.files import PathLike
from gliobench.reporting.leaderboard import update_leaderboard
from gliobench.results.run import Run, run_folders


def leaderboard(runs: PathLike | Sequence[PathLike] = (), *, dir: PathLike = "leaderboard") -> list[Path]:
    """Add finished `runs` to the leaderboard in `dir`, regenerate its pages, and return their paths."""
    return update_leaderboard(Path(dir), [Run.read(folder) for folder in run_folders(runs)])
