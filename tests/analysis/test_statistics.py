import numpy as np
import pytest
from scipy import stats

from gliobench.analysis.cases import CaseTable
from gliobench.analysis.comparison import compare_tables
from gliobench.analysis.ranking import lowest_ranks, standings
from gliobench.analysis.statistics import PatientResampler, holm
from gliobench.config.labels import ADULT
from gliobench.config.protocols import find_protocol

COLUMNS = [f"{metric}_{region}" for metric in ("dice", "hd95") for region in ADULT.regions]


def table(values, patients=None):
    """From (cases, 6): the three Dice scores, then the three HD95."""
    rows = {f"c{index:04d}": dict(zip(COLUMNS, row, strict=True)) for index, row in enumerate(values)}
    return CaseTable.of(rows, patients and dict(zip(rows, patients, strict=True)))


def distinct_patients(count):
    return PatientResampler([str(index) for index in range(count)])


def test_intervals_are_scipys_and_a_patients_scans_count_once():
    dice = np.random.default_rng(1).beta(5, 2, 40)
    theirs = tuple(stats.bootstrap((dice,), np.mean, method="percentile", rng=0).confidence_interval)
    twice = PatientResampler([str(index) for index in range(40) for _ in "ab"])
    assert distinct_patients(40).intervals(dice[:, None]) == [pytest.approx(theirs, abs=0.004)]
    assert twice.intervals(dice.repeat(2)[:, None]) == [pytest.approx(theirs, abs=0.004)]


def test_an_interval_by_hand():
    # Two patients give the means 0, 0.5 and 1 with chances 1/4, 1/2 and 1/4. An undefined score is left out.
    assert distinct_patients(2).intervals(np.array([[0, 3], [1, np.nan]])) == [(0, 1), (3, 3)]
    assert distinct_patients(1).intervals(np.ones((1, 1))) == [None]


def test_p_values_by_hand():
    # Of the 8 ways to sign 1, 2 and 3, two reach a sum of 6, six a sum of 2, and all a sum of 0.
    differences = np.array([[1, 2, 3], [1, -2, 3], [1, 2, -3]], float).T
    assert distinct_patients(3).p_values(differences).tolist() == [2 / 8, 6 / 8, 1]
    # With 1 and 2 the same patient's, there are 4 ways.
    assert PatientResampler(["a", "a", "b"]).p_values(differences[:, :1]).tolist() == [2 / 4]


@pytest.mark.parametrize(("count", "tolerance"), [(12, 1e-12), (60, 0.01)])
def test_p_values_are_scipys(count, tolerance):
    differences = np.random.default_rng(count).normal([0, 0.2, 0.5], 1, (count, 3))
    theirs = stats.permutation_test((differences,), np.mean, permutation_type="samples", n_resamples=50_000, rng=0)
    assert distinct_patients(count).p_values(differences) == pytest.approx(theirs.pvalue, abs=tolerance)


def test_holm_by_hand():
    assert holm(np.array([0.04, 0.01, 0.03, 0.005, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])
    assert holm(np.array([0.7, 0.6])).tolist() == [1, 1]


def claims_a_difference(rng, gain):
    """Whether `compare` claims a difference between two noisy scorings of 14 patients, each scanned twice."""
    difficulty = rng.normal(0, 1, (14, 6))
    patients = [str(index) for index in range(14) for _ in "ab"]
    first, second = (
        table((difficulty + shift + rng.standard_t(3, (14, 6))).repeat(2, 0) + rng.normal(0, 0.1, (28, 6)), patients)
        for shift in (0, gain)
    )
    return "better" in (verdict := compare_tables("ab", [first, second]).pairings[0].verdict) or "worse" in verdict


def test_with_no_true_difference_one_is_claimed_at_the_stated_rate():
    rng = np.random.default_rng(0)
    low, high = stats.binom.interval(0.99, 1000, 0.05)
    assert low <= sum(claims_a_difference(rng, 0) for _ in range(1000)) <= high
    assert sum(claims_a_difference(rng, 3) for _ in range(50)) >= 48


def test_ranks_are_scipys():
    values = np.random.default_rng(0).integers(4, size=(7, 30, 6)).astype(float)
    assert np.array_equal(lowest_ranks(values), stats.rankdata(values, "min", axis=0))


def test_the_brats_rank_by_hand():
    # Case 1 ranks them 1, 2, 3 by Dice and 3, 1, 1 by HD95. Case 2 ranks them 1, 1, 3 and 2, 1, 3.
    scores = [[(0.9, 5), (0.8, 2)], [(0.8, 1), (0.8, 1)], [(0.7, 1), (0.1, 373)]]
    rivals = [table([[dice] * 3 + [hd95] * 3 for dice, hd95 in cases]) for cases in scores]
    first, second, third = standings(rivals, find_protocol("brats2021").ranked_metrics)
    assert [standing.score for standing in (first, second, third)] == pytest.approx([7 / 12, 5 / 12, 10 / 12])
    assert [standing.place for standing in (first, second, third)] == [2, 1, 3]
    # The first and the third are level only when case 1 is drawn twice.
    assert [standing.places for standing in (first, second, third)] == [(2, 2), (1, 1), (2, 3)]
    assert [standing.share_first for standing in (first, second, third)] == [0, 1, 0]


def test_a_blank_hd95_ranks_first_only_where_both_masks_are_empty():
    right, wrong, found = (table([[dice] * 3 + [hd95] * 3]) for dice, hd95 in [(1, None), (0, None), (0, 90)])
    assert [
        standing.place for standing in standings([right, wrong, found], find_protocol("brats2019").ranked_metrics)
    ] == [1, 3, 2]
