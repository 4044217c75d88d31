"""Tables on stdout: ruled on a terminal, plain aligned lines when piped."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from gliobench.errors import counted
from gliobench.labels import REGION_TITLES

if TYPE_CHECKING:
    from gliobench.results.folder import Run
    from gliobench.scoring.table import Scores

_PIPED_WIDTH = 1000


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    terminal = sys.stdout.isatty()
    table = Table(box=box.SIMPLE_HEAD if terminal else None, pad_edge=False, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if numeric and index else "left", style=None if index else "cyan")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=None if terminal else _PIPED_WIDTH).print(table)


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
    print_facts(facts | ({} if result.comparable else {"Status": f"not comparable: {'; '.join(result.caveats)}"}))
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
