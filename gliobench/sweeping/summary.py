"""A sweep's table: what was measured, beside what was published."""

from pathlib import Path

from gliobench.analysis.cases import by_region
from gliobench.analysis.entries import Entry, beyond_pools, entries
from gliobench.analysis.published import Published, gap, shipped_scores
from gliobench.pages import cells
from gliobench.pages.leaderboard import record_of
from gliobench.pages.sheets import Sheet
from gliobench.results.folder import RunFolder
from gliobench.schema import setting_text
from gliobench.scoring.table import MEAN_DICE, column_title, decimals
from gliobench.sweeping.grid import Grid
from gliobench.sweeping.schedule import Row


def summarise(grid: Grid, rows: list[Row]) -> Sheet:
    wanted = (grid.published.source, str(grid.published.table)) if grid.published else None
    published = [each for each in shipped_scores() if (each.source, each.table) == wanted]
    lines, matched = [], []
    for row in rows:
        same = [
            each for each in published if (each.model, each.changes) == (row.point.model.lower(), row.point.options)
        ]
        same = [each for each in same if each.task == row.point.task.lower()] or same
        matched += same
        who = {
            "Model": row.point.model,
            "Options": " ".join(setting_text(*option) for option in row.point.options.items()),
            "Task": row.point.task,
        }
        finished: list[Entry | None] = [*_finished(row.folders)]
        for entry in finished or [None]:
            figures = _measured(entry) if entry else {"Status": "not run"}
            lines += [who | figures | _beside(each, entry) for each in same] or [who | figures]
    return Sheet.of(lines + [_beside(each, None) for each in published if each not in matched])


def _finished(folders: list[Path]) -> list[Entry]:
    found = entries(record_of(folder) for folder in map(RunFolder, folders) if folder.result_file.exists())
    return beyond_pools(found, found)


def _measured(entry: Entry) -> cells.Cells:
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


def _beside(published: Published, entry: Entry | None) -> cells.Cells:
    imported = ((record, each) for record in (entry.records if entry else ()) for each in record.official)
    gaps = [found.mean_dice for pair in imported if (found := gap(*pair, [published]))]
    return {
        "Published as": published.method,
        "Published on": f"{published.task}, {'set not stated' if published.set == 'not stated' else published.set}",
        **{f"Published {title}": cell for title, cell in cells.published_scores(published).items()},
        "Portal less published": f"{sum(gaps) / len(gaps):+.4f}" if gaps else "",
    }
