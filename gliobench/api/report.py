"""`gliobench report`: one HTML page of a run or of several methods, and the tables, figures and text of a paper."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from gliobench.config.schema import is_toml
from gliobench.data.cohort import task_subfolder
from gliobench.errors import InputError, abridged, counted
from gliobench.io.files import PathLike
from gliobench.reporting.entries import read_entries
from gliobench.reporting.report import Section, write_report
from gliobench.reporting.study import Study
from gliobench.sweeping.spec import shipped_sweeps

log = logging.getLogger(__name__)


def report(
    run: PathLike,
    *rivals: PathLike,
    out: PathLike | None = None,
    export: PathLike | None = None,
    names: Sequence[str] = (),
    data: PathLike | None = None,
    cache: PathLike | None = None,
    patient_data: bool = False,
    slices: bool = True,
    partial: bool = False,
    tasks: Sequence[str] = (),
    recipes: Sequence[str] = (),
    folds: Sequence[int | Literal["all"]] = (),
    seeds: Sequence[int] = (),
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write the report of one method, or of several side by side, and return its path.

    Each source is anything that `compare` takes, or a sweep. Every method is tested against the first.

    Args:
        out: Default: `report.html` in a single run's folder, else in `export`, else in the current folder.
        export: A folder for each table, figure and text by itself.
        names: What to call the methods, in their order.
        data: The scans. Default: the folder that the run used, or for a sweep as in `sweep`.
        patient_data: Show a private task's case IDs, scans and small groups.
        slices: Show the best, median and worst case. This reads their scans and predictions.
        partial: Use only the cases that all sources share. For a sweep, as in `sweep`.
        tasks, recipes, folds, seeds, settings: What `sweep` was given, so that the same runs are found.
    """
    sources = [Path(source) for source in (run, *rivals)]
    is_one_run = not rivals and Path(run).is_dir()
    path = Path(out) if out else Path(run if is_one_run else export or "", "report.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {path}. It must name an .html file.")
    if export and Path(export).is_file():
        raise InputError(f"--export is {export}, which is a file. It must name a folder.")
    overrides = {"tasks": tasks, "recipes": recipes, "folds": folds, "seeds": seeds, "settings": settings}
    if any(overrides.values()) and not any(map(_is_sweep, sources)):
        raise InputError("--task, --recipe, --fold, --seed and --set find the runs of a sweep, and no source is one.")

    options = overrides | {"data": data, "cache": cache, "partial": partial}
    swept = {source: _studies_of_sweep(source, options) for source in sources if _is_sweep(source)}
    studies = swept[sources[0]] if swept and not (rivals or names) else [_one_study(sources, swept, names, partial)]
    sections = [
        Section.of(study, _scans_of(study, data, bool(swept)), cache, patient_data, slices) for study in studies
    ]
    write_report(sections, sections[0].title if len(sections) == 1 else Path(run).stem, path, export)
    return path


def _is_sweep(source: Path) -> bool:
    return not source.is_dir() and (is_toml(source) or str(source).lower() in shipped_sweeps())


def _studies_of_sweep(file: Path, options: dict[str, Any]) -> list[Study]:
    from gliobench.api.sweep import sweep  # only now, since planning a sweep loads torch

    planned = sweep(file, dry_run=True, **options)
    if planned.failures:
        raise InputError(f"{planned.failures[0].reason}\nGive `report` the options that `sweep` had.")
    tables = planned.tables
    # A sweep without a title goes by its path, which a report must not show.
    titles = {title: file.stem if title == str(file) else title for title in tables}
    studies = [study for title, table in tables.items() for study in table.studies(titles[title])]
    if not studies:
        raise InputError(f"No run of {file} has finished under ./runs. Give `report` the options that `sweep` had.")
    if planned.jobs:
        log.warning(f"Left out, since they have not finished: {abridged([job.name for job in planned.jobs], most=3)}.")
    return studies


def _one_study(sources: list[Path], swept: dict[Path, list[Study]], names: Sequence[str], partial: bool) -> Study:
    if several := [source for source, studies in swept.items() if len(studies) > 1]:
        raise InputError(f"{several[0]} makes several tables, so it takes neither other sources nor --name.")
    paths = [source for source in sources if source not in swept]
    if absent := [path for path in paths if not path.exists()]:
        raise InputError(f"{absent[0]} is not a run folder, a file of scores or a sweep: it does not exist.")
    others = iter(read_entries(paths))
    entries = [
        entry for source in sources for entry in (swept[source][0].entries if source in swept else [next(others)])
    ]
    if names:
        if len(names) != len(entries) or not all(name.strip() for name in names):
            raise InputError(f"Give --name once for each of the {counted(len(entries), 'method')}, or not at all.")
        entries = [replace(entry, name=name) for entry, name in zip(entries, names, strict=True)]
    unfinished = [name for (study,) in swept.values() for name in study.unfinished]
    return Study.of(entries, partial=partial, unfinished=unfinished)


def _scans_of(study: Study, data: PathLike | None, from_sweep: bool) -> PathLike | None:
    return (task_subfolder(study.results[0].task, data) or data) if data and from_sweep else data
