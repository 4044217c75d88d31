import shutil
import zipfile
from contextlib import chdir
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.official_cases import training_folds
from gliobench.config.protocols import PROTOCOLS
from gliobench.data.splits import Split, with_val_part
from gliobench.inference.segmenter import Predictor
from gliobench.inference.tuning import Choice, ascend, ranked_means
from gliobench.pipeline import tuning
from gliobench.pipeline.ensemble import Ensemble
from gliobench.portal.editions import PORTALS
from gliobench.reporting.commands import command
from gliobench.results.folder import RunFolder
from tests.support import BRIEF, MODALITIES, link_case, load, rewrite, save

TINY = {"model.width": 2, "model.levels": 2, "data.patch": 16, "train.validations": 0, "optimizer.lr": 0.05}


def cases_of(run, part):
    return [case for case, membership in RunFolder(run.folder).memberships().items() if membership.part == part]


@pytest.mark.parametrize(("protocol", "labels"), [("brats2023", "brats"), ("brats2024", "brats2024")])
def test_the_val_scores_are_those_of_predict_and_score(phantoms, protocol, labels, monkeypatch):
    Path("task.toml").write_text(f'name = "ours"\nprotocol = "{protocol}"\nlabels = "{labels}"')
    for case in sorted(phantoms.iterdir())[:15]:
        for file in case.iterdir():  # thick slices, in another order of axes
            voxels = load(file).clip(max=3) if "seg" in file.name and labels != "brats" else load(file)
            save(Path("data", case.name, file.name), voxels[:, :, ::2], np.diag([1.0, 1, 2, 1]))
    run = gliobench.run("unet3d", "task.toml", recipe="toy", settings=TINY | {"train.steps": 40})
    seen, probabilities = [], Predictor.probabilities
    monkeypatch.setattr(
        Predictor, "probabilities", lambda self, scans: seen.append(scans.case.case.id) or probabilities(self, scans)
    )
    tuned = gliobench.tune(run)
    assert seen == cases_of(run, "val") + cases_of(run, "test")

    choice = tuned.choices[0]
    assert choice.settings
    for case in cases_of(run, "val"):
        shutil.copytree(f"data/{case}", f"val/{case}")
    for out, settings, means in (("before", {}, choice.before), ("after", choice.settings, choice.after)):
        gliobench.predict(run, data="val", out=out, settings=settings)
        summary = gliobench.score(out, "val", protocol=protocol, truth_labels=labels).summary
        assert means == pytest.approx({column: summary[column].mean for column in means})
    for metric, sign in (("lesion_dice", 1), ("lesion_hd95", -1)):
        gains = [choice.after[column] - choice.before[column] for column in choice.before if metric in column]
        assert sign * fmean(gains) >= 0
    assert tuned.result.tuned_on_val
    assert tuned.scores == gliobench.evaluate(run, "task.toml", settings=choice.settings).scores
    assert not list(Path("cache").glob(".tuning*"))


def test_the_command_says_what_it_chose_and_leaves_the_run_alone(brief_run, capsys):
    main(["tune", str(brief_run.folder), "--out", "tuned"])
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("on 3 val cases: --set ", "Before", "HD95 ET", "On the test part"))
    tuned = gliobench.load("tuned")
    assert (tuned.result.ranked, tuned.result.test_digest) == (True, brief_run.result.test_digest)
    assert "own cohort or task" not in tuned.result.caveats
    assert gliobench.verify(tuned).ok
    with pytest.raises(InputError, match="holds a different run"):
        gliobench.tune(brief_run, out=brief_run.folder)
    with pytest.raises(InputError, match="is an evaluation"):
        gliobench.tune(tuned)


# Every lesion is smaller than this, so a map that was made with these settings is empty.
ERASING = {"infer.threshold": 0.3, "post.min_lesion_mm3.wt": 10**9}


def choose_erasing(*_):
    return Choice(settings=ERASING, cases=3, before={}, after={})


