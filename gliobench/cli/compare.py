from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_sheet
from gliobench.errors import counted


def compare(baseline: Path, /, *rivals: Path, export: options.Export = None, partial: bool = False) -> None:
    """Say whether runs really differ, case by case.

    Args:
        baseline: A run, a folder of folds, a leaderboard record, a per-case CSV file or a portal's file.
        rivals: More of those. Each is compared with the first.
        partial: Compare on the cases that all have. Otherwise any other case is an error.
    """
    from gliobench.reporting.differences import differences_sheet
    from gliobench.reporting.text_tables import export_sheets

    found = gliobench.compare(baseline, *rivals, partial=partial)
    sheets = {f"{each.rival} minus {found.baseline}": differences_sheet(each) for each in found.pairings}
    if export:
        export_sheets(sheets, export)
    for each in found.pairings:
        print(f"{each.rival} minus {found.baseline}\n")
        print_sheet(differences_sheet(each))
        print(f"\n{each.verdict}\n")
    print(
        f"{counted(found.cases, 'case')} of {counted(found.patients, 'patient')}. Each interval is a bootstrap over "
        f"patients.\np is from a paired permutation test, with Holm's correction for {found.tests} tests."
    )
