"""A sweep's table: what was measured, beside what was published."""

from pathlib import Path

from gliobench.analysis.cases import by_region
from gliobench.analysis.pooling import LeaderboardRow, beyond_pools, entries
from gliobench.analysis.published import PublishedScore, gap, shipped_scores
from gliobench.config.schema import setting_text
from gliobench.reporting import cells
from gliobench.reporting.leaderboard import record_of
from gliobench.reporting.text_tables import TextTable
from gliobench.results.folder import RunFolder
from gliobench.results.run import Run
from gliobench.scoring.table import MEAN_DICE, column_title, decimals
from gliobench.sweeping.job_queue import CombinationRuns
from gliobench.sweeping.spec import SweepSpec


def summarise(spec: SweepSpec, rows: list[CombinationRuns]) -> TextTable:
    wanted = (spec.published.source, str(spec.published.table)) if spec.published else None
    published = [each for each in shipped_scores() if (each.source, each.table) == wanted]
    lines, matched = [], []
    for row in rows:
        same = [
            each
            for each in published
            if (each.model, each.changes) == (row.combination.model.lower(), row.combination.options)
        ]
        same = [each for each in same if each.task == row.combination.task.lower()] or same
        matched += same
        who = {
            "Model": row.combination.model,
            "Options": " ".join(setting_text(*option) for option in row.combination.options.items()),
            "Task": row.combination.task,
        }
        finished: list[LeaderboardRow | None] = [*_finished(row.folders)]
        for entry in finished or [None]:
            figures = _measured(entry) if entry else {"Status": "not run"}
            lines += [who | figures | _beside(each, entry) for each in same] or [who | figures]
    return TextTable.of(lines + [_beside(each, None) for each in published if each not in matched])


def _finished(folders: list[Path]) -> list[LeaderboardRow]:
    found = entries(record_of(Run.read(folder)) for folder in folders if RunFolder(folder).result_file.exists())
    return beyond_pools(found, found)


def _measured(entry: LeaderboardRow) -> cells.Cells:
    means = {column: entry.scores[column].mean for column in by_region("dice", "hd95")}
    figures = {MEAN_DICE: entry.mean_dice} | means
    return {
        "Recipe": entry.first.recipe_name,
        "Folds": " ".join(map(str, entry.folds)),
        "Seeds": " ".join(map(str, entry.seeds)),
        "Cases": str(entry.cases),
        **{column_title(name): "" if each is None else f"{each:.{decimals(name)}f}" for name, each in figures.items()},
        "SD over seeds": "" if entry.spread is None else f"{entry.spread:.4f}",
        "Status": entry.first.status,
    }


def _beside(published: PublishedScore, entry: LeaderboardRow | None) -> cells.Cells:
    imported = ((record, each) for record in (entry.records if entry else ()) for each in record.official)
    gaps = [found.mean_dice for pair in imported if (found := gap(*pair, [published]))]
    return {
        "Published as": published.method,
        "Published on": f"{published.task}, {'set not stated' if published.set == 'not stated' else published.set}",
        **{f"Published {title}": cell for title, cell in cells.published_scores(published).items()},
        "Portal less published": f"{sum(gaps) / len(gaps):+.4f}" if gaps else "",
    }
