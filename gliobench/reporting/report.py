"""A run's report, as one self-contained HTML file."""

import base64
import json
import logging
import math
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from gliobench.analysis.cases import CaseTable
from gliobench.config.labels import find_scheme, regions_in
from gliobench.config.protocols import find_protocol
from gliobench.data.cohort import Cohort, some_cases
from gliobench.errors import InputError, counted
from gliobench.io.files import PathLike, write_atomically
from gliobench.reporting import cells, plots
from gliobench.reporting.breakdowns import cases_table, group_tables, scores_table
from gliobench.reporting.commands import command
from gliobench.reporting.overlays import TISSUE_COLOURS, overlays
from gliobench.reporting.text_tables import TextTable
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.results.run import Run
from gliobench.runtime.progress import format_duration
from gliobench.scoring.table import HEADLINE_METRICS, MEAN_DICE, METRIC_TITLES, region_key

_PLOTTED = [metric for metric in METRIC_TITLES if metric in (*HEADLINE_METRICS, "sensitivity", "precision")]
_CURVES = {"loss": "Training loss", "val_dice": "Validation mean Dice"}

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
    first, scores, protocol = run.result, run.scores, find_protocol(run.result.protocol)
    show_patient_data = patient_data or not first.task.private
    table = CaseTable.of(scores.cases, run.patients)
    ordered = [table.cases[index] for index in table.worst_first()]
    # A case with nothing in either map may have no Dice, and has nothing to show.
    shown = ordered[: sum(not math.isnan(dice) for dice in table.columns[MEAN_DICE])]
    chosen = {"Best": shown[-1], "Median": shown[len(shown) // 2], "Worst": shown[0]} if shown else {}

    sizes = {
        case: membership.tumour_ml for case, membership in run.test_cases.items() if membership.tumour_ml is not None
    }
    cohort = _load_cases(run, data, cache, list(chosen.values()) if sizes else ordered)
    sizes = sizes or ({case: cohort.tumour_ml(case) for case in cohort.cases} if cohort else {})
    groups = group_tables(table, run.test_cases, sizes, protocol)
    text_tables = {"Scores": scores_table(table, scores.penalised), **groups}
    if show_patient_data:
        text_tables["Cases"] = cases_table(table, sizes, protocol)

    names = table.cases if show_patient_data else ["a case"] * len(table.cases)
    logs = {fold.result.fold: _read_log(RunFolder(fold.folder)) for fold in run.runs}
    page = _template().render(
        title=f"{cells.model_name(first)} on {first.task.name}",
        result=first,
        facts=_facts(run, table),
        text_tables=text_tables,
        groups=list(groups),
        distributions=[
            plots.distribution(table, metric, names, protocol.distance_unit)
            for metric in _PLOTTED
            if metric in scores.metrics
        ],
        curves=[curve for key, title in _CURVES.items() if (curve := plots.learning_curve(logs, key, title))],
        examples=[_example(*example, run, table, cohort, show_patient_data) for example in chosen.items()]
        if cohort
        else [],
        show_patient_data=show_patient_data,
        tissues={
            tissue.word.capitalize(): TISSUE_COLOURS[tissue]
            for tissue in find_scheme(run.result.labels).anatomy.tissues[1:]
        },
    )
    write_atomically(path, page)
    if export:
        _export(text_tables, Path(export))


def _load_cases(run: Run, data: PathLike | None, cache: PathLike | None, cases: list[str]) -> Cohort | None:
    first, place = run.result, data or RunFolder(run.runs[0].folder).data()
    if not (place or first.task.phantoms):
        log.warning("The scans are no longer in the folder that the run used, so there are no overlays. Give --data.")
        return None
    # A few cases may not reveal the cohort's label scheme, so use the one that the run recorded.
    return some_cases(first.task.replace(labels=first.labels), place, cache, cases)


def _facts(run: Run, table: CaseTable) -> dict[str, str]:
    results, first = [fold.result for fold in run.runs], run.result
    folds = f"{len(results)}-fold cross-validation" if len(results) > 1 else f"fold {first.fold}"
    times = [result.seconds["train"] for result in results if "train" in result.seconds]
    versions = first.environment.versions
    return {
        "Cases": f"{counted(len(table.cases), 'test case')} of {counted(table.resampler.count, 'patient')}, {folds}",
        "Protocol": first.protocol,
        "Regions": region_key(regions_in(table.columns)),
        "Recipe": f"{cells.recipe_name(first)}; seed {first.seed}",
        "Cost": f"{first.params:,} parameters, {first.macs / 1e9:,.1f} GMACs for one 4x128x128x128 input",
        "Training": f"{format_duration(sum(times))} on {first.environment.hardware}" if times else "elsewhere",
        "Software": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "Command": command(first, all_folds=len(results) > 1),
    }


def _read_log(folder: RunFolder) -> list[dict[str, float]]:
    try:
        return [json.loads(line) for line in folder.log_file.read_bytes().splitlines()]
    except FileNotFoundError:  # an evaluation has no training log
        return []
    except ValueError:
        raise InputError(f"{folder.log_file} is not the file that this run wrote. Restore it.") from None


def _example(title: str, case: str, run: Run, table: CaseTable, cohort: Cohort, show_patient_data: bool) -> _Example:
    folder = RunFolder(next(fold.folder for fold in run.runs if case in fold.scores.cases))
    schemes = (find_scheme(run.result.labels), cohort.scheme)
    panels = overlays(
        cohort.cases[case], prediction_path(folder.predictions, case), schemes, with_scan=show_patient_data
    )
    return _Example(title, case if show_patient_data else "", table.columns[MEAN_DICE][table.cases.index(case)], panels)


def _export(text_tables: dict[str, TextTable], folder: Path) -> None:
    for title, text_table in text_tables.items():
        for suffix in (".csv", ".tex"):
            text_table.export(folder / f"{_file_stem(title)}{suffix}")


def _file_stem(title: str) -> str:
    """The prefix keeps an export into the run's folder from overwriting the run's cases.csv."""
    return f"table-{title.lower().replace(' ', '-')}"


def _data_url(content: bytes | str, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode() if isinstance(content, str) else content).decode()}"


def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"data_url": _data_url, "file_stem": _file_stem}
    return environment.from_string((files("gliobench.reporting") / "report.html").read_text(encoding="utf-8"))
