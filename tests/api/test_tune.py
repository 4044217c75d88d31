import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.official_cases import training_folds
from gliobench.config.protocols import PROTOCOLS
from gliobench.data.splits import Split, with_val_part
from gliobench.inference.segmenter import Predictor
from gliobench.inference.tuning import ascend, ranked_means
from gliobench.results.folder import RunFolder
from tests.support import BRIEF, link_case, load, rewrite, save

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
