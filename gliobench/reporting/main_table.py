"""A paper's main table: a row per method, with each score as mean ± SD, the best in bold, and the tests' marks."""

import math
import textwrap
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gliobench.analysis.comparison import Difference
from gliobench.analysis.statistics import SIGNIFICANCE_LEVEL
from gliobench.config.labels import regions_in
from gliobench.errors import counted
from gliobench.reporting.entries import Entry
from gliobench.reporting.latex import fitted, latex_prose, latex_text
from gliobench.reporting.phrases import listed
from gliobench.reporting.study import Study
from gliobench.reporting.text_tables import BLANK, Bold, TextTable, markdown_text
from gliobench.scoring.table import DISTANCES, column_title, metric_of, region_key

MARK = "†"

_SCORES_ACROSS = 6
_NAME_LETTERS = 32
_MOST_DOUBLE_ROWS = 28
_SCORE = r"\def\score#1#2{#1\,#2}"
_SCORE_ON_NARROW_PAGE = r"""% On a narrow page, the SD goes below the mean.
\ifdim\textwidth<440pt\def\score#1#2{\begin{tabular}[t]{@{}r@{}}#1\\[-2pt]\scriptsize#2\end{tabular}}\fi"""


@dataclass(frozen=True)
class _Score:
    mean: float
    sd: float
    """Over the cases, with n - 1. NaN for a single case."""
    cases: int
    is_best: bool
    difference: Difference | None
    """From the first method."""

    @property
    def differs(self) -> bool:
        return self.difference is not None and self.difference.is_real


