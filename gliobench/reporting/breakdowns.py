"""A report's tables: overall scores, scores by subgroup, and scores per case."""

from collections.abc import Mapping

import numpy as np

from gliobench.analysis.cases import CaseTable, by_region
from gliobench.analysis.pooling import grouped
from gliobench.config.arrays import Array
from gliobench.config.official_cases import official_case
from gliobench.config.protocols import Protocol
from gliobench.reporting.cells import Cells
from gliobench.reporting.text_tables import TextTable
from gliobench.results.record import Membership
from gliobench.scoring.table import MEAN_DICE, METRIC_TITLES, column_title, decimals

_THIRDS = ("Smallest third", "Middle third", "Largest third")


def scores_table(table: CaseTable, penalised: Mapping[str, int]) -> TextTable:
    def row(column: str) -> Cells:
        values = _without_nan(table.columns[column])
        figures = {"Mean": table.mean(column), **_interval(table, column)}
        if len(values) > 1:
            figures["SD"] = values.std(ddof=1)
        figures |= dict(
            zip(("Lower quartile", "Median", "Upper quartile"), np.percentile(values, [25, 50, 75]), strict=True)
        )
        counts = {"Cases": str(len(values)), "Penalised": str(penalised.get(column, ""))}
        return (
            {"Score": column_title(column)}
            | {title: _number(value, column) for title, value in figures.items()}
            | counts
        )

    columns = [MEAN_DICE, *by_region(table.columns, *METRIC_TITLES)]
    return TextTable.of(row(column) for column in columns if _without_nan(table.columns.get(column, np.empty(0))).size)


def group_tables(
    table: CaseTable, tested: Mapping[str, Membership], sizes_ml: Mapping[str, float], protocol: Protocol
) -> dict[str, TextTable]:
    """Mean scores by site, grade, the manifest's group and tumour size: one table for each that is known."""
    listings = {case: listing for case in table.cases if (listing := official_case(case))}
    kinds = {
        "Site": {case: listing.site for case, listing in listings.items()},
        "Grade": {case: listing.grade for case, listing in listings.items()},
        "Group": {case: membership.group for case, membership in tested.items()},
    }
    groups = {title: _by_kind(table.cases, known) for title, known in kinds.items() if any(known.values())}
    if sizes_ml:
        groups["Tumour size"] = _by_size(sizes_ml)
    return {
        title: TextTable.of({title: name} | _means(table.only(cases), protocol) for name, cases in members.items())
        for title, members in groups.items()
    }


def cases_table(table: CaseTable, sizes_ml: Mapping[str, float], protocol: Protocol) -> TextTable:
    """One row per case, with the lowest mean Dice first."""
    columns = [MEAN_DICE, *by_region(table.columns, *_with_ranked(protocol, "sensitivity"))]
    return TextTable.of(
        {"Case": table.cases[index], "Tumour (ml)": f"{sizes_ml[table.cases[index]]:.1f}" if sizes_ml else ""}
        | {column_title(column): _number(table.columns[column][index], column) for column in columns}
        for index in table.worst_first()
    )


def _by_kind(cases: list[str], known: Mapping[str, str]) -> dict[str, list[str]]:
    """The largest group first."""
    groups = grouped(cases, lambda case: known.get(case) or "unknown")
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def _by_size(sizes_ml: Mapping[str, float]) -> dict[str, list[str]]:
    ordered = sorted(sizes_ml, key=sizes_ml.__getitem__)
    third_of = {case: (6 * position + 3) // (2 * len(ordered)) for position, case in enumerate(ordered)}
    thirds = grouped(ordered, third_of.__getitem__)
    return {
        f"{_THIRDS[third]}, {sizes_ml[cases[0]]:.1f} to {sizes_ml[cases[-1]]:.1f} ml": cases
        for third, cases in thirds.items()
    }


def _means(table: CaseTable, protocol: Protocol) -> Cells:
    def means(*columns: str) -> Cells:
        return {column_title(column): _number(table.mean(column), column) for column in columns}

    interval = {title: _number(end, MEAN_DICE) for title, end in _interval(table, MEAN_DICE).items()}
    regions = means(*by_region(table.columns, *_with_ranked(protocol)))
    return {"Cases": str(len(table.cases))} | means(MEAN_DICE) | interval | regions


def _with_ranked(protocol: Protocol, *others: str) -> list[str]:
    """Dice, HD95, `others`, and whatever else the protocol ranks by."""
    return list(dict.fromkeys(("dice", "hd95", *others, *protocol.ranked_metrics)))


def _interval(table: CaseTable, column: str) -> dict[str, float]:
    return dict(zip(("95 % from", "95 % to"), table.intervals.get(column, ()), strict=False))


def _without_nan(values: Array) -> Array:
    return values[~np.isnan(values)]


def _number(value: float, column: str) -> str:
    return "" if np.isnan(value) else f"{value:.{decimals(column)}f}"
