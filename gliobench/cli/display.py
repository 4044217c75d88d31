"""Tables on stdout: with a header rule on a terminal, and as plain aligned lines when piped."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from gliobench.config.labels import KNOWN_REGIONS
from gliobench.errors import counted

if TYPE_CHECKING:
    from gliobench.reporting.text_tables import TextTable
    from gliobench.results.run import Run
    from gliobench.scoring.table import Scores

_PIPED_WIDTH = 1000
_COLUMN_GAP = 3


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool | Sequence[bool] = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    terminal = sys.stdout.isatty()
    table = Table(box=box.SIMPLE_HEAD if terminal else None, pad_edge=False, show_edge=False)
    right_aligned = [numeric] * len(header) if isinstance(numeric, bool) else numeric
    for index, (title, right) in enumerate(zip(header, right_aligned, strict=True)):
        table.add_column(
            title, justify="right" if right and index else "left", style=None if index else "cyan", overflow="fold"
        )
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=None if terminal else _PIPED_WIDTH).print(table)


def print_text_table(table: "TextTable") -> None:
    """A table that is too wide for the terminal is printed in parts, and each part repeats the first column."""
    available_width = _available_width()
    first, *widths = _column_widths(table.header, table.rows)
    parts, used_width = [[0]], first
    for index, width in enumerate(widths, 1):
        if used_width + width > available_width and len(parts[-1]) > 1:
            parts.append([0])
            used_width = first
        parts[-1].append(index)
        used_width += width
    for part in parts:
        header, *rows = ([row[index] for index in part] for row in [table.header, *table.shown])
        if part is not parts[0]:
            print()
        print_table(header, rows, [table.numeric[index] for index in part])


def _available_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH


def _column_widths(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) + _COLUMN_GAP for column in zip(header, *rows, strict=True)]


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts), default=0) + 2
    for title, fact in facts.items():
        print(f"{title:<{width}}{fact}".rstrip())


def print_run(run: "Run") -> None:
    result = run.result
    facts = {
        "Run folder": str(run.folder),
        "Leaderboard": str(run.leaderboard_page),
    }
    if not result.from_maps:
        facts["Cost"] = f"{result.params:,} parameters, {result.macs / 1e9:,.1f} GMACs"
    facts["Division"] = run.verdict.division + (", not ranked" if run.verdict.division == "other" else "")
    if run.verdict.caveats:
        facts["Status"] = run.verdict.status
    print()
    print_facts(facts)
    print()
    print_scores(run.scores)


def print_scores(scores: "Scores") -> None:
    """Where the full table would not fit the terminal, regions get their short names and notes their own rows."""
    from gliobench.config.protocols import PROTOCOLS
    from gliobench.scoring.table import format_mean, mean_dice, metric_title, region_key

    summary, count, regions = scores.summary, len(scores.cases), scores.regions
    unit = PROTOCOLS[scores.protocol].distance_unit if scores.protocol else "mm"
    header = ["Mean", *(KNOWN_REGIONS[region].title for region in regions)]
    rows, narrow_rows = [], []
    for metric in scores.metrics:
        title = metric_title(metric, unit)
        means = {f"{metric}_{region}": summary[f"{metric}_{region}"] for region in regions}
        rows.append([title, *(format_mean(column, mean, count) for column, mean in means.items())])
        narrow_rows.append([title, *(cell.split()[0] for cell in rows[-1][1:])])
        notes = {
            "  cases": [str(mean.cases) if 0 < mean.cases < count else "" for mean in means.values()],
            "  penalised": [str(mean.penalised or "") for mean in means.values()],
        }
        narrow_rows += [[note, *cells] for note, cells in notes.items() if any(cells)]

    if sum(_column_widths(header, rows)) - _COLUMN_GAP <= _available_width():
        print_table(header, rows, numeric=True)
    else:
        print_table(["Mean", *(region.upper() for region in regions)], narrow_rows, numeric=True)
        print("\n" + textwrap.fill(f"{region_key(regions)}.", _available_width()))
    overall, penalised = mean_dice(summary), any(mean.penalised for mean in summary.values())
    print(f"\nLabels {scores.labels}." if scores.labels else "")
    print(
        f"Protocol {scores.protocol}, {counted(count, 'case')}{'' if penalised else ', none penalised'}."
        + ("" if overall is None else f" Mean Dice {overall:.4f}.")
    )
