import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.scoring.table import Mean, Scores, read_rows
from tests.support import BRATS_AFFINE, load, save

RELABELLED = {"brats": [0, 1, 2, 0, 4], "brats2023": [0, 1, 2, 0, 3], "nnunet": [0, 2, 1, 0, 3]}


@pytest.fixture
def write(phantoms):
    """Write toy cases 2 to 4 to a folder. Case 3 has no enhancing tumour; predictions are off by a voxel."""

    def write(folder, scheme="brats", name="case{}.nii.gz", change=lambda voxels: voxels, affine=BRATS_AFFINE):
        for number in (2, 3, 4):
            labels = np.array(RELABELLED[scheme], np.uint8)[
                load(phantoms / f"Toy_00{number}/Toy_00{number}_seg.nii.gz")
            ]
            save(Path(folder, name.format(number)), change(np.roll(labels, "pred" in folder, axis=0)), affine)
        return folder

    return write


@pytest.fixture
def expected(write):
    return list(gliobench.score(write("plain-pred"), write("plain-truth")).cases.values())


def rows(*arguments, **options):
    return list(gliobench.score(*arguments, **options).cases.values())


@pytest.mark.parametrize("name", ["CASE{}_pred.nii", "deep/er/case{}-seg.nii.gz", "case{0}/case{0}_seg.nii.gz"])
def test_files_pair_by_case_id(write, expected, name):
    assert rows(write("pred", name=name), write("truth", name="case{}_seg.nii.gz")) == expected


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_read_where_it_is(write, expected, kind):
    Path(write("pred", name="inner/case{}_pred.nii.gz"), "._case2_pred.nii.gz").write_text("a resource fork")
    assert rows(shutil.make_archive("packed", kind, "pred"), "plain-truth") == expected


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [
        ({"0": "background", "1": "edema", "2": "non-enhancing tumor", "3": "enhancing tumour"}, "nnunet"),
        ({"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": [3]}, "nnunet"),
        ({"background": 0, "NCR": 1, "ED": 2, "ET": 3}, "brats2023"),
    ],
)
def test_a_dataset_json_settles_the_truth_over_its_names(write, expected, labels, scheme):
    name = "BraTS-GLI-0000{}-000.nii.gz"
    truth = write("raw/labelsTr", scheme, name)
    Path("raw/dataset.json").write_text(json.dumps({"labels": labels}))
    assert rows(write("pred", scheme, name), truth) == expected


@pytest.mark.parametrize(
    ("protocol", "cases", "penalised"), [("brats2019", 0, 0), ("brats2021", 3, 2), ("brats2023", 3, 2)]
)
def test_a_mean_says_what_it_covers(write, protocol, cases, penalised):
    write("pred", change=lambda voxels: np.where(voxels == 4, 1, voxels))
    summary = gliobench.score("pred", write("truth"), pred_labels="brats", protocol=protocol).summary
    assert (summary["hd95_et"].cases, summary["hd95_et"].penalised) == (cases, penalised)
    assert summary["dice_et"] == Mean(mean=1 / 3, cases=3)


def test_distances_are_in_millimetres(write, expected):
    doubled = BRATS_AFFINE @ np.diag([2, 2, 2, 1])
    scaled = rows(write("pred", affine=doubled), write("truth", affine=doubled))
    assert [row["hd95_wt"] for row in scaled] == [2 * row["hd95_wt"] for row in expected] != [0, 0, 0]


def test_two_files_and_floats(write, expected):
    write("pred", name="other{}.nii.gz", change=np.float32)
    assert rows("pred/other2.nii.gz", "plain-truth/case2.nii.gz") == expected[:1]


@pytest.mark.parametrize("predicted", RELABELLED)
@pytest.mark.parametrize("true", RELABELLED)
def test_stated_conventions_all_score_the_same(write, expected, predicted, true):
    assert rows(write("pred", predicted), write("truth", true), pred_labels=predicted, truth_labels=true) == expected


def test_what_settles_a_convention(write, expected):
    named = "BraTS-GLI-0000{}-000.nii.gz"
    assert rows(write("pred-a", "brats2023", named), write("a", "brats2023", named)) == expected
    assert rows(write("pred-b", "brats"), write("b", "nnunet"), truth_labels="nnunet") == expected
    Path("dataset.json").write_text("{}")
    with pytest.raises(InputError, match="--truth-labels"):
        gliobench.score("pred-a", "a")


