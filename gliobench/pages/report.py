"""One HTML file that shows a run, and needs nothing beside it."""

import base64
import json
import logging
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from gliobench.analysis.cases import CaseTable
from gliobench.data.cohort import Cohort, some_cases
from gliobench.errors import InputError, counted
from gliobench.files import PathLike, write_whole
from gliobench.labels import CONVENTIONS
from gliobench.pages import cells, plots
from gliobench.pages.breakdowns import cases_sheet, group_sheets, scores_sheet
from gliobench.pages.commands import command
from gliobench.pages.overlays import TISSUE_COLOURS, overlays
from gliobench.pages.sheets import Sheet
from gliobench.progress import clock
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.results.folds import Outcome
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


def report(
    run: PathLike,
    *,
    out: PathLike | None = None,
    export: PathLike | None = None,
    data: PathLike | None = None,
    cache: PathLike | None = None,
    patient_data: bool = False,
) -> Path:
    """Write the report of a run or a cross-validation, and return its path.

    Args:
        out: Default: `report.html` in the run's folder.
        export: A folder for the tables, as CSV and LaTeX.
        data: The scans, for the overlays. Default: where the run found them.
        patient_data: Show a private task's case IDs and scans.
    """
    outcome, path = Outcome.read(run), Path(out) if out else Path(run, "report.html")
    first, scores = outcome.results[0], outcome.scores
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {path}. It must name an .html file.")
    identified = patient_data or not first.task.private
    table = CaseTable.of(scores.cases, outcome.patients)
    ordered = [table.cases[index] for index in table.columns[MEAN_DICE].argsort(kind="stable")]
    chosen = {"Best": ordered[-1], "Median": ordered[len(ordered) // 2], "Worst": ordered[0]}

    sizes = {case: each.tumour_ml for case, each in outcome.tested.items() if each.tumour_ml is not None}
    cohort = _cohort(outcome, data, cache, list(chosen.values()) if sizes else ordered)
    sizes = sizes or ({case: each.tumour_ml() for case, each in cohort.cases.items()} if cohort else {})
    groups = group_sheets(table, outcome.tested, sizes)
    sheets = {"Scores": scores_sheet(table, scores.penalised), **groups}
    sheets |= {"Cases": cases_sheet(table, sizes)} if identified else {}

    names = table.cases if identified else ["a case"] * len(table.cases)
    logs = {result.fold: _log_of(folder) for folder, result in zip(outcome.folders, outcome.results, strict=True)}
    page = _template().render(
        title=f"{cells.model_name(first)} on {first.task.name}",
        result=first,
        facts=_facts(outcome, table),
        sheets=sheets,
        groups=list(groups),
        distributions=[plots.distribution(table, each, names) for each in _PLOTTED if f"{each}_wt" in table.columns],
        curves=[curve for key, title in _CURVES.items() if (curve := plots.learning_curve(logs, key, title))],
        examples=[_example(*each, outcome, table, cohort, identified) for each in chosen.items()] if cohort else [],
        identified=identified,
        tissues={tissue.name.capitalize(): colour for tissue, colour in TISSUE_COLOURS.items()},
    )
    write_whole(path, page)
    if export:
        _export(sheets, Path(export))
    return path


def _cohort(outcome: Outcome, data: PathLike | None, cache: PathLike | None, cases: list[str]) -> Cohort | None:
    first, place = outcome.results[0], data or outcome.folders[0].data()
    if not (place or first.task.phantoms):
        log.warning("The scans are not where the run had them, so there are no overlays. Give --data.")
        return None
    # A few cases may not show which labels the cohort uses, but the run has settled that.
    return some_cases(first.task.model_copy(update={"labels": first.labels}), place, cache, cases)


def _facts(outcome: Outcome, table: CaseTable) -> dict[str, str]:
    results, first = outcome.results, outcome.results[0]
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


def _example(title: str, case: str, outcome: Outcome, table: CaseTable, cohort: Cohort, identified: bool) -> _Example:
    folder = next(run for run in outcome.folders if case in run.scores().cases)
    conventions = (CONVENTIONS[outcome.results[0].labels], cohort.convention)
    panels = overlays(cohort.cases[case], prediction_path(folder.predictions, case), conventions, with_scan=identified)
    return _Example(title, case if identified else "", table.columns[MEAN_DICE][table.cases.index(case)], panels)


def _export(sheets: dict[str, Sheet], folder: Path) -> None:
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
    return environment.from_string((files("gliobench.pages") / "report.html").read_text(encoding="utf-8"))
