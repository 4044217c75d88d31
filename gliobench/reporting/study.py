"""Several methods on the same cases: what a paper's table, figures and methods paragraph are all made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from gliobench.analysis.cases import CaseTable, by_region
from gliobench.analysis.comparable import check_scored_alike
from gliobench.analysis.comparison import Comparison, compare_tables, on_shared_cases
from gliobench.analysis.pooling import tests_a_fold
from gliobench.analysis.ranking import Standing, standings
from gliobench.config.labels import regions_in
from gliobench.config.protocols import Protocol, find_protocol
from gliobench.errors import InputError, counted
from gliobench.reporting.entries import Entry, told_apart
from gliobench.reporting.phrases import listed
from gliobench.results.divisions import lowest
from gliobench.results.record import Result
from gliobench.scoring.table import HEADLINE_METRICS, METRIC_TITLES, metric_title


@dataclass(frozen=True)
class Study:
    title: str
    entries: list[Entry]
    tables: list[CaseTable]
    """Each entry's scores, on the cases and in the columns that all of them have."""
    comparison: Comparison | None
    """The tests against the first entry, as `gliobench compare` makes them."""
    unfinished: Sequence[str] = ()
    """The rows of a sweep that have not been run."""

    @classmethod
    def of(
        cls, entries: Sequence[Entry], title: str = "", partial: bool = False, unfinished: Sequence[str] = ()
    ) -> Self:
        entries = told_apart(entries)
        sources = [replace(entry.source, name=entry.name) for entry in entries]
        check_scored_alike(sources)
        tables = on_shared_cases(sources, partial)
        comparison = compare_tables([source.name for source in sources], tables) if len(sources) > 1 else None
        study = cls(title, entries, tables, comparison, unfinished)
        if not study.metrics:
            raise InputError(f"{entries[0].source.name} has no Dice or HD95 column.")
        return study

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.entries]

    @property
    def results(self) -> list[Result]:
        return [result for entry in self.entries for result in entry.results]

    @property
    def private(self) -> bool:
        return any(result.task.private for result in self.results)

    @property
    def protocol(self) -> Protocol | None:
        """None if no source records one."""
        return next((find_protocol(entry.source.protocol) for entry in self.entries if entry.source.protocol), None)

    @cached_property
    def metrics(self) -> list[str]:
        """The protocol's ranked metrics. Failing those, Dice and HD95, or whichever main ones the files have."""
        present = [metric for metric in HEADLINE_METRICS if by_region(self.tables[0].columns, metric)]
        preferred = (self.protocol.ranked_metrics if self.protocol else (), ("dice", "hd95"), present)
        return next((found for metrics in preferred if (found := [name for name in metrics if name in present])), [])

    @property
    def regions(self) -> list[str]:
        return regions_in(self.columns(*self.metrics))

    def columns(self, *metrics: str) -> list[str]:
        return by_region(self.tables[0].columns, *metrics)

    def heading(self, metric: str) -> str:
        return metric_title(metric, self.protocol.distance_unit) if self.protocol else METRIC_TITLES[metric]

    @cached_property
    def standings(self) -> list[Standing]:
        return standings(self.tables, self.metrics)

    @property
    def caveats(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for entry in self.entries:
            if entry.results and (verdict := lowest(result.verdict for result in entry.results)).caveats:
                names.setdefault(verdict.status, []).append(entry.name)
        return [
            f"{'These scores' if named == self.names else f'The scores of {listed(named)}'} are {status}."
            for status, named in names.items()
        ]

    @property
    def cases_text(self) -> str:
        """Such as "251 cases of 248 patients from the task brats2021 (fold 0)"."""
        table = self.tables[0]
        text = f"{counted(len(table.cases), 'case')} of {counted(table.resampler.count, 'patient')}"
        if self.results:
            text += f" from the task {listed(list(dict.fromkeys(result.task.name for result in self.results)))}"
        if folds := [str(fold) for fold in sorted({result.fold for result in self.results if tests_a_fold(result)})]:
            text += f" ({'fold' if len(folds) == 1 else 'folds'} {listed(folds)})"
        if any(len(entry.source.table.cases) > len(table.cases) for entry in self.entries):
            text += ", which are those that every method has scores for"
        return text