@pytest.mark.parametrize(
    ("predicted", "true", "options", "message"),
    [
        ("brats2023", "brats", {}, "--pred-labels"),
        ("brats", "brats2023", {}, "--truth-labels"),
        ("brats2023", "brats", {"pred_labels": "brats"}, "They fit brats2023"),
        ("nnunet", "brats", {"pred_labels": "brats2023"}, "They fit nnunet"),
        ("nnunet", "brats2023", {"truth_labels": "brats2023"}, "They fit nnunet"),
        ("brats", "brats", {"pred_labels": "brat"}, "Did you mean 'brats'"),
    ],
)
def test_an_ambiguous_or_wrong_convention_is_refused(write, predicted, true, options, message):
    with pytest.raises(InputError, match=message):
        gliobench.score(write("pred", predicted), write("truth", true), **options, csv="scores.csv")
    assert not Path("scores.csv").exists()


def test_a_folder_that_mixes_three_and_four_is_refused(write):
    shutil.copy(Path(write("pred-other", "brats2023"), "case2.nii.gz"), write("pred"))
    with pytest.raises(InputError, match=r"A 3 in: case2\n  A 4 in: case4"):
        gliobench.score("pred", write("truth"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda voxels: voxels / 5, "probabilities"),
        (lambda voxels: np.where(voxels == 1, np.nan, voxels), "NaN"),
        (lambda voxels: np.eye(5, dtype="uint8")[voxels], "one 3-D volume"),
        (lambda voxels: voxels.astype("int16") * 64, "values from 0 to 256"),
        (lambda voxels: voxels[1:], "47x56x44 voxels"),
    ],
)
def test_what_is_not_a_label_map_is_refused(write, change, message):
    with pytest.raises(InputError, match=message):
        gliobench.score(write("pred", change=change), write("truth"), assume_aligned=True)


def test_a_true_header_is_followed_and_a_lost_one_refused(write, expected):
    for path in Path(write("pred")).iterdir():
        nib.save(nib.as_closest_canonical(nib.load(path)), path)
    assert rows("pred", write("truth")) == expected
    with pytest.raises(InputError, match=r"axes RAS(.|\n)*axes LPS(.|\n)*--assume-aligned"):
        gliobench.score(write("pred", affine=np.eye(4)), "truth")
    assert rows("pred", "truth", assume_aligned=True) == expected


def test_a_missing_prediction_is_left_out_only_with_partial(write):
    Path(write("pred"), "case3.nii.gz").unlink()
    with pytest.raises(InputError, match=r"no prediction \(1\): case3"):
        gliobench.score("pred", write("truth"))
    assert list(gliobench.score("pred", "truth", partial=True).cases) == ["case2", "case4"]


def test_case_names_stay_text_in_a_spreadsheet():
    row = {"dice_wt": 0.1 + 0.2, "dice_tc": 1, "dice_et": None}
    scores = Scores("brats2021", {"=1+1": row, "'quoted": row, 'a,"b': row})
    assert "\n'=1+1," in scores.to_csv()
    assert read_rows(scores.to_csv()) == scores.cases


def test_processes_give_what_threads_do_and_pass_on_a_bad_file(phantoms, monkeypatch):
    for path in sorted(phantoms.glob("*/*_seg.nii.gz"))[:8]:
        save(Path("maps", path.name), np.roll(load(path), 2, axis=0), nib.load(path).affine)
    by_threads = gliobench.score("maps", phantoms, partial=True, jobs=2)
    monkeypatch.setattr("gliobench.scoring.pairs.MANY_PAIRS", 8)
    monkeypatch.setattr("gliobench.scoring.pairs.map_ahead", None)
    assert gliobench.score("maps", phantoms, partial=True, jobs=2) == by_threads
    Path("maps/Toy_003_seg.nii.gz").write_bytes(b"no map")
    with pytest.raises(InputError, match=r"Toy_003_seg\.nii\.gz is truncated"):
        gliobench.score("maps", phantoms, partial=True, jobs=2)
