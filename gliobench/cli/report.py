from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import gliobench
from gliobench.cli import options


def report(
    run: Path,
    /,
    *rivals: Path,
    out: Path | None = None,
    export: Path | None = None,
    names: Annotated[list[str] | None, Parameter(name="--name")] = None,
    data: options.DataOfRun = None,
    cache: options.Cache = None,
    patient_data: bool = False,
    slices: Annotated[bool, Parameter(negative="--no-slices")] = True,
    partial: bool = False,
    tasks: Annotated[list[str] | None, Parameter(name="--task")] = None,
    recipes: Annotated[list[str] | None, Parameter(name="--recipe")] = None,
    folds: Annotated[list[str] | None, Parameter(name="--fold")] = None,
    seeds: Annotated[list[int] | None, Parameter(name="--seed")] = None,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
) -> None:
    """Write one HTML page of a run or of several methods, and a paper's tables, figures and methods.

    Args:
        run: A run, a folder of folds, a leaderboard record, a per-case CSV file, a portal's result file or a sweep.
        rivals: More of the same kinds. Each method is tested against the first.
        out: Default: `report.html` in a single run's folder, else in `--export`, else in the current folder.
        export: A folder for each table, figure and text by itself.
        names: What to call a method. Give it once for each, in their order.
        patient_data: Show a private task's case IDs, scans and small groups.
        slices: Show the best, median and worst case. This reads their scans and predictions.
        partial: Use only the cases that all sources share. For a sweep, as `sweep` had it.
        tasks: For a sweep, as `sweep` had it.
        recipes: For a sweep, as `sweep` had it.
        folds: For a sweep, as `sweep` had it.
        seeds: For a sweep, as `sweep` had it.
        settings: For a sweep, as `sweep` had it.
    """
    path = gliobench.report(
        run,
        *rivals,
        out=out,
        export=export,
        names=names or (),
        data=data,
        cache=cache,
        patient_data=patient_data,
        slices=slices,
        partial=partial,
        tasks=tasks or (),
        recipes=recipes or (),
        folds=[options.parse_fold(fold) for fold in folds or ()],
        seeds=seeds or (),
        settings=options.parse_settings(settings),
    )
    print(path)
