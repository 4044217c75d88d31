import shutil
import zipfile
from pathlib import Path

import pytest

import gliobench
from gliobench import InputError
from gliobench.scoring.score_files import read_portal_file
from gliobench.scoring.table import Mean
from tests.support import REAL, needs_real_data

# In the 2021 portal's layout, whose rows after `mean` are wrong, and where a star marks a case that failed.
SYNAPSE_2021 = """\
scan_id,Dice_ET,Dice_TC,Dice_WT,Hausdorff95_ET,Hausdorff95_TC,Hausdorff95_WT,Precision_ET,Precision_TC,Precision_WT
BraTS2021_00001,0.5,0.75,0.9,2.236068,3,4,0.5,0.5,0.5
BraTS2021_00013,0,0.75,0.9,373.128664,3,4,,0.5,0.5
BraTS2021_00015*,0,0,0,374,374,374,0,0,0
mean,0.166667,0.5,0.6,249.788244,126.666667,127.333333,0.25,0.333333,0.333333
sd,9,9,9,9,9,9,9,9,9
25quantile,9,9,9,9,9,9,9,9,9
"""
LESION_WISE_2023 = """\
,LesionWise_Dice_ET,LesionWise_Dice_TC,LesionWise_Dice_WT,Num_FP_ET,Num_FP_TC,Num_FP_WT
BraTS-GLI-00001-000,0.1,0.2,0.3,2,0,0
"""
LEGACY_2023 = ",Dice_ET,Dice_TC,Dice_WT\nBraTS-GLI-00001-000,0.4,0.5,0.6\n"


@pytest.fixture
def run(brief_run):
    return shutil.copytree(brief_run.folder, Path("run"))


def written(text, name="scores.csv"):
    Path(name).write_bytes(text.encode())
    return Path(name)


@needs_real_data
def test_the_2019_sample_reproduces_its_own_mean(run):
    imported = gliobench.import_scores(run, REAL / "portal/brats2019-validation.csv")
    assert imported.scores.summary["hd95_et"].cases == 105
    assert round(imported.scores.summary["hd95_et"].mean, 5) == 4.30701
    assert "4.31 (105 cases)" in imported.leaderboard_page.read_text()


@needs_real_data
def test_the_2020_sample_inside_the_portals_zip(run):
    sample = REAL / "portal/brats2020-validation.csv"
    with zipfile.ZipFile("results.zip", "w") as archive:
        archive.write(sample, "Stats_Validation_final.csv")
        archive.writestr("Logs/log.txt", "")
    summary = gliobench.import_scores(run, "results.zip").scores.summary
    assert summary["dice_tc"].mean == pytest.approx(0.68093, abs=1e-5)  # its columns go ET, WT, TC
    penalties = sum(line.split(",")[10] == "373.12866" for line in sample.read_text().splitlines())
    assert summary["hd95_et"].penalised == penalties > 0


def test_summaries_are_recomputed_from_the_cases():
    summary = read_portal_file(written(SYNAPSE_2021)).summary
    assert summary["hd95_et"] == Mean(mean=(2.236068 + 373.128664 + 374) / 3, cases=3, penalised=2)
    assert summary["precision_et"] == Mean(mean=0.25, cases=2)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        lambda text: "Our results, BraTS\n\n" + text.replace("\n", "\n,,,,,,,,,\n") + "Downloaded on Monday\n",
        lambda text: text.upper().replace(",", "\t").replace("DICE_", "Dice "),
        lambda text: "".join(f",{line}\n" for line in text.replace(",0.9,", ',"90%",').splitlines()),
    ],
)
def test_a_spreadsheets_copy_is_the_same_file(resave):
    assert read_portal_file(written(resave(SYNAPSE_2021))) == read_portal_file(written(SYNAPSE_2021))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.236068", "2236068", "line 2: hd95_et is '2236068'"),
        ("0.5,0.75", "0.5,GroundTruthSeg/NotFound", "dice_tc is 'GroundTruthSeg/NotFound'"),
        ("0.5,0.75", ",0.75", "has no Dice"),
        ("0.5,0.75", "0.9,0.75", "its own mean row"),
        ("_00013", "_00001", "appears twice"),
        ("_00013", "_99999", "not a BraTS case"),
        ("_00013", "_00000", "brats2021 training"),
        ("Dice_TC", "Dice_ET", "two columns mean the same"),
        ("374,0,0,0", "37", "cut short"),
        ("Dice", "Score", "no header"),
    ],
)
def test_a_damaged_file_names_the_cause(old, new, message):
    with pytest.raises(InputError, match=message):
        read_portal_file(written(SYNAPSE_2021.replace(old, new)))


def test_the_two_files_of_2023_are_joined_and_overwritten_only_with_replace(run):
    with pytest.raises(InputError, match="lacks 218 of the 219"):
        gliobench.import_scores(run, written(LESION_WISE_2023))
    gliobench.import_scores(run, written(LESION_WISE_2023), partial=True)
    joined = gliobench.import_scores(run, written(LEGACY_2023), partial=True)
    assert [joined.scores.summary[column].mean for column in ("lesion_dice_tc", "dice_tc", "lesion_fp_et")] == [
        0.2,
        0.5,
        2,
    ]
    assert joined.leaderboard_page.read_text().count("partial, not comparable") == 1

    other = written(LEGACY_2023.replace("0.4", "0.9"))
    with pytest.raises(InputError, match="--replace"):
        gliobench.import_scores(run, other, partial=True)
    assert gliobench.import_scores(run, other, partial=True, replace=True).scores.metrics == ["dice"]