@pytest.fixture(scope="module")
def erasing(brief_run, tmp_path_factory):
    """A tuned run whose first run is gone. Not to be changed."""
    folder = tmp_path_factory.mktemp("tuned")
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "_choose", choose_erasing)
        tuned = gliobench.tune(shutil.copytree(brief_run.folder, "first"), out=folder / "tuned", cache="cache")
        shutil.rmtree("first")
    return tuned


def test_tuned_settings_reach_predictions_and_packages(erasing, brief_run, phantoms):
    case = cases_of(brief_run, "test")[0]
    link_case(phantoms / case, Path("new"), case)
    package = gliobench.package(erasing, out="package")
    for out, source in (("first", brief_run), ("tuned", erasing), ("packaged", package)):
        gliobench.predict(source, data="new", out=out)
        assert load(Path(out, f"{case}.nii.gz")).any() == (source is brief_run)
    assert b"Toy_0" not in Path("package/gliobench-package.json").read_bytes()


def test_tuned_settings_reach_a_submission(erasing, brief_run, phantoms):
    case = PORTALS["brats2021"].cases[0]
    for modality in MODALITIES:
        scan = np.pad(load(phantoms / f"Toy_000/Toy_000_{modality}.nii.gz"), [(96, 96), (92, 92), (55, 56)])
        save(Path(f"data/{case}_{modality}.nii.gz"), scan)
    for source in (brief_run, erasing):  # with one cache, where the first run's predictions are kept
        gliobench.submit(source, "brats2021", data="data", out="upload.zip", partial=True)
        with zipfile.ZipFile("upload.zip") as upload:
            assert load(Path(upload.extract(f"{case}.nii.gz"))).any() == (source is brief_run)


def test_a_tuned_run_and_its_package_stay_open_and_know_whom_they_met(erasing, brief_run, phantoms):
    for out, source in (("of-run", erasing), ("of-package", gliobench.package(erasing, out="package"))):
        again = gliobench.evaluate(source, "toy", data=phantoms, out=out)
        assert list(again.scores.cases) == cases_of(brief_run, "test")
        assert again.scores == erasing.scores
        assert (again.result.division, again.result.tuned_on_val) == ("open", True)
    assert gliobench.evaluate(erasing, "toy", data=phantoms, settings={"infer.threshold": 0.4}).result.ranked is False
    assert command(erasing.result) == "gliobench tune RUN"
    assert command(again.result.replace(data_digest="other")).startswith("gliobench evaluate RUN toy")


def test_the_weights_of_a_tuned_run_cannot_be_declared_for_another_fold(erasing, phantoms):
    with pytest.raises(InputError, match="it met those of"):
        gliobench.evaluate(
            erasing.folder / "model.safetensors",
            "toy",
            data=phantoms,
            model="scenet",
            recipe="toy",
            settings=BRIEF,
            fold=1,
        )


def test_verify_checks_a_tuned_runs_weights_and_its_record_of_training(erasing):
    assert {check.outcome for check in gliobench.verify(erasing).checks} == {"passed"}
    patients = shutil.copytree(erasing.folder, Path("edited")) / "training/patients.json"
    patients.write_text(patients.read_text().replace('"val"', '"test"'))
    failed = {check.name: check.detail for check in gliobench.verify("edited").checks if check.outcome == "failed"}
    assert list(failed) == ["Checksums", "Result"]
    assert all("training/patients.json" in detail for detail in failed.values())


def test_a_folder_tuned_without_weights_opens_and_gets_them_from_the_same_command(brief_run, monkeypatch):
    monkeypatch.setattr(tuning, "_choose", choose_erasing)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(tuning, "_copy_training", lambda *_: None)
        old = gliobench.tune(brief_run, out="tuned")
    assert gliobench.verify("tuned").ok
    with pytest.raises(InputError, match=r"lacks the weights(?s:.*)`gliobench tune` command again"):
        gliobench.package("tuned", out="package")
    assert gliobench.tune(brief_run, out="tuned") == old
    assert gliobench.package("tuned", out="package").networks == 1
    assert {check.outcome for check in gliobench.verify("tuned").checks} == {"passed"}