@dataclass(frozen=True)
class MainTable:
    study: Study
    ratio_decimals: int = 3

    @cached_property
    def _scores(self) -> dict[str, list[_Score]]:
        """By column, a score for each method."""
        pairings = self.study.comparison.pairings if self.study.comparison else []
        tests = [{}, *({test.column: test for test in pairing.differences} for pairing in pairings)]
        scores = {}
        for column in self.study.columns(*self.study.metrics):
            samples = [table.columns[column][~np.isnan(table.columns[column])] for table in self.study.tables]
            means = [math.fsum(sample) / sample.size if sample.size else math.nan for sample in samples]
            choose = min if metric_of(column) in DISTANCES else max
            best = choose((mean for mean in means if not math.isnan(mean)), default=None) if pairings else None
            scores[column] = [
                _Score(
                    mean,
                    sample.std(ddof=1) if sample.size > 1 else math.nan,
                    sample.size,
                    mean == best,
                    test.get(column),
                )
                for mean, sample, test in zip(means, samples, tests, strict=True)
            ]
        return scores

    @property
    def _panels(self) -> list[list[str]]:
        """The metrics, in groups that fit side by side on a page. The cost goes with the first."""
        metrics, step = self.study.metrics, max(1, _SCORES_ACROSS // len(self.study.regions))
        return [metrics[start : start + step] for start in range(0, len(metrics), step)]

    @property
    def caption(self) -> str:
        study, protocol, comparison = self.study, self.study.protocol, self.study.comparison
        scored = f"scored by the protocol {protocol.name}" if protocol else "by a protocol that the files do not record"
        sentences = [study.title.rstrip(".")] if study.title else []
        sentences += [f"Mean ± SD over {study.cases_text}, {scored}", region_key(study.regions)]
        if protocol and set(study.metrics) & set(DISTANCES):
            sentences.append(f"HD95 is in {protocol.distance_unit}")
        if any(len(entry.seeds) > 1 for entry in study.entries):
            sentences.append("Each case's score is first averaged over the seeds")
        if any(score.cases < len(study.tables[0].cases) for scores in self._scores.values() for score in scores):
            sentences.append("n counts the cases where a score is undefined for some")
        if comparison:
            sentences += [
                "Bold is the best mean",
                f"{MARK} differs from {comparison.baseline} at p of {SIGNIFICANCE_LEVEL} or less (two-sided paired "
                f"permutation test over patients, with Holm's correction for {counted(comparison.tests, 'test')})",
            ]
            if not comparison.has_enough_patients:
                sentences.append("There are too few patients for any difference to reach that level")
        if any(entry.macs for entry in study.entries):
            sentences.append("MACs are for one 4x128x128x128 input")
        if unranked := [entry.name for entry in study.entries if entry.may_have_seen_the_test]:
            sentences.append(f"{listed(unranked)} may have seen these patients, or had settings chosen on them")
        if study.unfinished:
            sentences.append(f"Not run: {listed(study.unfinished)}")
        return " ".join(f"{sentence}." for sentence in sentences)

    def text_table(self) -> TextTable:
        def cell(column: str, score: _Score) -> str:
            mean, spread = self._figures(column, score)
            text = f"{mean} {spread}".strip() + (MARK if score.differs else "")
            return Bold(text) if score.is_best else text

        return TextTable.of(
            {"Method": entry.name}
            | {column_title(column): cell(column, scores[row]) for column, scores in self._scores.items()}
            | _cost(entry)
            for row, entry in enumerate(self.study.entries)
        )

    def text_panels(self) -> list[TextTable]:
        table = self.text_table()
        titles = [[column_title(column) for column in self.study.columns(*metrics)] for metrics in self._panels]
        titles[0] += _cost(self.study.entries[0])
        return [table.only(title for title in ["Method", *panel] if title in table.header) for panel in titles]

    def markdown(self) -> str:
        return f"Table: {markdown_text(self.caption)}\n\n{self.text_table().markdown()}\n"

    def csv(self) -> str:
        """For programs: each figure in a column of its own."""

        def cells(column: str, score: _Score) -> dict[str, str]:
            p = score.difference.p if score.difference else math.nan
            figures = {"": score.mean, " SD": score.sd, " p": p}
            numbers = {name: "" if math.isnan(value) else f"{value:.6f}" for name, value in figures.items()}
            return {column_title(column) + name: text for name, text in (numbers | {" n": str(score.cases)}).items()}

        rows = (
            {"Method": entry.name}
            | {
                title: text
                for column, scores in self._scores.items()
                for title, text in cells(column, scores[row]).items()
            }
            | {"Parameters": str(entry.params or ""), "MACs": str(entry.macs or "")}
            for row, entry in enumerate(self.study.entries)
        )
        return TextTable.of(rows).csv()

    def latex(self, label: str = "main") -> str:
        """A float as wide as the page, for the packages booktabs and graphicx."""
        panels = self._panels
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table*}[tp]",
            r"\centering\sloppy",
            rf"\caption{{{latex_prose(self.caption)}}}",
            rf"\label{{tab:{label}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}",
            _SCORE,
        ]
        if len(panels) * len(self.study.entries) <= _MOST_DOUBLE_ROWS:
            lines.append(_SCORE_ON_NARROW_PAGE)
        tabulars = [self._tabular(panel, with_cost=panel is panels[0]) for panel in panels]
        return "\n".join([*lines, fitted(tabulars, r"0.75\textheight") + r"\end{table*}", ""])

    def _tabular(self, metrics: list[str], with_cost: bool) -> str:
        entries, columns = self.study.entries, self.study.columns(*metrics)
        costs = [title for title in _cost(entries[0]) if with_cost and any(_cost(entry)[title] for entry in entries)]
        top, rules, start = [""], "", 2
        for metric in metrics:
            span = len(self.study.columns(metric))
            top.append(rf"\multicolumn{{{span}}}{{c}}{{{latex_text(self.study.heading(metric))}}}")
            rules, start = rules + rf"\cmidrule(lr){{{start}-{start + span - 1}}}", start + span
        regions = [regions_in([column])[0].upper() for column in columns]
        header = [
            [*top, *(title.split()[0] for title in costs)],
            ["Method", *regions, *(title.split()[1] for title in costs)],
        ]
        rows = [
            [
                _latex_name(entry.name),
                *(self._latex_score(column, self._scores[column][row]) for column in columns),
                *(_cost(entry)[title] or BLANK for title in costs),
            ]
            for row, entry in enumerate(entries)
        ]
        first, second, *body = (" & ".join(cells) + r" \\" for cells in [*header, *rows])
        opening = rf"\begin{{tabular}}{{@{{}}l{'r' * (len(columns) + len(costs))}@{{}}}}"
        return "\n".join(
            [opening, r"\toprule", first, rules, second, r"\midrule", *body, r"\bottomrule", "\\end{tabular}"]
        )

    def _latex_score(self, column: str, score: _Score) -> str:
        mean, spread = self._figures(column, score)
        mean = rf"\textbf{{{mean}}}" if score.is_best else mean
        mark = r"$^\dagger$" if score.differs else ""
        return rf"\score{{{mark}{mean}}}{{{latex_text(spread.replace('± ', '±'))}}}" if mean else BLANK

    def _figures(self, column: str, score: _Score) -> tuple[str, str]:
        """The mean, and what follows it."""
        if not score.cases:
            return "", ""
        digits = 2 if metric_of(column) in DISTANCES else self.ratio_decimals
        after = [f"± {score.sd:.{digits}f}"] if score.cases > 1 else []
        if score.cases < len(self.study.tables[0].cases):
            after.append(f"(n={score.cases})")
        return f"{score.mean:.{digits}f}", " ".join(after)


def _cost(entry: Entry) -> dict[str, str]:
    def scaled(count: int | None, unit: float, digits: int) -> str:
        if not count:
            return ""
        return f"{count / unit:.{max(digits, 1 - math.floor(math.log10(count / unit)))}f}"  # two digits at least

    return {"Params (M)": scaled(entry.params, 1e6, 2), "MACs (G)": scaled(entry.macs, 1e9, 1)}


def _latex_name(name: str) -> str:
    lines = [latex_text(line) for line in textwrap.wrap(name, _NAME_LETTERS)]
    if len(lines) < 2:
        return "".join(lines)
    return r"\begin{tabular}[t]{@{}l@{}}" + r"\\[-1pt]\enspace ".join(lines) + r"\end{tabular}"
