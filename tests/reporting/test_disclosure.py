"""A private task's subgroups give no patient's score away."""

import numpy as np
import pytest

from gliobench.analysis.cases import CaseTable
from gliobench.config.protocols import PROTOCOLS
from gliobench.reporting.breakdowns import group_tables
from gliobench.reporting.disclosure import safe_groups
from gliobench.results.record import Membership


def verdicts(groups, patients, defined=None):
    cases = np.arange(len(patients))
    return safe_groups([np.isin(cases, group) for group in groups], np.isin(cases, defined or cases), list(patients))


def test_a_second_group_is_hidden_with_a_group_of_one():
    assert verdicts([[0, 1, 2], [3, 4], [5]], "abcdef") == [True, False, False]


def test_two_scans_of_one_patient_are_a_group_of_one():
    assert verdicts([[0, 1], [2, 3], [4, 5]], "aabcde") == [False, True, False]


def test_a_site_less_a_grade_must_not_be_one_patient():
    assert verdicts([[0, 1, 2], [3, 4, 5], [0, 1], [0, 3]], "abcdef") == [True, True, False, True]


def test_a_score_that_only_one_of_a_group_has_is_hidden():
    assert verdicts([[0, 1]], "abcdef", defined=[0, 2, 3, 4]) == [False]


@pytest.mark.parametrize("seed", range(20))
def test_least_squares_recovers_no_case_from_what_is_shown(seed):
    rng = np.random.default_rng(seed)
    groups = [kind == value for kind in rng.integers(3, size=(4, 9)) for value in range(3)]
    safe = safe_groups(groups, np.ones(9, bool), list("abcdefghi"))
    shown, scores = np.array([np.ones(9), *np.array(groups)[safe]]), rng.random(9)
    assert len(shown) > 1
    assert not np.isclose(np.linalg.lstsq(shown, shown @ scores)[0], scores).any()


@pytest.mark.parametrize("private", [True, False])
def test_the_table_names_no_withheld_group_and_no_interval_of_a_few(private):
    groups = dict(zip("abcdefgh", ["north"] * 3 + ["south"] * 2 + ["west"] * 2 + ["Jane"], strict=True))
    table = CaseTable.of({case: {"dice_wt": index / 10} for index, case in enumerate(groups)}, {c: c for c in groups})
    tested = {case: Membership(part="test", patient=case, marks=[], group=group) for case, group in groups.items()}
    shown = group_tables(table, tested, {}, PROTOCOLS["brats2021"], private)["Group"]
    expected = [["north", "3", "0.1000"], ["south", "2", "0.3500"]]
    expected += [["Withheld", "3", ""]] if private else [["west", "2", "0.5500"], ["Jane", "1", "0.7000"]]
    assert shown.only(["Group", "Cases", "Dice WT"]).rows == expected
    assert ("95 % from" in shown.header) != private
