"""A report: one self-contained HTML page, and each of its items as a file for a paper."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

from jinja2 import Environment, StrictUndefined

from gliobench.io.files import PathLike, write_atomically
from gliobench.reporting import paper_figures, run_details
from gliobench.reporting.breakdowns import scores_table
from gliobench.reporting.differences import differences_table
from gliobench.reporting.latex import fitted, latex_prose
from gliobench.reporting.main_table import MainTable
from gliobench.reporting.methods_paragraph import MethodsParagraph
from gliobench.reporting.paper_figures import PaperFigure
from gliobench.reporting.phrases import listed
from gliobench.reporting.rules import rules
from gliobench.reporting.slices import examples
from gliobench.reporting.study import Study
from gliobench.reporting.text_tables import Bold, TextTable, stacked
from gliobench.scoring.table import metric_of, region_key

BIBLIOGRAPHY = "gliobench.bib"  # not references.bib, which a paper's folder may already have

_LETTERS_ACROSS_LATEX, _ROWS_DOWN_LATEX = 90, 18
_MAY_START_A_PAGE = "\\ifvmode\\hrule height 0pt\\penalty0 \\fi\n"  # also where floats have shortened this one


@dataclass(frozen=True)
class Section:
    """All that a report says about one study."""

    study: Study
    patient_data: bool
    facts: dict[str, str]
    main_table: MainTable
    methods: MethodsParagraph
    tables: dict[str, TextTable]
    figures: dict[str, list[PaperFigure]]
    """By heading."""

    @classmethod
    def of(cls, study: Study, data: PathLike | None, cache: PathLike | None, patient_data: bool, slices: bool) -> Self:
        patient_data = patient_data or not study.private
        protocol, table = study.protocol, study.tables[0]
        metrics = set(map(metric_of, table.columns))
        facts = {
            "Cases": study.cases_text,
            "Protocol": " ".join([f"{protocol.name}.", *rules(protocol, metrics)]) if protocol else "not recorded",
            "Regions": region_key(study.regions),
        }
        figures = {"Distributions": paper_figures.distribution_figures(study, patient_data)}
        if study.comparison:
            pairings = study.comparison.pairings
            tables = {"Differences": stacked({pair.rival: differences_table(pair) for pair in pairings}, "Method")}
            figures["Ranks and cost"] = paper_figures.ranking_figures(study)
        elif run := study.entries[0].run:
            facts |= run_details.run_facts(run)
            tables = {"Scores": scores_table(table, run.scores.penalised)}
            tables |= run_details.breakdown_tables(run, table, data, cache, patient_data)
            if curves := run_details.learning_curves(run):
                figures["Learning curves"] = curves
        else:
            tables = {"Scores": scores_table(table, {})}
        if slices:
            shown = examples(study, data, cache)
            figures["Best, median and worst case"] = paper_figures.slice_figures(study, shown, patient_data)
        return cls(study, patient_data, facts, MainTable(study), MethodsParagraph.of(study), tables, figures)

    @property
    def title(self) -> str:
        study = self.study
        methods = listed(study.names) if len(study.names) <= 3 else f"{len(study.names)} methods"
        return study.title or methods + (f" on {study.results[0].task.name}" if study.results else "")

    def files(self, suffix: str) -> dict[str, str | bytes]:
        """By name. The prefix `table-` keeps an export into a run's folder from overwriting its cases.csv."""
        contents: dict[str, str | bytes] = {
            f"table-main{suffix}.tex": self.main_table.latex(f"main{suffix}"),
            f"table-main{suffix}.md": self.main_table.markdown(),
            f"table-main{suffix}.csv": self.main_table.csv(),
            f"methods-paragraph{suffix}.tex": self.methods.latex(),
            f"methods-paragraph{suffix}.md": self.methods.markdown(),
        }
        for title, table in self.tables.items():
            contents |= {f"{_stem(title)}{suffix}.csv": table.csv(), f"{_stem(title)}{suffix}.tex": _latex(table)}
        for figure in (figure for figures in self.figures.values() for figure in figures):
            stem = f"figure-{figure.name}{suffix}"
            contents[f"{stem}.png"] = figure.png
            contents[f"{stem}.pdf"] = figure.chart.saved_as("pdf")
            contents[f"{stem}.tex"] = _latex_figure(stem, figure.caption)
        return contents


def write_report(sections: Sequence[Section], title: str, path: Path, export: PathLike | None) -> None:
    works = {work.key: work for section in sections for work in section.methods.references}
    bibliography = "\n".join(work.bibtex() for work in works.values())
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"data_url": _data_url, "stem": _stem, "latex": _latex}
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    template = environment.from_string((files("gliobench.reporting") / "report.html").read_text(encoding="utf-8"))
    page = template.render(
        title=title, sections=sections, works=works.values(), bibliography=(BIBLIOGRAPHY, bibliography)
    )
    write_atomically(path, page)
    if export:
        write_atomically(Path(export, BIBLIOGRAPHY), bibliography)
        for number, section in enumerate(sections, start=1):
            for name, content in section.files(f"-{number}" if len(sections) > 1 else "").items():
                write_atomically(Path(export, name), content)


def _latex(table: TextTable) -> str:
    """Bare tabulars, each small enough for a page."""
    pages = (
        TextTable(table.header, table.rows[start : start + _ROWS_DOWN_LATEX])
        for start in range(0, len(table.rows), _ROWS_DOWN_LATEX)
    )
    parts = (part for page in pages for part in page.split(_LETTERS_ACROSS_LATEX))
    return "\\medskip\n".join(_MAY_START_A_PAGE + fitted([part.latex()]) for part in parts)


def _latex_figure(stem: str, caption: str) -> str:
    """At its own size, unless the column is narrower or the page shorter."""
    lines = [
        r"\begin{figure}[tp]",
        r"\centering\sloppy",
        fitted([rf"\includegraphics{{{stem}}}"], r"0.75\textheight").rstrip(),
        rf"\caption{{{latex_prose(caption)}}}",
        rf"\label{{fig:{stem.removeprefix('figure-')}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def _stem(title: str) -> str:
    return f"table-{title.lower().replace(' ', '-')}"


def _data_url(content: bytes | str, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode() if isinstance(content, str) else content).decode()}"