def test_an_ensemble_says_when_tuned_settings_go_unused(erasing, brief_run, caplog):
    Ensemble([erasing, brief_run], torch.device("cpu"))
    assert "first member's" not in caplog.text
    Ensemble([brief_run, erasing], torch.device("cpu"))
    assert "first member's threshold" in caplog.text


def test_a_cross_validation_needs_a_val_share(phantoms):
    by_fold = {fold: case for case, fold in training_folds("brats2021").items()}
    for source, case in zip(sorted(phantoms.iterdir()), list(by_fold.values())[:3], strict=False):
        link_case(source, Path("data"), case)
    options = {"recipe": "toy", "partial": True, "fold": "all"}
    plain = gliobench.run("unet3d", "brats2021", settings=TINY | {"train.steps": 2}, **options)
    with pytest.raises(InputError, match=r"no val part(?s:.*)train\.val_share"):
        gliobench.tune(plain)
    run = gliobench.run("unet3d", "brats2021", settings=TINY | {"train.steps": 2, "train.val_share": 0.1}, **options)
    assert [cases_of(fold, "test") for fold in run.folds] == [cases_of(fold, "test") for fold in plain.folds]
    val = gliobench.dataset(
        "brats2021", part="val", fold=run.result.fold, partial=True, settings={"train.val_share": 0.1}
    )
    assert val.cases == cases_of(run.folds[0], "val")
    for out in (None, "tuned"):
        tuned = gliobench.tune(run, out=out)
        assert list(tuned.choices) == [fold.result.fold for fold in run.folds]
        assert gliobench.load(tuned).scores.cases.keys() == run.scores.cases.keys()
        assert len(Ensemble(tuned, torch.device("cpu")).members) == len(run.folds)


def test_other_data_is_refused(cohort, phantoms):
    shutil.copytree(phantoms / "Toy_010", cohort / "Toy_010")
    run = gliobench.run("scenet", "custom", data=cohort, recipe="toy", settings=BRIEF)
    rewrite(cohort / "Toy_010/Toy_010_t1.nii.gz", lambda voxels: voxels * 2)
    with pytest.raises(InputError, match="not the run's"):
        gliobench.tune(run)


def test_whole_patients_are_held_out_and_a_larger_share_holds_the_same_ones_too():
    patients = {f"{patient}-{visit}": str(patient) for patient in range(50) for visit in range(1 + patient % 3)}
    split = Split(0, {case: "test" if int(patient) < 10 else "train" for case, patient in patients.items()})
    fewer, more = (with_val_part(split, patients, share) for share in (0.1, 0.25))
    held_out = {patients[case] for case in more.cases("val")}
    assert (len(held_out), more.cases("test")) == (10, split.cases("test"))
    assert held_out.isdisjoint(patients[case] for case in more.cases("train"))
    assert set(fewer.cases("val")) < set(more.cases("val"))
    assert with_val_part(split, patients, 0) == split
    assert with_val_part(fewer, patients, 0.5) == fewer
    assert with_val_part(Split(0, dict(reversed(split.parts.items()))), patients, 0.1) == fewer


def test_no_gain_in_one_metric_buys_a_loss_in_another():
    outcomes = {0: (0.5, 100), 1: (0.49, 5), 2: (0.6, 90), 3: (0.6, 90), 4: (0.9, 101)}

    def means_under(tables):
        return [dict(zip(("dice_wt", "hd95_wt"), outcomes[table["key"]], strict=True)) for table in tables]

    assert ascend({"key": 0}, {"key": list(outcomes)}, means_under) == {"key": 2}
    assert ascend({"key": 3}, {"key": list(outcomes)}, means_under) == {"key": 3}


def test_erasing_a_region_does_not_take_its_case_out_of_the_mean():
    rows = [{"dice_et": 0.0, "hd95_et": None}, {"dice_et": 1.0, "hd95_et": None}]
    means = ranked_means(rows, PROTOCOLS["brats2019"], ["et"])
    assert means == pytest.approx({"dice_et": 0.5, "hd95_et": 373.13 / 2}, abs=0.01)
