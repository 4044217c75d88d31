import json
import shlex
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.task import find_task
from gliobench.data.splits import every_split
from gliobench.reporting.commands import command
from tests.support import BRIEF, load, reference_scores, save

MODEL = Path("nnUNet_results/Dataset001_ours/nnUNetTrainer__nnUNetPlans__3d_fullres")
SPLIT_FILE = Path("nnUNet_preprocessed/Dataset001_ours/splits_final.json")


@pytest.fixture
def splits(cohort):
    """A public task of six cases, in ./data."""
    cohort.rename("data")
    Path("ours.toml").write_text('name = "ours"\nprivate = false')
    return every_split(find_task("ours.toml"), gliobench.prepare("ours.toml").patients)


def truth(case):
    return Path(f"data/{case}/{case}_seg.nii.gz")


def write_maps(folder, cases, shift=1, values=(0, 1, 2, 0, 4)):
    for case in cases:
        shifted = np.roll(load(truth(case)), shift, 0)
        save(Path(folder, f"{case}.nii.gz"), np.array(values, "uint8")[shifted], nib.load(truth(case)).affine)
    return folder


def write_nnunet(splits, **options):
    for split in splits:
        write_maps(MODEL / f"fold_{split.fold}/validation", split.cases("test"), **options)
    SPLIT_FILE.parent.mkdir(parents=True, exist_ok=True)
    SPLIT_FILE.write_text(json.dumps([{"train": split.cases("train"), "val": split.cases("test")} for split in splits]))


def test_nnunets_folds_become_a_row_that_every_command_accepts(splits):
    write_nnunet(splits, values=(0, 2, 1, 0, 3))
    labels = {"background": 0, "edema": 1, "necrosis": 2, "enhancing": 3}
    (MODEL / "dataset.json").write_text(json.dumps({"labels": labels}))
    main(["evaluate", str(MODEL), "ours.toml", "--name", "nnU-Net | v2", "--fold", "all", "--out", "theirs"])
    run = gliobench.load("theirs")
    for case, scores in run.scores.cases.items():
        assert scores == pytest.approx(reference_scores(np.roll(load(truth(case)), 1, 0), load(truth(case))))
    stored = json.loads(Path("theirs/fold0/result.json").read_text())
    assert (len(run.scores.cases), stored["division"], stored["recipe"]) == (6, "open", {})

    ours = gliobench.run("scenet", "ours.toml", recipe="toy", settings=BRIEF, fold="all", name="Ours")
    gliobench.leaderboard([ours.folder, "theirs"])
    (section,) = (part for part in Path("leaderboard/ours.md").read_text().split("\n## ") if "| Rank |" in part)
    assert section.startswith("Open division, 5-fold cross-validation: 6 test cases")
    first, second = section.splitlines()[6:8]
    assert first.startswith(r"| nnU-Net \| v2, label maps | unknown | - | 1 |")
    assert "| unknown | declared, and its split file checked |" in first
    assert second.startswith("| Ours (scenet) |")
    assert "| 8 samples of ours | checked |" in second
    assert "evaluate MAPS ours.toml --fold all --name 'nnU-Net | v2' --data DATA" in section

    shutil.rmtree(MODEL)
    assert {check.name for check in gliobench.verify("theirs").checks if check.outcome != "passed"} == {
        "Predicting again"
    }
    assert gliobench.compare(ours.folder, "theirs").cases == 6
    assert "nnU-Net | v2" in gliobench.report("theirs").read_text()


def test_a_cross_validation_compares_with_an_undeclared_whole_cohort_which_is_not_ranked(splits):
    write_maps("maps", splits[0].parts)
    declared = gliobench.evaluate("maps", "ours.toml", name="Theirs", fold="all")
    whole = gliobench.evaluate("maps", "ours.toml", name="Theirs")
    assert (declared.result.division, whole.result.division, whole.result.ranked) == ("open", "other", False)
    assert {
        difference.mean for difference in gliobench.compare(declared.folder, whole.folder).pairings[0].differences
    } == {0}
    assert "| declared |" in whole.leaderboard_page.read_text()


