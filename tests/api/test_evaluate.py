import gc
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gliobench
from gliobench import InputError
from gliobench.config.official_cases import patient_of, training_folds
from gliobench.pipeline import ensemble
from tests.support import BRIEF, link_case, rewrite

ARCHITECTURE = {"model.levels": 2, "data.patch": 16}


def brief(data, model="scenet", task="custom", settings=None, **options):
    return gliobench.run(model, task, data=data, recipe="toy", settings=BRIEF | (settings or {}), **options)


def test_other_inference_settings_reuse_the_weights(brief_run, phantoms):
    before = {path: path.stat().st_mtime_ns for path in brief_run.folder.rglob("*")}
    same = gliobench.evaluate(brief_run.folder, "toy", data=phantoms)
    assert same.scores == brief_run.scores
    assert (same.result.test_digest, same.result.caveats) == (brief_run.result.test_digest, brief_run.result.caveats)

    changed = gliobench.evaluate(brief_run.folder, "toy", data=phantoms, settings={"post.min_enhancing": 10**6})
    assert changed.folder != same.folder
    assert changed.result.weights_digest == brief_run.result.weights_digest
    assert changed.result.scores["precision_et"].cases == 0  # nothing is predicted as enhancing
    assert changed.result.scores["dice_tc"] == same.result.scores["dice_tc"]
    assert (changed.result.division, changed.result.ranked) == ("other", False)
    ranked, _, unranked = changed.leaderboard_page.read_text().partition("## Not ranked")
    assert ("1000000" in ranked, "post.min\\_enhancing=1000000" in unranked) == (False, True)
    assert before == {path: path.stat().st_mtime_ns for path in brief_run.folder.rglob("*")}


def test_a_setting_that_needs_retraining_is_refused(brief_run):
    with pytest.raises(InputError, match=r"data\.normalise cannot change"):
        gliobench.evaluate(brief_run.folder, "toy", settings={"data.normalise": "clipped-zscore"})


def test_a_patient_seen_in_one_edition_is_left_out_of_another(phantoms):
    by_patient = {patient_of(case): case for case in training_folds("brats2021")}
    old = list(training_folds("brats2020"))[:12]
    sources = iter(sorted(phantoms.iterdir()))  # the scans all differ, so only the names can reveal a shared patient
    for name in (*old, *(by_patient[patient_of(case)] for case in old[:10]), "BraTS2021_00000"):
        link_case(next(sources), Path("data"), name)
    trained = brief("data", task="brats2020", partial=True)
    evaluated = gliobench.evaluate(trained.folder, "brats2021", partial=True)
    unseen = {by_patient[patient_of(case)] for case in trained.scores.cases if case in old[:10]}
    assert set(evaluated.scores.cases) == unseen | {"BraTS2021_00000"}
    assert "trained on brats2020" in evaluated.result.caveats
    assert not any("unknown" in caveat for caveat in evaluated.result.caveats)


def test_renamed_scans_are_recognised(brief_run, phantoms):
    for source in phantoms.iterdir():
        link_case(source, Path("data"), source.name.replace("Toy", "Other"))
    evaluated = gliobench.evaluate(brief_run.folder, "custom")
    assert [case.replace("Other", "Toy") for case in evaluated.scores.cases] == list(brief_run.scores.cases)
    assert "overlap with the training patients unknown" in evaluated.result.caveats


def test_an_ensemble_is_scored_on_what_no_member_saw(cohort):
    regions, labels = brief(cohort), brief(cohort, "unet3d", settings={"model.head": "labels"})
    both = gliobench.evaluate([regions.folder, labels.folder], "custom", data=cohort)
    assert (both.result.title, both.scores.cases.keys()) == (
        "scenet+unet3d (ensemble of 2)",
        regions.scores.cases.keys(),
    )
    assert both.result.params == regions.result.params + labels.result.params
    with pytest.raises(InputError, match="seen in training"):
        gliobench.evaluate([regions.folder, brief(cohort, fold=1).folder], "custom", data=cohort)


