"""One HTML file that shows a run, and needs nothing beside it."""

import base64
import json
import logging
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from gliobench.analysis.cases import CaseTable
from gliobench.config.labels import CONVENTIONS
from gliobench.data.cohort import Cohort, some_cases
from gliobench.errors import InputError, counted
from gliobench.io.files import PathLike, write_atomically
from gliobench.reporting import cells, plots
from gliobench.reporting.breakdowns import cases_sheet, group_sheets, scores_sheet
from gliobench.reporting.commands import command
from gliobench.reporting.overlays import TISSUE_COLOURS, overlays
from gliobench.reporting.text_tables import TextTable
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.results.run import Run
from gliobench.runtime.progress import clock
from gliobench.scoring.table import MEAN_DICE

_PLOTTED = ("dice", "hd95", "sensitivity", "precision", "lesion_dice", "lesion_hd95")
_CURVES = {"loss": "Training loss", "val_dice": "Mean Dice on val"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Example:
    title: str
    case: str
    dice: float
    panels: dict[str, bytes]


def write_report(
    run: Run, path: Path, export: PathLike | None, data: PathLike | None, cache: PathLike | None, patient_data: bool
) -> None:
    first, scores = run.result, run.scores
    identified = patient_data or not first.task.private
    table = CaseTable.of(scores.cases, run.patients)
    ordered = [table.cases[index] for index in table.columns[MEAN_DICE].argsort(kind="stable")]
    chosen = {"Best": ordered[-1], "Median": ordered[len(ordered) // 2], "Worst": ordered[0]}

    sizes = {case: each.tumour_ml for case, each in run.test_cases.items() if each.tumour_ml is not None}
    cohort = _cohort(run, data, cache, list(chosen.values()) if sizes else ordered)
    sizes = sizes or ({case: each.tumour_ml() for case, each in cohort.cases.items()} if cohort else {})
    groups = group_sheets(table, run.test_cases, sizes)
    sheets = {"Scores": scores_sheet(table, scores.penalised), **groups}
    sheets |= {"Cases": cases_sheet(table, sizes)} if identified else {}

    names = table.cases if identified else ["a case"] * len(table.cases)
    logs = {fold.result.fold: _log_of(RunFolder(fold.folder)) for fold in run.runs}
    page = _template().render(
        title=f"{cells.model_name(first)} on {first.task.name}",
        result=first,
        facts=_facts(run, table),
        sheets=sheets,
        groups=list(groups),
        distributions=[plots.distribution(table, each, names) for each in _PLOTTED if f"{each}_wt" in table.columns],
        curves=[curve for key, title in _CURVES.items() if (curve := plots.learning_curve(logs, key, title))],
        examples=[_example(*each, run, table, cohort, identified) for each in chosen.items()] if cohort else [],
        identified=identified,
        tissues={tissue.name.capitalize(): colour for tissue, colour in TISSUE_COLOURS.items()},
    )
    write_atomically(path, page)
    if export:
        _export(sheets, Path(export))


def _cohort(run: Run, data: PathLike | None, cache: PathLike | None, cases: list[str]) -> Cohort | None:
    first, place = run.result, data or RunFolder(run.runs[0].folder).data()
    if not (place or first.task.phantoms):
        log.warning("The scans are not where the run had them, so there are no overlays. Give --data.")
        return None
    # A few cases may not show which labels the cohort uses, but the run has settled that.
    return some_cases(first.task.replace(labels=first.labels), place, cache, cases)


def _facts(run: Run, table: CaseTable) -> dict[str, str]:
    results, first = [fold.result for fold in run.runs], run.result
    folds = f"{len(results)}-fold cross-validation" if len(results) > 1 else f"fold {first.fold}"
    times = [each.seconds["train"] for each in results if "train" in each.seconds]
    versions = first.environment.versions
    return {
        "Cases": f"{counted(len(table.cases), 'test case')} of {counted(table.patients.count, 'patient')}, {folds}",
        "Protocol": first.protocol,
        "Recipe": f"{cells.recipe_name(first)}; seed {first.seed}",
        "Cost": f"{first.params:,} parameters, {first.macs / 1e9:,.1f} GMACs for one 4x128x128x128 input",
        "Training": f"{clock(sum(times))} on {first.environment.hardware}" if times else "elsewhere",
        "Software": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "Command": command(first, all_folds=len(results) > 1),
    }


def _log_of(folder: RunFolder) -> list[dict[str, float]]:
    try:
        return [json.loads(line) for line in folder.log_file.read_bytes().splitlines()]
    except FileNotFoundError:  # an evaluation
        return []
    except ValueError:
        raise InputError(f"{folder.log_file} is not the file that this run wrote. Restore it.") from None


def _example(title: str, case: str, run: Run, table: CaseTable, cohort: Cohort, identified: bool) -> _Example:
    folder = RunFolder(next(fold.folder for fold in run.runs if case in fold.scores.cases))
    conventions = (CONVENTIONS[run.result.labels], cohort.convention)
    panels = overlays(cohort.cases[case], prediction_path(folder.predictions, case), conventions, with_scan=identified)
    return _Example(title, case if identified else "", table.columns[MEAN_DICE][table.cases.index(case)], panels)


def _export(sheets: dict[str, TextTable], folder: Path) -> None:
    for title, sheet in sheets.items():
        for suffix in (".csv", ".tex"):
            sheet.export(folder / f"{_file_stem(title)}{suffix}")


def _file_stem(title: str) -> str:
    """With a prefix, so that an export into the run's folder leaves its cases.csv alone."""
    return f"table-{title.lower().replace(' ', '-')}"


def _data_url(content: bytes | str, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode() if isinstance(content, str) else content).decode()}"


def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"data_url": _data_url, "file_stem": _file_stem}
    return environment.from_string((files("gliobench.reporting") / "report.html").read_text(encoding="utf-8"))
