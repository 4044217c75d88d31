import csv
import hashlib
import json
import shutil
import tomllib
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from filelock import FileLock

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.official_cases import training_folds
from gliobench.config.recipe import Recipe
from gliobench.models.scenet import SCENet
from gliobench.pipeline import stages
from gliobench.results.divisions import UNOFFICIAL_SCANS
from tests.support import BRIEF, REAL, link_case, load, needs_real_data, reference_scores, rewrite


def brief(data, task="custom", settings=BRIEF, **options):
    return gliobench.run("scenet", task, data=data, recipe="toy", settings=settings, device="cpu", **options)


def test_the_run_folder_holds_what_the_docs_say(brief_run, phantoms):
    folder = brief_run.folder
    visible = {path.name for path in folder.glob("[!.]*")}
    assert visible == {
        "plan.json",
        "patients.json",
        "result.json",
        "cases.csv",
        "split.csv",
        "model.safetensors",
        "predictions",
        "log.jsonl",
        "data.json",
        "checksums.sha256",
    }
    result = json.loads((folder / "result.json").read_text())
    assert (result["model"], result["task"]["name"], result["fold"], result["seed"]) == ("scenet", "toy", 0, 0)
    assert result["recipe"]["train"]["precision"] != "auto"
    assert result["weights_digest"] == hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    assert result["macs"] == gliobench.profile("scenet", recipe="toy", settings=BRIEF, counts_only=True).macs

    split = csv.DictReader((folder / "split.csv").read_text().splitlines())
    tested = [row["case"] for row in split if row["part"] == "test"]
    assert list(brief_run.scores.cases) == tested
    assert sorted(path.name for path in (folder / "predictions").iterdir()) == [f"{case}.nii.gz" for case in tested]
    for case in tested:
        prediction = nib.load(folder / "predictions" / f"{case}.nii.gz")
        assert prediction.get_data_dtype() == np.uint8
        np.testing.assert_array_equal(prediction.affine, nib.load(phantoms / case / f"{case}_t1.nii.gz").affine)
        expected = reference_scores(prediction.get_fdata(), load(phantoms / case / f"{case}_seg.nii.gz"))
        assert brief_run.scores.cases[case] == pytest.approx(expected)


def test_the_same_call_returns_the_finished_run_and_another_seed_another(cohort):
    first = brief(cohort)
    assert brief(cohort) == first
    other = brief(cohort, seed=1)
    assert other.folder != first.folder
    assert other.result.weights_digest != first.result.weights_digest
    assert other.result.split_digest == first.result.split_digest


def test_the_test_part_never_touches_the_weights(cohort):
    settings = BRIEF | {"train.keep": "best"}
    before = brief(cohort, out="before", settings=settings)
    for case in before.scores.cases:
        for path in (cohort / case).iterdir():
            rewrite(path, np.flip)
    after = brief(cohort, out="after", settings=settings)
    assert after.result.weights_digest == before.result.weights_digest
    assert after.scores != before.scores


def test_another_label_convention_trains_and_scores_the_same(cohort):
    plain = brief(cohort)
    for path in cohort.glob("*/*_seg.nii.gz"):
        rewrite(path, lambda voxels: np.array([0, 2, 1, 0, 3], "uint8")[voxels])
    Path("ours.toml").write_text('name = "ours"\nlabels = "nnunet"')
    swapped = brief(cohort, "ours.toml")
    assert (swapped.result.weights_digest, swapped.scores) == (plain.result.weights_digest, plain.scores)


def test_a_folder_with_other_contents_is_never_overwritten(cohort):
    brief(cohort, out="run")
    with pytest.raises(InputError, match=r"train\.steps was 4, and is now 5"):
        brief(cohort, out="run", settings=BRIEF | {"train.steps": 5})
    with FileLock("run/.lock"), pytest.raises(InputError, match="Another process"):
        brief(cohort, out="run")
    with pytest.raises(InputError, match="holds other files"):
        brief(cohort, out=cohort)
    rewrite(cohort / "Toy_001/Toy_001_t1.nii.gz", np.flip)
    with pytest.raises(InputError, match="scans or their labels have changed"):
        brief(cohort, out="run")