def test_other_maps_under_the_same_name_are_another_row(splits):
    runs = [
        gliobench.evaluate(write_maps("maps", splits[0].parts, shift), "ours.toml", name="Theirs", fold="all")
        for shift in (1, 3, 1)
    ]
    assert runs[0].folder == runs[2].folder != runs[1].folder
    page = runs[0].leaderboard_page.read_text().partition("## Reading")[0]
    assert all(f"| {run.result.mean_dice:.4f} (" in page for run in runs)
    assert (page.count("\n## "), "±" in page) == (1, False)


def test_maps_must_be_of_exactly_the_test_cases(splits):
    tested = splits[0].cases("test")
    for cases, message in (
        (tested[1:], f"No map for: 1 case, {tested[0]}"),
        (splits[0].parts, "Not among them: 4 cases"),
    ):
        with pytest.raises(InputError, match=message):
            gliobench.evaluate(write_maps(f"maps{len(cases)}", cases), "ours.toml", name="Theirs", fold=0)
    write_nnunet(splits[:2])
    with pytest.raises(InputError, match="has the maps of fold_0, fold_1, but no"):
        gliobench.evaluate(MODEL, "ours.toml", name="Theirs", fold="all")
    with pytest.raises(InputError, match="--name"):
        gliobench.evaluate(MODEL, "ours.toml", fold=0)
    assert not Path("runs").exists()


def test_a_split_file_that_contradicts_the_declaration_is_refused(splits):
    write_nnunet(splits)
    folds = json.loads(SPLIT_FILE.read_text())
    folds[3]["train"] += folds[3]["val"]
    SPLIT_FILE.write_text(json.dumps(folds))
    assert gliobench.evaluate(
        MODEL / "fold_2/validation", "ours.toml", name="Theirs", fold=2
    ).result.provenance.split_checked
    with pytest.raises(InputError, match=f"--fold 3 says .* {folds[3]['val'][0]}"):
        gliobench.evaluate(MODEL, "ours.toml", name="Theirs", fold="all")
    (MODEL / "fold_2").rename(MODEL / "fold_all")
    with pytest.raises(InputError, match="training on every case"):
        gliobench.evaluate(MODEL / "fold_all/validation", "ours.toml", name="Theirs", fold=2)


def test_labels_are_never_guessed(splits):
    write_maps("maps", splits[0].cases("test"), values=(0, 2, 1, 0, 3))
    for labels in (None, "brats2023"):
        with pytest.raises(InputError, match="nnunet"):
            gliobench.evaluate("maps", "ours.toml", name="Theirs", fold=0, pred_labels=labels)
    run = gliobench.evaluate("maps", "ours.toml", name="Theirs", fold=0, pred_labels="nnunet")
    for case in run.scores.cases:
        assert np.array_equal(load(run.folder / f"predictions/{case}.nii.gz"), np.roll(load(truth(case)), 1, 0))


def test_weights_from_elsewhere_enter_the_open_division_by_their_fold(brief_run, phantoms):
    described = {
        "model": "scenet",
        "recipe": "toy",
        "data": phantoms,
        "settings": {"model.levels": 2, "data.patch": 16},
    }
    shutil.copy(brief_run.folder / "model.safetensors", "theirs.safetensors")
    run = gliobench.evaluate("theirs.safetensors", "toy", **described, fold=0, name="Theirs")
    assert (run.result.division, run.scores) == ("open", brief_run.scores)
    main(
        [
            *shlex.split(command(run.result).replace("WEIGHTS", "theirs.safetensors"))[1:],
            "--data",
            str(phantoms),
            "--out",
            "again",
        ]
    )
    assert gliobench.load("again").result.identity() == run.result.identity()
    with pytest.raises(InputError, match=r"by .*split\.csv it met those of 6 cases"):
        gliobench.evaluate(brief_run.folder / "model.safetensors", "toy", **described, fold=1)
    with pytest.raises(InputError, match="seen in training"):
        gliobench.evaluate(brief_run.folder, "toy", data=phantoms, fold=1)


@pytest.mark.parametrize("name", ["", " ", "a" * 81, "bell\a"])
def test_a_name_must_fit_a_row(name):
    with pytest.raises(InputError, match="--name"):
        gliobench.evaluate(".", "toy", name=name)
