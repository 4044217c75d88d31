"""What a report shows only for a single run: its facts, its scores by subgroup and by case, and how training went."""

import json

from gliobench.analysis.cases import CaseTable
from gliobench.config.protocols import find_protocol
from gliobench.errors import InputError
from gliobench.io.files import PathLike
from gliobench.reporting import cells, plots
from gliobench.reporting.breakdowns import cases_table, group_tables
from gliobench.reporting.commands import command
from gliobench.reporting.paper_figures import PaperFigure
from gliobench.reporting.slices import load_cases
from gliobench.reporting.text_tables import TextTable
from gliobench.results.folder import RunFolder
from gliobench.results.run import Run
from gliobench.runtime.progress import format_duration

_CURVES = {"loss": "Training loss", "val_dice": "Validation mean Dice"}


def run_facts(run: Run) -> dict[str, str]:
    results, first = [fold.result for fold in run.runs], run.result
    facts = {}
    if not first.from_maps:
        times = [result.seconds["train"] for result in results if "train" in result.seconds]
        facts = {
            "Recipe": f"{cells.recipe_name(first)}; seed {first.seed}",
            "Cost": f"{first.params:,} parameters, {first.macs / 1e9:,.1f} GMACs for one 4x128x128x128 input",
            "Training": f"{format_duration(sum(times))} on {first.environment.hardware}" if times else "elsewhere",
        }
    return facts | {
        "Software": ", ".join(f"{name} {version}" for name, version in first.environment.versions.items()),
        "Command": command(first, all_folds=len(results) > 1),
    }


def breakdown_tables(
    run: Run, table: CaseTable, data: PathLike | None, cache: PathLike | None, patient_data: bool
) -> dict[str, TextTable]:
    """A table for each kind of subgroup that is known and, with `patient_data`, "Cases"."""
    protocol = find_protocol(run.result.protocol)
    sizes = {case: member.tumour_ml for case, member in run.test_cases.items() if member.tumour_ml is not None}
    if not sizes and (cohort := load_cases(run, data, cache, table.cases)):  # the earliest runs did not store them
        sizes = {case: cohort.tumour_ml(case) for case in cohort.cases}
    tables = group_tables(table, run.test_cases, sizes, protocol, private=not patient_data)
    return tables | ({"Cases": cases_table(table, sizes, protocol)} if patient_data else {})


def learning_curves(run: Run) -> list[PaperFigure]:
    logs = {fold.result.fold: _read_log(RunFolder(fold.folder)) for fold in run.runs}
    charts = {key: plots.learning_curve(logs, key, title) for key, title in _CURVES.items()}
    return [PaperFigure(key.replace("_", "-"), chart, "") for key, chart in charts.items() if chart]


def _read_log(folder: RunFolder) -> list[dict[str, float]]:
    try:
        return [json.loads(line) for line in folder.log_file.read_bytes().splitlines()]
    except FileNotFoundError:  # an evaluation has no training log
        return []
    except ValueError:
        raise InputError(f"{folder.log_file} is not the file that this run wrote. Restore it.") from None
