"""A sweep's table: what was measured, beside what was published."""

from dataclasses import dataclass
from pathlib import Path

from gliobench.analysis.cases import by_region
from gliobench.analysis.pooling import LeaderboardRow, grouped, leaderboard_rows, without_pooled_folds
from gliobench.analysis.published import PublishedScore, gap, shipped_scores
from gliobench.config.schema import Table, setting_text
from gliobench.config.texts import map_texts
from gliobench.reporting import cells
from gliobench.reporting.entries import entry_over_seeds
from gliobench.reporting.leaderboard import record_of
from gliobench.reporting.study import Study
from gliobench.reporting.text_tables import TextTable
from gliobench.results.folder import RunFolder
from gliobench.results.redaction import holds_path, placeholder
from gliobench.results.run import Run
from gliobench.scoring.table import MEAN_DICE, column_title, decimals
from gliobench.sweeping.job_queue import CombinationRuns
from gliobench.sweeping.spec import Combination, SweepSpec


@dataclass(frozen=True)
class SweepTable(TextTable):
    """Every figure of a sweep, with the rows that they come from."""

    combinations: list[CombinationRuns]
    settings: str
    """What `[set]` and `--set` changed in every run."""

    @property
    def published(self) -> TextTable | None:
        """Just the authors' figures, and the rows that they belong to."""
        titles = [title for title in self.header if title.startswith(("Published", "Portal"))]
        if not titles:
            return None
        table = self.only([*(title for title in ("Model", "Options") if title in self.header), *titles])
        rows = dict.fromkeys(tuple(row) for row in table.rows if row[-len(titles)])
        return TextTable(table.header, [list(row) for row in rows])

    def unfinished(self) -> list[str]:
        """The rows that have not been run, each with its task if there are several, then the tasks without data."""
        has_several_tasks = len({row.combination.task for row in self.combinations}) > 1
        waiting = [row.combination for row in self.combinations if not (row.lacks_data or _finished_runs(row.folders))]
        names = [
            f"{self._name(row)} on {_without_folder(row.task)}" if has_several_tasks else self._name(row)
            for row in waiting
        ]
        left_out = dict.fromkeys(row.combination.task for row in self.combinations if row.lacks_data)
        return names + [f"every row on {task} (no data)" for task in left_out]

    def studies(self, title: str) -> list[Study]:
        """A study for each set of test cases. Only rows on the same cases can be compared."""
        entries = [
            entry_over_seeds(self._name(row.combination), runs)
            for row in self.combinations
            if (runs := _finished_runs(row.folders))
        ]
        alike = grouped(entries, lambda entry: (entry.results[0].task.name, entry.source.truth))
        if self.settings:
            title = f"{title.rstrip('.')}. Every run has {self.settings}".removeprefix(". ")
        return [Study.of(rivals, title, unfinished=self.unfinished()) for rivals in alike.values()]

    def _name(self, combination: Combination) -> str:
        """The model, and whichever of recipe and options differ between the rows."""
        others = [row.combination for row in self.combinations]
        words = [combination.recipe] if combination.recipe and len({other.recipe for other in others}) > 1 else []
        words += [
            setting_text(key, map_texts(placeholder, value))
            for key, value in combination.options.items()
            if any(other.options.get(key) != value for other in others)
        ]
        return _without_folder(combination.model) + (f" ({', '.join(words)})" if words else "")


def summarise(spec: SweepSpec, rows: list[CombinationRuns]) -> SweepTable:
    wanted = (spec.published.source, str(spec.published.table)) if spec.published else None
    published = [score for score in shipped_scores() if (score.source, score.table) == wanted]
    lines, matched = [], []
    for row in rows:
        matches = [
            score
            for score in published
            if (score.model, score.changes) == (row.combination.model.lower(), row.combination.options)
        ]
        matches = [score for score in matches if score.task == row.combination.task.lower()] or matches
        matched += matches
        identity = {
            "Model": _without_folder(row.combination.model),
            "Options": _settings_text(row.combination.options),
            "Set": _settings_text(spec.set),
            "Task": _without_folder(row.combination.task),
        }
        finished: list[LeaderboardRow | None] = [*_finished_rows(row.folders)]
        status = "not run: no data" if row.lacks_data else "not run"
        for pooled in finished or [None]:
            figures = _measured_cells(pooled) if pooled else {"Status": status}
            lines += [identity | figures | _published_cells(score, pooled) for score in matches] or [identity | figures]
    table = TextTable.of(lines + [_published_cells(score, None) for score in published if score not in matched])
    return SweepTable(table.header, table.rows, rows, _settings_text(spec.set))


def _settings_text(settings: Table) -> str:
    return " ".join(setting_text(*setting) for setting in map_texts(placeholder, settings).items())


def _without_folder(name: str) -> str:
    """A model or a task may be named by its file."""
    return Path(name).name if holds_path(name) else name


def _finished_runs(folders: list[Path]) -> list[Run]:
    return [Run.read(folder) for folder in folders if RunFolder(folder).result_file.exists()]


def _finished_rows(folders: list[Path]) -> list[LeaderboardRow]:
    found = leaderboard_rows(map(record_of, _finished_runs(folders)))
    return without_pooled_folds(found, found)


def _measured_cells(pooled: LeaderboardRow) -> cells.Cells:
    means = {column: pooled.scores[column].mean for column in by_region(pooled.scores, "dice", "hd95")}
    figures = {MEAN_DICE: pooled.mean_dice} | means
    return {
        "Recipe": pooled.first.recipe_name,
        "Folds": " ".join(map(str, pooled.folds)),
        "Seeds": " ".join(map(str, pooled.seeds)),
        "Cases": str(pooled.cases),
        **{
            column_title(name): "" if value is None else f"{value:.{decimals(name)}f}"
            for name, value in figures.items()
        },
        "SD over seeds": "" if pooled.spread is None else f"{pooled.spread:.4f}",
        "Division": pooled.verdict.division,
        "Status": pooled.verdict.status,
    }


def _published_cells(published: PublishedScore, pooled: LeaderboardRow | None) -> cells.Cells:
    imported = ((record, portal) for record in (pooled.records if pooled else ()) for portal in record.official)
    gaps = [found.mean_dice for pair in imported if (found := gap(*pair, [published]))]
    return {
        "Published as": published.method,
        "Published on": f"{published.task}, {'set not stated' if published.set == 'not stated' else published.set}",
        **{f"Published {title}": cell for title, cell in cells.published_scores(published).items()},
        "Portal less published": f"{sum(gaps) / len(gaps):+.4f}" if gaps else "",
    }
