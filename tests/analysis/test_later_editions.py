"""Means, ranks, comparisons and tables with six regions, the metrics of 2025, and the blanks of 2026."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.text import Text

import gliobench
from gliobench import InputError
from gliobench.analysis.cases import CaseTable
from gliobench.analysis.comparison import compare_sources
from gliobench.analysis.ranking import standings
from gliobench.analysis.sources import Source
from gliobench.cli.display import print_scores
from gliobench.config.protocols import PROTOCOLS
from gliobench.reporting import cells
from gliobench.reporting.breakdowns import cases_table, scores_table
from gliobench.scoring.table import MEAN_DICE, Scores, mean_dice
from tests.support import BRIEF

BLANKS = {
    "a": {"dice_wt": 0.9, "dice_cc": None, "dice_ed": None},
    "b": {"dice_wt": 0.7, "dice_cc": 0.2, "dice_ed": None},
    "c": {"dice_wt": None, "dice_cc": None, "dice_ed": None},
}


def scores_under(protocol, cases=3):
    """Each case lacks one more tissue in its prediction, and the first has no label 3 on either side."""
    scheme, rows = PROTOCOLS[protocol].labels, {}
    for index in range(cases):
        truth = np.zeros((24, 6, 6), np.uint8)
        for label, _ in scheme.meanings:
            truth[4 * label : 4 * label + 4] = label if index or label != 3 else 0
        prediction = np.roll(truth * (truth > index), 1, axis=0)
        rows[f"case{index}"] = gliobench.score_arrays(prediction, truth, protocol=protocol, labels=scheme.name)
    return Scores(protocol, rows, {"hd95_et": 2})


def test_blanks_are_left_out_of_every_mean():
    summary, table = Scores("brats2026-peds", BLANKS).summary, CaseTable.of(BLANKS)
    assert (summary["dice_cc"].mean, summary["dice_cc"].cases, summary["dice_ed"].mean) == (0.2, 1, None)
    assert mean_dice(summary) == table.mean(MEAN_DICE) == pytest.approx((0.8 + 0.2) / 2)
    np.testing.assert_allclose(table.columns[MEAN_DICE], [0.9, 0.45, np.nan])
    assert [row[:2] for row in scores_table(table, {}).rows] == [
        ["Mean Dice", "0.5000"],
        ["Dice WT", "0.8000"],
        ["Dice CC", "0.2000"],
    ]
    assert [row[0] for row in cases_table(table, {}, PROTOCOLS["brats2026-peds"]).rows] == ["b", "a", "c"]


def test_the_interval_of_the_mean_dice_is_around_the_mean_that_is_shown():
    # The cases' means average 0.82, and the regions' means 0.5.
    rows = {f"case{index}": {"dice_wt": 0.9, "dice_cc": None if index % 5 else 0.1} for index in range(200)}
    assert CaseTable.of(rows).intervals[MEAN_DICE] == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize(
    ("protocol", "winner"),
    [("brats2021", 0), ("brats2024", 1), ("brats2025", 1), ("brats2025-peds", 2), ("brats2026-peds", 3)],
)
def test_each_protocol_ranks_by_its_own_metrics(protocol, winner):
    metrics = ["dice", "hd95", "nsd05", "lesion_dice", "lesion_hd95", "lesion_nsd05", "lesion_nsd1"]
    gains = [{"hd95": -0.1}, {"lesion_dice": 0.1}, {"lesion_nsd05": 0.1, "lesion_nsd1": 0.1}, {"nsd05": 0.1}]
    rivals = [CaseTable.of({"a": {f"{metric}_ed": 0.5 + gain.get(metric, 0) for metric in metrics}}) for gain in gains]
    places = [standing.place for standing in standings(rivals, PROTOCOLS[protocol].ranked_metrics)]
    assert [index for index, place in enumerate(places) if place == 1] == [winner]


def test_rightly_predicting_no_cyst_ranks_above_predicting_one():
    rivals = [CaseTable.of({"a": {"dice_cc": score, "nsd05_cc": score}}) for score in (0.0, None, None)]
    assert [standing.place for standing in standings(rivals, PROTOCOLS["brats2026-peds"].ranked_metrics)] == [3, 1, 1]


def sources(*protocols, recorded):
    return [Source(name, CaseTable.of(scores_under(name).cases), name if recorded else "") for name in protocols]


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(
    "protocols",
    [
        ("brats2021", "brats2026-peds"),
        ("brats2023", "brats2024"),
        ("brats2024", "brats2024-peds"),
        ("brats2024", "brats2025"),
        ("brats2025-peds", "brats2026-peds"),
    ],
)
def test_different_rules_are_never_compared(protocols, recorded):
    with pytest.raises(InputError, match="Score both under one protocol"):
        compare_sources(sources(*protocols, recorded=recorded), partial=False)


def test_recorded_protocols_are_told_apart_by_their_rules_and_not_their_names():
    assert compare_sources(sources("brats2023", "brats2023-africa", recorded=True), partial=False).tests == 12
    with pytest.raises(InputError, match="different rules"):
        compare_sources(sources("brats2023-africa", "brats2024-africa", recorded=True), partial=False)


def test_a_comparison_tests_the_new_metrics_where_both_sides_define_them():
    (pairing,) = compare_sources(sources("brats2026-peds", "brats2026-peds", recorded=False), partial=False).pairings
    cases = {difference.column: difference.cases for difference in pairing.differences}
    assert (len(cases), cases["nsd05_wt"], cases["lesion_f1_cc"]) == (24, 3, 2)


def test_leaderboard_cells_show_what_is_ranked():
    for protocol, title in (("brats2025-peds", "Lesion NSD 1.0 ED"), ("brats2026-peds", "NSD 0.5 CC")):
        assert title in cells.by_score(scores_under(protocol).summary, 3, {})


@pytest.mark.parametrize("width", [80, 100, 120])
@pytest.mark.parametrize("protocol", ["brats2025", "brats2026-peds"])
def test_six_regions_fit_a_terminal(protocol, width, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    scores = scores_under(protocol)
    print_scores(scores)
    lines = Text.from_ansi(capsys.readouterr().out).plain.splitlines()
    assert max(map(len, lines)) <= width
    assert set(lines[1]) == {"─"}  # no title has wrapped
    means = [f"{scores.summary[f'dice_{region}'].mean:.4f}" for region in scores.regions]
    assert re.findall(r"\d\.\d+", lines[2]) == means
    assert any(re.search(r"penalised +2|2 penalised", line) for line in lines)


def test_piped_the_first_row_is_dice_and_notes_stay_in_their_cells(capsys):
    print_scores(scores_under("brats2026-peds"))
    header, dice, hd95, *_ = capsys.readouterr().out.splitlines()
    assert header.split()[:7] == ["Mean", "Whole", "tumour", "Tumour", "core", "Enhancing", "tumour"]
    assert dice.startswith("Dice ")
    assert "(2 cases)" in dice
    assert hd95.startswith("HD95 (voxels)")


@pytest.mark.parametrize(("protocol", "ranked"), [("brats2025", "Lesion Dice RC"), ("brats2026-peds", "NSD 0.5 CC")])
def test_a_run_its_report_and_its_leaderboard(protocol, ranked):
    Path("six.toml").write_text(
        f'name = "six"\nprotocol = "{protocol}"\nlabels = "{PROTOCOLS[protocol].labels.name}"\n'
        'phantoms = true\ncases = 15\nprivate = false\nrecipe = "toy"\n'
    )
    run = gliobench.run("scenet", "six.toml", settings=BRIEF)
    page = gliobench.report(run.folder, out="report.html", export="tables").read_text()
    assert ranked in Path("tables/table-cases.csv").read_text()
    assert "NSD 0.5 of each case" in page
    assert f"Mean Dice,{run.result.mean_dice:.4f}," in Path("tables/table-scores.csv").read_text()
    assert ranked in Path(run.leaderboard_page).read_text()
    assert not re.search(r"\bnan\b", re.sub(r"base64,[^\"]*", "", page))
