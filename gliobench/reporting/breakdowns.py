"""A report's tables: overall scores, scores by subgroup, and scores per case."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from gliobench.analysis.cases import CaseTable, by_region
from gliobench.analysis.pooling import grouped
from gliobench.config.official_cases import official_case
from gliobench.config.protocols import Protocol
from gliobench.reporting.cells import Cells
from gliobench.reporting.disclosure import safe_groups
from gliobench.reporting.text_tables import TextTable
from gliobench.results.record import Membership
from gliobench.scoring.table import MEAN_DICE, METRIC_TITLES, column_title, decimals

_THIRDS = ("Smallest third", "Middle third", "Largest third")
_SPREAD = {"std": "SD", "25%": "Lower quartile", "50%": "Median", "75%": "Upper quartile"}
_FEWEST_FOR_INTERVAL = 5  # with few patients, the ends of a bootstrap interval are single patients' scores


def scores_table(table: CaseTable, penalised: Mapping[str, int]) -> TextTable:
    described = pd.DataFrame(table.columns).describe().to_dict()

    def row(column: str) -> Cells:
        spread = {title: described[column][name] for name, title in _SPREAD.items()}
        figures = {"Mean": table.mean(column)} | _interval(table, column) | spread
        return (
            {"Score": column_title(column)}
            | {title: _number(value, column) for title, value in figures.items()}
            | {"Cases": f"{described[column]['count']:.0f}", "Penalised": str(penalised.get(column, ""))}
        )

    columns = [MEAN_DICE, *by_region(table.columns, *METRIC_TITLES)]
    return TextTable.of(row(column) for column in columns if column in described and described[column]["count"])


def group_tables(
    table: CaseTable, tested: Mapping[str, Membership], sizes_ml: Mapping[str, float], protocol: Protocol, private: bool
) -> dict[str, TextTable]:
    """Mean scores by site, grade, the manifest's group and tumour size: one table for each that is known.

    With `private`, nothing is shown from which one patient's score would follow. Groups that are left with no score
    share a row, since a name can identify a patient too.
    """
    listings = {case: listing for case in table.cases if (listing := official_case(case))}
    kinds = {
        "Site": {case: listing.site for case, listing in listings.items()},
        "Grade": {case: listing.grade for case, listing in listings.items()},
        "Group": {case: membership.group for case, membership in tested.items()},
    }
    groups = {title: _by_kind(table.cases, known) for title, known in kinds.items() if any(known.values())}
    if sizes_ml:
        groups["Tumour size"] = _by_size(sizes_ml)

    columns = by_region(table.columns, *_with_ranked(protocol))
    members = {(title, name): cases for title, named in groups.items() for name, cases in named.items()}
    shown = _safe_columns(table, list(members.values()), columns) if private else [columns] * len(members)
    rows: dict[str, list[Cells]] = {title: [] for title in groups}
    withheld = Counter[str]()
    for ((title, name), cases), safe in zip(members.items(), shown, strict=True):
        group = table.only(cases)
        if safe and not np.isnan(group.array(safe)).all():
            rows[title].append({title: name} | _means(group, columns, safe, private))
        elif private:
            withheld[title] += len(cases)
        else:
            rows[title].append({title: name, "Cases": str(len(cases))})
    for title, count in withheld.items():
        rows[title].append({title: "Withheld", "Cases": str(count)})
    return {title: TextTable.of(cells) for title, cells in rows.items()}


def _safe_columns(table: CaseTable, groups: list[list[str]], columns: list[str]) -> list[list[str]]:
    masks, patients = (
        [np.isin(table.cases, cases) for cases in groups],
        [table.patient_of[case] for case in table.cases],
    )
    safe = {column: safe_groups(masks, ~np.isnan(table.columns[column]), patients) for column in columns}
    return [[column for column in columns if safe[column][index]] for index in range(len(groups))]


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


def _means(group: CaseTable, columns: list[str], shown: list[str], private: bool) -> Cells:
    cells = {"Cases": str(len(group.cases))}
    if set(by_region(columns, "dice")) <= set(shown):
        cells[column_title(MEAN_DICE)] = _number(group.mean(MEAN_DICE), MEAN_DICE)
        if not private or group.resampler.count >= _FEWEST_FOR_INTERVAL:
            cells |= {title: _number(end, MEAN_DICE) for title, end in _interval(group, MEAN_DICE).items()}
    return cells | {
        column_title(column): _number(group.mean(column), column) if column in shown else "" for column in columns
    }


def _with_ranked(protocol: Protocol, *others: str) -> list[str]:
    """Dice, HD95, `others`, and whatever else the protocol ranks by."""
    return list(dict.fromkeys(("dice", "hd95", *others, *protocol.ranked_metrics)))


def _interval(table: CaseTable, column: str) -> dict[str, float]:
    return dict(zip(("95 % from", "95 % to"), table.intervals.get(column, ()), strict=False))


def _number(value: float, column: str) -> str:
    return "" if np.isnan(value) else f"{value:.{decimals(column)}f}"
