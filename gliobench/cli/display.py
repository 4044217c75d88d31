"""Tables on stdout: ruled on a terminal, plain aligned lines when piped."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gliobench.labels import REGION_TITLES

if TYPE_CHECKING:
    from gliobench.results.folder import Run
    from gliobench.scoring.table import Scores

_PIPED_WIDTH = 1000
_METRIC_TITLES = {"hd95": "HD95 (mm)"}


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


def print_run(run: "Run") -> None:
    result = run.result
    print(f"\nRun folder   {run.folder}")
    print(f"Leaderboard  {run.leaderboard_page}")
    print(f"Cost         {result.params:,} parameters, {result.macs / 1e9:,.1f} GMACs")
    if not result.comparable:
        print(f"Status       not comparable: {'; '.join(result.caveats)}")
    print()
    print_scores(run.scores)


def print_scores(scores: "Scores") -> None:
    from gliobench.scoring.table import METRICS, format_score, mean_dice

    summary, count = scores.summary, len(scores.cases)

    def cell(column: str) -> str:
        covered = f" ({summary[column].cases})" if 0 < summary[column].cases < count else ""
        return format_score(column, summary[column].mean) + covered

    print_table(
        ["Region", *(_METRIC_TITLES.get(metric, metric.title()) for metric in METRICS)],
        ([title, *(cell(f"{metric}_{region}") for metric in METRICS)] for region, title in REGION_TITLES.items()),
        numeric=True,
    )
    print(f"\nMean Dice {mean_dice(summary):.4f} over {count:,} case{'s' * (count != 1)}, protocol {scores.protocol}.")
    if any(0 < mean.cases < count for mean in summary.values()):
        print("(n): a mean over the n cases where that score is defined.")
