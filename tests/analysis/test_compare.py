import csv
from pathlib import Path

import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from tests.support import REAL, needs_real_data

HEADER = ["case", "dice_wt", "dice_tc", "dice_et", "hd95_wt", "hd95_tc", "hd95_et"]


def scores(gain=(0,) * 6, cases=30):
    values = np.random.default_rng(0).uniform(0.5, 0.8, (cases, 6)) * [1, 1, 1, 10, 10, 10] + gain
    return [[f"case{index}", *(f"{value:.4f}" for value in row)] for index, row in enumerate(values)]


def write(name, rows, header=HEADER, **dialect):
    with Path(name).open("w", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return name


def test_the_table_and_the_verdict(capsys):
    main(["compare", write("a.csv", scores()), write("b.csv", scores([0.012, 0, 0, 0, 0, 1.5])), "--export", "t.tex"])
    printed = capsys.readouterr().out
    rows = {line[:7]: line.split()[-4:] for line in printed.splitlines()}
    assert rows["Dice WT"] == ["+0.012", "+0.012", "+0.012", "0.0001"]
    assert rows["Dice TC"] == ["+0.000", "+0.000", "+0.000", "1.0000"]
    assert "b.csv is better than a.csv in Dice WT, and worse than a.csv in HD95 ET; the other" in printed
    assert "HD95 ET & 30 &" in Path("t.tex").read_text()


def test_every_rival_counts_towards_the_correction():
    first, second = write("a.csv", scores(cases=9)), write("b.csv", scores([0.1] * 6, cases=9))
    assert gliobench.compare(first, second).pairings[0].differences[0].p == 6 * 2 / 2**9
    assert gliobench.compare(first, second, first).pairings[0].differences[0].p == 12 * 2 / 2**9


def test_too_few_patients_give_no_verdict():
    found = gliobench.compare(write("a.csv", scores(cases=6)), write("b.csv", scores([0.1] * 6, cases=6)))
    assert "6 patients are too few" in found.pairings[0].verdict


def test_cases_pair_by_name_however_the_file_was_saved():
    rows = scores([0.01, -0.02, 0, 1, 0, 0])
    clean = gliobench.compare(write("a.csv", scores()), write("b.csv", rows))
    saved = [[case.upper(), *(cell.replace(".", ",") for cell in cells)] for case, *cells in reversed(rows)]
    titles = [title.replace("_", " ").title() for title in HEADER]
    write("b.csv", [[], titles, *saved, [], ["Mean", *"000000"]], header=["My scores"], delimiter=";")
    assert gliobench.compare("a.csv", "b.csv") == clean


def test_no_case_is_dropped_silently():
    first, second = write("a.csv", scores()), write("b.csv", scores()[1:])
    with pytest.raises(InputError, match=r"b\.csv lacks 1 case: case0"):
        gliobench.compare(first, second)
    assert gliobench.compare(first, second, partial=True).cases == 29


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (scores() + scores()[:1], "case0 appears twice"),
        ([["case0", 85.1, 0.5, 0.5, 1, 1, 1]], "dice_wt is '85.1'"),
        ([["case0", 0.5]], "fewer cells"),
        ([["other", 0.5, 0.5, 0.5, 1, 1, 1]], "no case in common"),
    ],
)
def test_a_bad_file_is_named(rows, message):
    with pytest.raises(InputError, match=message):
        gliobench.compare(write("a.csv", scores()), write("b.csv", rows))


def test_a_run_its_record_and_its_csv_are_the_same(brief_run):
    gliobench.leaderboard(brief_run.folder)
    (record,) = Path("leaderboard/results").glob("*.json")
    found = gliobench.compare(brief_run.folder, record, brief_run.folder / "cases.csv")
    assert {difference.mean for pairing in found.pairings for difference in pairing.differences} == {0}
    assert found.pairings[0].differences[0].baseline == pytest.approx(brief_run.result.scores["dice_wt"].mean)


def test_two_definitions_of_hd95_are_never_compared(brief_run, phantoms):
    gliobench.score(brief_run.folder / "predictions", phantoms, partial=True, protocol="brats2023", csv="2023.csv")
    with pytest.raises(InputError, match="define HD95 differently"):
        gliobench.compare(brief_run.folder, "2023.csv")


@needs_real_data
def test_a_portals_file_is_read():
    file = next((REAL / "portal").glob("*2020*"))
    found = gliobench.compare(file, file)
    assert (found.cases, found.tests) == (125, 6)


def test_our_own_files_say_their_protocol_and_a_manifests_patients(phantoms):
    cases = sorted(path.name for path in phantoms.iterdir())
    rows = [[case, f"MRN{index // 6}", phantoms / case / f"{case}_seg.nii.gz"] for index, case in enumerate(cases)]
    write("manifest.csv", rows, ["case", "patient", "seg"])
    for protocol in ("brats2019", "brats2021"):
        gliobench.score(phantoms, "manifest.csv", protocol=protocol, csv=f"{protocol}.csv")
    assert "MRN" not in Path("brats2021.csv").read_text().upper()
    assert gliobench.compare("brats2021.csv", "brats2021.csv").patients == 5
    with pytest.raises(InputError, match="have different rules"):
        gliobench.compare("brats2019.csv", "brats2021.csv")


def test_what_each_source_knows_of_the_patients_is_joined():
    pairs = [[*row, f"P{index // 2}"] for index, row in enumerate(scores(cases=12))]
    offset = [[*row, f"Q{(index + 1) // 2 if index < 4 else index}"] for index, row in enumerate(scores(cases=12))]
    header = [*HEADER, "Patient"]
    assert gliobench.compare(write("a.csv", pairs, header), write("b.csv", offset, header)).patients == 5


def test_a_file_that_mixes_protocols_is_refused():
    rows = [[*row, f"brats202{index % 2}"] for index, row in enumerate(scores())]
    with pytest.raises(InputError, match="'brats2020' and 'brats2021'"):
        gliobench.compare(write("a.csv", rows, [*HEADER, "protocol"]), write("b.csv", scores()))
