"""Which rows of a leaderboard share a table, and their order in it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gliobench.analysis.cases import joined_patients
from gliobench.analysis.pooling import LeaderboardRow, grouped, without_pooled_folds
from gliobench.analysis.ranking import Standing, standings
from gliobench.config.protocols import find_protocol
from gliobench.results.divisions import Division
from gliobench.results.shipped_recipes import recipe_owner


class DivisionTable(NamedTuple):
    division: Division
    key: tuple[object, ...]
    """All that its rows have in common."""
    maps: tuple[str, ...]
    """Digests of the test cases and their reference maps."""
    rows: list[LeaderboardRow]


def division_tables(rows: Sequence[LeaderboardRow]) -> list[DivisionTable]:
    """The closed tables, the open ones, and then the rows that are not ranked.

    A table is left out if it would only repeat another, or the folds of cross-validations.
    """
    rows = sorted(rows, key=lambda row: (len(row.folds) == 1, row.folds, row.first.name, row.first.weights_digest))
    # All folds together have the same maps as an evaluation of the whole cohort.
    whole_cohorts = {
        row.tested_on: (facts.reference_digest,)
        for row in rows
        if (facts := row.first.provenance) and row.cases == facts.cohort_cases
    }

    def tested(row: LeaderboardRow) -> tuple[tuple[str, ...], str]:
        return whole_cohorts.get(row.tested_on, row.tested_on), row.first.protocol

    def tested_and_trained(row: LeaderboardRow) -> tuple[tuple[str, ...], str, tuple[object, ...]]:
        first = row.first
        recipe = recipe_owner(first.model, first.recipe_name), first.recipe_name, first.recipe_version
        return *tested(row), (*recipe, row.trained_on)

    by_division = grouped(rows, lambda row: row.verdict.division)
    closed = grouped(by_division["closed"], tested_and_trained)
    tables = [DivisionTable("closed", key, key[0], members) for key, members in closed.items()]
    for key, members in grouped((row for row in rows if row.verdict.division != "other"), tested).items():
        if not any(len(alike) == len(members) and alike[0] is members[0] for alike in closed.values()):
            tables.append(DivisionTable("open", key, key[0], members))
    unranked = sorted(without_pooled_folds(by_division["other"], rows), key=lambda row: row.first.name)
    tables.append(DivisionTable("other", (), (), unranked))
    return [table for table in tables if without_pooled_folds(table.rows, rows)]


def ranked(rows: Sequence[LeaderboardRow]) -> tuple[list[LeaderboardRow], list[Standing | None]]:
    """The rows of one table, best first. Without per-case scores they go by mean Dice, and have no standing."""
    rows = sorted(rows, key=lambda row: (-row.mean_dice, row.first.name))
    tables = [row.table for row in rows if row.table]
    if not 1 < len(tables) == len(rows):
        return rows, [None] * len(rows)
    tables[0] = replace(tables[0], patient_of=joined_patients(tables[0].cases, [table.patient_of for table in tables]))
    places = standings(tables, find_protocol(rows[0].first.protocol).ranked_metrics)
    order = sorted(range(len(rows)), key=lambda index: places[index].place)
    return [rows[index] for index in order], [places[index] for index in order]