def test_a_dry_run_tells_what_the_run_would_be_and_writes_none(cohort, capsys, monkeypatch):
    monkeypatch.setattr("gliobench.pipeline.dry_run.TIMING_SECONDS", 0)
    expected = brief(cohort, dry_run=True)
    main(
        [
            "run",
            "scenet",
            "custom",
            "--data",
            str(cohort),
            "--recipe",
            "toy",
            "--dry-run",
            *(f"--set={key}={value}" for key, value in BRIEF.items()),
        ]
    )
    recipe, facts = capsys.readouterr().out.split("\n\n")
    assert not Path("runs").exists()
    assert all(title in facts for title in ("Test ", "Disk ", "Memory ", "Time "))

    real = brief(cohort)
    assert (expected.folder, expected.plan.identity(), expected.steps) == (real.folder, real.result.identity(), 4)
    assert sum(path.stat().st_size for path in real.folder.rglob("*")) < expected.run_bytes
    assert Recipe.parse(tomllib.loads(recipe), "recipe").model == real.result.recipe.model


@pytest.mark.parametrize(("training", "advice"), [(True, "train.pieces"), (False, "infer.tiled")])
def test_out_of_memory_names_the_settings_that_help(cohort, monkeypatch, training, advice):
    real = SCENet.forward

    def greedy(network, x):
        if network.training == training and not x.is_meta:
            torch.empty(2**60, dtype=torch.uint8)
        return real(network, x)

    monkeypatch.setattr(SCENet, "forward", greedy)
    with pytest.raises(InputError, match=f"Out of memory.*{advice}"):
        brief(cohort)


def test_a_run_that_starts_from_trained_weights_is_not_ranked(brief_run, cohort):
    start = {"train.pretrained": str(brief_run.folder / "model.safetensors")}
    result = brief(cohort, settings=BRIEF | start).result
    assert (result.pretrained_digest, result.ranked) == (brief_run.result.weights_digest, False)
    assert result.weights_digest != brief(cohort).result.weights_digest


def test_edited_weights_are_noticed(brief_run, cohort):
    shutil.copytree(brief_run.folder, "run")
    weights = Path("run/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"edit")
    with pytest.raises(InputError, match="not the file that this run wrote"):
        gliobench.predict("run", data=cohort, out="maps")


@needs_real_data
def test_real_scans_under_2021_names_end_in_a_row_marked_not_comparable():
    for source, name in zip(sorted((REAL / "scans/brats2018").iterdir()), training_folds("brats2021"), strict=False):
        link_case(source, Path("data"), name)
    run = gliobench.run("scenet", "brats2021", recipe="quick", partial=True, settings={"train.steps": 2})
    assert (run.result.comparable, run.result.division) == (False, "open")
    assert UNOFFICIAL_SCANS not in run.result.caveats
    assert "not comparable: partial data, 10 of 1,251 cases" in run.leaderboard_page.read_text()
    for path in (run.folder / "predictions").iterdir():
        scan = nib.load(Path("data", path.name[:-7], f"{path.name[:-7]}_t1.nii.gz"))
        assert nib.load(path).shape == scan.shape
        np.testing.assert_array_equal(nib.load(path).get_qform(), scan.get_qform())


def test_a_label_corrected_during_training_is_not_scored_under_the_old_digest(cohort, monkeypatch):
    shutil.copytree(cohort, "original")

    def correct_labels(*arguments, real=stages.save_weights):
        for path in cohort.glob("*/*_seg.nii.gz"):
            rewrite(path, lambda labels: np.where(labels == 1, 4, labels))
        real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(stages, "save_weights", correct_labels)
        with pytest.raises(InputError, match="have changed since this command began"):
            brief(cohort, out="run")
    assert not Path("run/result.json").exists()
    shutil.copytree("original", cohort, dirs_exist_ok=True)
    assert brief(cohort, out="run").scores == brief("original", out="undisturbed").scores


def test_a_stored_run_keeps_the_shipped_fold_that_it_began_with(phantoms, monkeypatch):
    cases = list(training_folds("brats2021"))[:8]
    for source, case in zip(sorted(phantoms.iterdir()), cases, strict=False):
        link_case(source, Path("data"), case)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("gliobench.data.splits.fold_of", lambda case: int(case != cases[0]))
        begun = brief("data", "brats2021", partial=True, fold=0, out="run")
    assert list(begun.scores.cases) != list(brief("data", "brats2021", partial=True, fold=0).scores.cases)
    Path("run/result.json").unlink()
    assert brief("data", "brats2021", partial=True, fold=0, out="run").scores == begun.scores
