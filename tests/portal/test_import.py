import shutil
import zipfile
from pathlib import Path

import pytest

import gliobench
from gliobench import InputError
from gliobench.analysis.published import shipped_scores
from gliobench.cli import main
from gliobench.scoring.score_files import read_portal_file, read_score_file
from gliobench.scoring.table import Mean
from tests.support import BRIEF, MODALITIES, REAL, link_case, needs_real_data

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


def portal_file(cases, regions, metrics=("LesionWise_Dice", "LesionWise_Hausdorff95", "Num_FP")):
    """In the layout of 2023 to 2025. The scores of the regions are 0.1, 0.2 and so on, times ten for no ratio."""
    scores = {
        f"{metric}_{region}": number / (10 if "Dice" in metric or "NSD" in metric else 1)
        for metric in metrics
        for number, region in enumerate(regions.split(), 1)
    }
    rows = [["", *scores], *([label, *scores.values()] for label in (*cases, "mean", "std", "25quantile"))]
    return written("".join(",".join(map(str, row)) + "\n" for row in rows))


AFTER_TREATMENT, PAEDIATRIC = "ET NETC RC SNFH TC WT", "CC ED ET NETC TC WT"
LAYOUT_2025 = ("LesionWise_Dice", "LesionWise_NSD_0.5", "LesionWise_NSD_1.0")


@pytest.mark.parametrize(
    ("case", "regions", "metrics", "edition"),
    [
        ("BraTS-GLI-02073-100", AFTER_TREATMENT, ["LesionWise_Dice"], "brats2024"),
        ("BraTS-GLI-00001-000", AFTER_TREATMENT, LAYOUT_2025, "brats2025"),
        ("BraTS-GLI-02073-100", AFTER_TREATMENT, ["Dice", "NSD_0.5", "NSD_1.0"], "brats2025"),
        ("BraTS-PED-00267-000", "ET TC WT", ["LesionWise_Dice"], "brats2023-peds"),
        ("BraTS-PED-00267-000", PAEDIATRIC, ["Dice"], "brats2024-peds"),
        ("BraTS-PED-00267-000", PAEDIATRIC, LAYOUT_2025, "brats2025-peds"),
        ("BraTS-SSA-00125-000", "ET TC WT", LAYOUT_2025, "brats2025-africa"),
        ("BraTS-SSA-00125-000", "ET TC WT", ["LesionWise_Dice"], ""),
    ],
)
def test_cases_and_columns_together_tell_the_edition(case, regions, metrics, edition, caplog):
    scores = read_portal_file(portal_file([case], regions, metrics))
    assert scores.protocol == edition
    assert {score for column, score in scores.cases[case].items() if column.endswith("_wt")} == {
        len(regions.split()) / 10
    }
    assert len(scores.columns) == len(metrics) * len(regions.split())
    assert ("computed those wrongly" in caplog.text) == ("Dice" in metrics)


def test_import_asks_where_two_editions_are_possible(run):
    file = portal_file(["BraTS-SSA-00125-000"], "ET TC WT")
    with pytest.raises(InputError, match=r"brats2023-africa or brats2024-africa\. Say which with --edition"):
        gliobench.import_scores(run, file)
    with pytest.raises(InputError, match="not of brats2025-africa"):
        gliobench.import_scores(run, file, edition="brats2025-africa")
    imported = gliobench.import_scores(run, file, edition="brats2024-africa")
    assert imported.file.name == "official-brats2024-africa.json"
    assert "Validation set of brats2024-africa" in imported.leaderboard_page.read_text()


def test_a_download_shows_what_a_file_of_2024_lacks(run, phantoms, capsys):
    cases = ["BraTS-GLI-02073-100", "BraTS-GLI-02073-101"]
    for case in cases:
        link_case(phantoms / "Toy_000", Path("download"), case, kinds=MODALITIES)
    with pytest.raises(InputError, match="lacks 1 of the 2 validation cases in download"):
        gliobench.import_scores(run, portal_file(cases[:1], AFTER_TREATMENT), data="download")
    main(["import", str(run), str(portal_file(cases, AFTER_TREATMENT)), "--data", "download", "--edition", "brats2024"])
    printed = capsys.readouterr().out
    assert "Labels brats2024 (" in printed
    assert "Protocol brats2024, 2 cases" in printed
    page = Path("runs/leaderboard/toy.md").read_text()
    assert "Lesion Dice RC" in page
    assert "Gap in mean Dice" not in page  # the winners' figures are lesion-wise


