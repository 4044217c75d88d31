"""Tables on stdout: ruled on a terminal, plain aligned lines when piped."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from gliobench.config.labels import REGION_TITLES
from gliobench.errors import counted

if TYPE_CHECKING:
    from gliobench.reporting.text_tables import TextTable
    from gliobench.results.run import Run
    from gliobench.scoring.table import Scores

_PIPED_WIDTH = 1000
_GUTTER = 3


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool | Sequence[bool] = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    terminal = sys.stdout.isatty()
    table = Table(box=box.SIMPLE_HEAD if terminal else None, pad_edge=False, show_edge=False)
    to_the_right = [numeric] * len(header) if isinstance(numeric, bool) else numeric
    for index, (title, right) in enumerate(zip(header, to_the_right, strict=True)):
        table.add_column(
            title, justify="right" if right and index else "left", style=None if index else "cyan", overflow="fold"
        )
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=None if terminal else _PIPED_WIDTH).print(table)


def print_sheet(sheet: "TextTable") -> None:
    """One that is too wide for the terminal comes in parts, each with the first column."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH
    first, *widths = (max(map(len, column)) + _GUTTER for column in zip(sheet.header, *sheet.rows, strict=True))
    parts, taken = [[0]], first
    for index, width in enumerate(widths, 1):
        if taken + width > room and len(parts[-1]) > 1:
            parts.append([0])
            taken = first
        parts[-1].append(index)
        taken += width
    for part in parts:
        header, *rows = ([row[index] for index in part] for row in [sheet.header, *sheet.shown])
        print(end="\n" * (part is not parts[0]))
        print_table(header, rows, [sheet.numeric[index] for index in part])


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts), default=0) + 2
    for title, fact in facts.items():
        print(f"{title:<{width}}{fact}".rstrip())


def print_run(run: "Run") -> None:
    result = run.result
    facts = {
        "Run folder": str(run.folder),
        "Leaderboard": str(run.leaderboard_page),
        "Cost": f"{result.params:,} parameters, {result.macs / 1e9:,.1f} GMACs",
    }
    print()
    print_facts(facts | ({} if result.comparable else {"Status": result.status}))
    print()
    print_scores(run.scores)


def print_scores(scores: "Scores") -> None:
    from gliobench.scoring.table import METRIC_TITLES, format_mean, mean_dice

    summary, count = scores.summary, len(scores.cases)
    rows = (
        [
            METRIC_TITLES[metric] + " (mm)" * metric.endswith("hd95"),
            *(format_mean(column := f"{metric}_{region}", summary[column], count) for region in REGION_TITLES),
        ]
        for metric in scores.metrics
    )
    print_table(["Mean", *REGION_TITLES.values()], rows, numeric=True)
    overall, penalised = mean_dice(summary), any(each.penalised for each in summary.values())
    print(
        f"\nProtocol {scores.protocol}, {counted(count, 'case')}{', none penalised' * (not penalised)}."
        + ("" if overall is None else f" Mean Dice {overall:.4f}.")
    )
