"""`gliobench compare`: test whether the scores of runs differ significantly."""

from gliobench.analysis.comparison import Comparison, compare_sources
from gliobench.analysis.sources import read_sources
from gliobench.errors import InputError
from gliobench.io.files import PathLike


def compare(baseline: PathLike, *rivals: PathLike, partial: bool = False) -> Comparison:
    """Compare each of `rivals` with `baseline`, case by case.

    Each is a run, a folder of folds, a leaderboard record, a CSV file with a row per case, or a portal's result file.

    Args:
        partial: Compare only the cases that all inputs share. Without this, a missing case is an error.
    """
    if not rivals:
        raise InputError("Name at least two things to compare: runs, per-case CSV files or portal files.")
    return compare_sources(read_sources([baseline, *rivals]), partial)