@needs_real_data
def test_the_layout_of_2026_equals_our_own_columns():
    theirs = read_portal_file(REAL / "portal/brats2026-peds-scorer.csv")
    ours = read_score_file(REAL / "later-pairs/expected-brats2026-peds.csv")
    assert theirs.protocol == ours.protocol == "brats2026-peds"
    assert theirs.summary["hd95_cc"].penalised == 3
    assert read_score_file(REAL / "portal/brats2026-peds-scorer.csv").cases == theirs.cases
    for case, row in theirs.cases.items():
        assert row == pytest.approx(ours.cases[case], abs=1e-6)


@needs_real_data
def test_the_file_of_2026_is_imported(run):
    imported = gliobench.import_scores(run, REAL / "portal/brats2026-peds-scorer.csv")
    assert imported.scores.summary["dice_wt"].mean == pytest.approx(0.736668, abs=1e-6)


def test_in_2026_a_region_that_both_sides_lack_is_blank():
    header = [f"{metric}_{region}" for region in ("et", "tc", "wt") for metric in ("all_instance_f1", "global_dsc")]
    rows = "BraTS-GoAT-02489.nii.gz,,,1,0.5,1,0.5\nBraTS-GoAT-02490.nii.gz,1,0.8,1,0.5,1,0.5\n"
    scores = read_portal_file(written(f"subject_id,{','.join(header)}\n{rows}"))
    assert (scores.protocol, scores.summary["dice_et"]) == ("brats2026-goat", Mean(mean=0.8, cases=1))


@needs_real_data
@pytest.mark.parametrize("protocol", ["brats2024", "brats2024-peds", "brats2025", "brats2025-africa", "brats2026-goat"])
def test_our_own_files_of_later_protocols_are_read_whole(protocol):
    file = REAL / f"later-pairs/expected-{protocol}.csv"
    scores = read_score_file(file)
    assert set(scores.columns) == set(file.read_text().splitlines()[0].split(",")) - {"set", "case"}
    assert scores.protocol == protocol


def test_our_own_lesion_wise_file_is_not_of_the_edition_of_its_cases():
    text = "case,lesion_dice_et,lesion_dice_tc,lesion_dice_wt\nBraTS2021_00000,0.1,0.2,0.3\n"
    assert read_score_file(written(text)).protocol == "brats2023"


@needs_real_data
def test_compare_reads_the_file_of_2018_but_there_is_no_such_edition_to_import(run):
    sample = REAL / "portal/brats2018-validation.csv"
    comparison = gliobench.compare(sample, shutil.copy(sample, "copy.csv"))
    means = {difference.column: difference.baseline for difference in comparison.pairings[0].differences}
    assert (means["dice_et"], means["hd95_et"]) == pytest.approx((0.80116, 3.06046), abs=1e-5)
    with pytest.raises(InputError, match="outside the validation set of brats2019"):
        gliobench.import_scores(run, sample, partial=True)


def test_the_winners_lesion_wise_scores_are_never_taken_for_whole_volume_ones():
    winners = {row.task: row for row in shipped_scores() if row.task >= "brats2023" and row.task != "zzh"}
    assert {task: row.scores["lesion_dice_et"] for task, row in winners.items()} == {
        "brats2023": 0.8509,
        "brats2024": 0.7557,
        "brats2024-africa": 0.870,
    }
    assert all(row.mean_dice is None for row in winners.values())


def test_an_ensembles_score_has_its_own_row_and_no_member_is_credited(cohort):
    folds = gliobench.run("scenet", "custom", data=cohort, recipe="toy", settings=BRIEF, fold="all")
    members, file = [fold.folder for fold in folds.runs], written(LEGACY_2023)
    main(["import", *map(str, members[:2]), str(file), "--partial"])
    imported = gliobench.import_scores(folds.folder, written(LEGACY_2023.replace("0.4", "0.7")), partial=True)
    assert not any(path for member in members for path in member.glob("official-*"))
    page = imported.leaderboard_page.read_text()
    best, second = page.partition("as scored by its portal")[2].strip().splitlines()[2:4]
    assert best.startswith("| scenet (ensemble of 5) |")
    assert "| folds 0, 1, 2, 3, 4 | 1 (partial, not comparable) | 0.6000 |" in best
    assert second.startswith("| scenet (ensemble of 2) |")
    assert gliobench.compare(imported.file, imported.file).cases == 1
    assert gliobench.verify(folds.folder).ok
    gliobench.leaderboard(folds.folder)
    assert best in Path("leaderboard/custom.md").read_text()


def test_label_maps_that_were_submitted_get_a_row(brief_run):
    maps = shutil.copytree(brief_run.folder / "predictions", "maps")
    imported = gliobench.import_scores(maps, written(LEGACY_2023), name="Theirs", partial=True)
    gliobench.leaderboard(imported.file.parent)
    assert "| Theirs, label maps |" in Path("leaderboard/brats2023.md").read_text()
