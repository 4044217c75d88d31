from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_text_table
from gliobench.errors import counted


def compare(baseline: Path, /, *rivals: Path, export: options.Export = None, partial: bool = False) -> None:
    """Test whether the scores of runs differ significantly, case by case.

    Args:
        baseline: A run, a folder of folds, a leaderboard record, a per-case CSV file or a portal's result file.
        rivals: One or more of the same kinds. Each is compared with the baseline.
        partial: Compare only the cases that all inputs share. Without this, a missing case is an error.
    """
    from gliobench.reporting.differences import differences_table
    from gliobench.reporting.text_tables import export_tables

    comparison = gliobench.compare(baseline, *rivals, partial=partial)
    tables = [
        (f"{pairing.rival} minus {comparison.baseline}", differences_table(pairing)) for pairing in comparison.pairings
    ]
    if export:
        export_tables(dict(tables), export)
    for pairing, (title, table) in zip(comparison.pairings, tables, strict=True):
        print(f"{title}\n")
        print_text_table(table)
        print(f"\n{pairing.verdict}\n")
    print(
        f"{counted(comparison.cases, 'case')} of {counted(comparison.patients, 'patient')}. "
        "Each interval is a bootstrap over patients.\n"
        f"p is from a paired permutation test, with Holm's correction for {counted(comparison.tests, 'test')}."
    )