def test_members_past_the_budget_are_not_kept_and_the_maps_are_the_same(brief_run, cohort, monkeypatch):
    runs = [brief_run.folder, brief(cohort).folder] * 3
    resident = gliobench.predict(runs, data=cohort / "Toy_000", out="resident")
    monkeypatch.setattr(ensemble, "RESIDENT_BYTES", 0)
    streamed = gliobench.predict(runs, data=cohort / "Toy_000", out="streamed")
    assert streamed["Toy_000"].read_bytes() == resident["Toy_000"].read_bytes()

    def networks():
        gc.collect()
        return sum(type(instance).__name__ == "SCENet" for instance in gc.get_objects())

    before = networks()
    assert max(networks() for _ in ensemble.Ensemble(runs, torch.device("cpu"))) - before == 2


def test_weights_trained_elsewhere(brief_run, phantoms):
    state = load_file(brief_run.folder / "model.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"module.{name}": value for name, value in state.items()}}, "theirs.pt")
    described = {"model": "scenet", "recipe": "toy", "data": phantoms}
    evaluated = gliobench.evaluate("theirs.pt", "toy", **described, settings=ARCHITECTURE)
    assert len(evaluated.scores.cases) == 30
    assert {case: evaluated.scores.cases[case] for case in brief_run.scores.cases} == brief_run.scores.cases
    assert "trained elsewhere" in evaluated.leaderboard_page.read_text().partition("## Not ranked")[2]
    with pytest.raises(InputError, match="do not fit the network"):
        gliobench.evaluate("theirs.pt", "toy", **described)
    with pytest.raises(InputError, match="--model"):
        gliobench.evaluate("theirs.pt", "toy")


def test_a_pickled_object_is_not_loaded():
    torch.save(torch.nn.Linear(1, 1), "whole.pt")
    with pytest.raises(InputError, match="could run code"):
        gliobench.evaluate("whole.pt", "toy", model="scenet", recipe="toy")


def hospital(phantoms, folder, first, manifest=False):
    for number in range(5):
        link_case(phantoms / f"Toy_{first + number:03d}", Path(folder), f"case{number}")
    if manifest:
        Path(folder, "manifest.csv").write_text("case,patient\n" + "".join(f"case{n},case{n}\n" for n in range(5)))
    return folder


@pytest.mark.parametrize("manifest", [False, True])
def test_two_hospitals_that_name_their_cases_alike_share_no_patient(phantoms, manifest):
    trained = brief(hospital(phantoms, "here", 0, manifest))
    evaluated = gliobench.evaluate(trained.folder, "custom", data=hospital(phantoms, "there", 10, manifest))
    assert len(evaluated.scores.cases) == 5


def test_the_same_cohort_is_recognised_after_new_preprocessing(cohort):
    trained = brief(cohort)
    for path in cohort.glob("*/*.nii.gz"):
        rewrite(path, lambda voxels, path=path: voxels if "seg" in path.name else voxels * 2)
    assert gliobench.evaluate(trained.folder, "custom", data=cohort).scores.cases.keys() == trained.scores.cases.keys()


def test_a_later_visit_in_another_folder_is_not_scored(phantoms):
    for number in range(5):
        link_case(phantoms / f"Toy_00{number}", Path("first"), f"sub-0{number}_ses-1")
        link_case(phantoms / f"Toy_01{number}", Path("later"), f"sub-0{number}_ses-2")
    trained = brief("first")
    later = gliobench.evaluate(trained.folder, "custom", data="later")
    assert list(later.scores.cases) == [case.replace("ses-1", "ses-2") for case in trained.scores.cases]


def test_a_network_that_never_saw_a_skull_is_given_none(brief_run, cohort):
    for path in cohort.glob("*/*.nii.gz"):
        if "seg" not in path.name:  # air that is dark, but not 0
            rewrite(path, lambda scan: scan + np.random.default_rng(0).integers(1, 9, scan.shape, "int16"))
    Path("heads.toml").write_text('name = "heads"\nskull_stripped = false')
    with pytest.raises(InputError, match="not skull-stripped"):
        gliobench.evaluate(brief_run.folder, "heads.toml", data=cohort)
    weights = {"model": "scenet", "recipe": "toy", "settings": ARCHITECTURE, "data": cohort / "Toy_000", "out": "maps"}
    with pytest.raises(InputError, match="not skull-stripped"):
        gliobench.predict(brief_run.folder / "model.safetensors", **weights)
    assert gliobench.predict(brief_run.folder / "model.safetensors", **weights, with_skull=True)
    assert gliobench.predict(brief(cohort, task="heads.toml").folder, data=cohort / "Toy_001", out="maps")
