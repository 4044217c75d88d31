"""Which figures a study gets, and what their captions say."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gliobench.analysis.statistics import BOOTSTRAP_RESAMPLES
from gliobench.config.labels import regions_in
from gliobench.reporting import plots
from gliobench.reporting.cost_figure import CostPoint, dice_against_cost
from gliobench.reporting.figures import Chart
from gliobench.reporting.overlays import TISSUE_COLOUR_NAMES
from gliobench.reporting.phrases import listed
from gliobench.reporting.slices import Example
from gliobench.reporting.study import Study
from gliobench.scoring.table import DISTANCES, HEADLINE_METRICS, MEAN_DICE, METRIC_TITLES

_OF_ONE_METHOD = [metric for metric in METRIC_TITLES if metric in (*HEADLINE_METRICS, "sensitivity", "precision")]


@dataclass(frozen=True)
class PaperFigure:
    name: str
    """For its files."""
    chart: Chart
    legend: str

    @property
    def caption(self) -> str:
        return f"{self.chart.description}. {self.legend}".strip()

    @cached_property
    def png(self) -> bytes:
        return self.chart.saved_as("png")


def distribution_figures(study: Study, patient_data: bool) -> list[PaperFigure]:
    """For several methods, a row for each in a panel for each region. For one, a row for each region."""
    alone = len(study.entries) == 1
    legend = "Boxes span the quartiles and whiskers the 5th to 95th percentile. The black line is the median."
    figures = []
    for metric in _OF_ONE_METHOD if alone else dict.fromkeys([*study.metrics, "dice"]):
        columns = {regions_in([column])[0].upper(): column for column in study.columns(metric)}
        if not columns:
            continue
        if alone:
            panels = {"": {region: study.tables[0].columns[column] for region, column in columns.items()}}
        else:
            panels = {
                region: {name: table.columns[column] for name, table in zip(study.names, study.tables, strict=True)}
                for region, column in columns.items()
            }
        cases = study.tables[0].cases if alone and patient_data and study.results else ()
        description, is_distance = f"{METRIC_TITLES[metric]} of each case", metric in DISTANCES
        chart = plots.distributions(description, panels, study.heading(metric), is_distance, patient_data, cases)
        scale = " The axis is logarithmic above 1." if is_distance else ""
        figures.append(PaperFigure(metric.replace("_", "-"), chart, legend + scale))
    return figures


def ranking_figures(study: Study) -> list[PaperFigure]:
    """How stable the ranks are and, where it is recorded, Dice against cost."""
    if len(study.entries) < 2:
        return []
    ranked_by = listed([METRIC_TITLES[metric] for metric in study.metrics])
    figures = [
        PaperFigure(
            "ranks",
            plots.rank_stability("Stability of the ranking", study.names, study.standings),
            f"Methods are ranked on every case by {ranked_by} in each region, and these ranks are averaged. Bars "
            f"cover the middle 95 % of the ranks in {BOOTSTRAP_RESAMPLES:,} resamples of the patients. On the right is "
            "how often each method comes first.",
        )
    ]
    if MEAN_DICE in study.tables[0].columns and any(entry.macs for entry in study.entries):
        points = [
            CostPoint(entry.name, entry.macs, table.mean(MEAN_DICE), table.intervals.get(MEAN_DICE))
            for entry, table in zip(study.entries, study.tables, strict=True)
        ]
        legend = "Dice is averaged over the regions. Lines are 95 % bootstrap intervals over patients."
        if unknown := [entry.name for entry in study.entries if not entry.macs]:
            legend += f" No cost is recorded for {listed(unknown)}."
        figures.append(PaperFigure("cost", dice_against_cost("Mean Dice against cost", points), legend))
    return figures


def slice_figures(study: Study, examples: Sequence[Example], patient_data: bool) -> list[PaperFigure]:
    figures = []
    for example in examples:
        over = ", averaged over all methods," if len(study.entries) > 1 else ""
        legend = (
            f"Of the cases with a true tumour, its mean Dice{over} is the {example.standing}. This is the axial slice "
            "with the most true tumour, cropped to what any map marks, with the patient's right on the left."
        )
        legend += "".join(
            f" {tissue.word.capitalize()} is {TISSUE_COLOUR_NAMES[tissue]}." for tissue in example.tissues
        )
        if any(len(entry.seeds) > 1 for entry in study.entries):
            legend += " Predictions are those of the first seed."
        if absent := [name for name in study.names if name not in example.predictions]:
            legend += f" There are no label maps for {listed(absent)}."
        description = f"The {example.standing} case" + (f", {example.case}" if patient_data else "")
        figures.append(
            PaperFigure(f"slices-{example.standing}", plots.slices(description, example, patient_data), legend)
        )
    return figures
