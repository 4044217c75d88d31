import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import gliobench
from gliobench.cli import main
from gliobench.io.files import file_digest
from gliobench.results.checksums import finish
from gliobench.results.folder import RunFolder
from tests.support import BRIEF, rewrite


@pytest.fixture
def run(brief_run):
    return Path(shutil.copytree(brief_run.folder, "run"))


def outcomes(run, kind, **options):
    return {check.name: check.detail for check in gliobench.verify(run, **options).checks if check.outcome == kind}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def rewrite_checksums(run, **changes):
    """Rewrite the checksums, so that they do not reveal the edit."""
    finish(RunFolder(run), RunFolder(run).result().replace(**changes))


def test_an_untouched_run_passes_everything(run, capsys):
    main(["verify", "run"])
    printed = capsys.readouterr().out
    assert (printed.count("passed"), printed.splitlines()[-1]) == (5, "Verified.")


@pytest.mark.parametrize("name", ["plan.json", "result.json", "cases.csv", "split.csv", "log.jsonl", "patients.json"])
def test_any_edit_fails_by_name(run, name):
    (run / name).write_bytes((run / name).read_bytes() + b"\n")
    with pytest.raises(SystemExit, match=f"{name} was edited"):
        main(["verify", "run"])


def test_removed_checksums_are_noticed(run):
    (run / "checksums.sha256").unlink()
    assert outcomes(run, "failed") == {"Checksums": "checksums.sha256 is missing"}


def test_a_raised_mean_is_caught_despite_new_checksums(run):
    edit_json(run / "result.json", lambda result: result["scores"]["dice_et"].update(mean=0.99))
    rewrite_checksums(run)
    assert "dice_et is 0.99 in result.json" in outcomes(run, "failed")["Result"]


def test_a_prediction_replaced_by_the_truth_is_caught_twice(run, phantoms):
    path = min((run / "predictions").iterdir())
    case = path.name.removesuffix(".nii.gz")
    shutil.copy(phantoms / case / f"{case}_seg.nii.gz", path)
    rewrite_checksums(run)
    failed = outcomes(run, "failed")
    assert list(failed) == ["Scoring again", "Predicting again"]
    assert all(case in detail for detail in failed.values())


def test_other_weights_are_caught_by_predicting_again(run):
    weights = {name: tensor.clone() for name, tensor in load_file(run / "model.safetensors").items()}
    save_file(weights | {"head.bias": weights["head.bias"] + 5}, run / "model.safetensors")
    rewrite_checksums(run, weights_digest=file_digest(run / "model.safetensors"))
    assert list(outcomes(run, "failed")) == ["Predicting again"]


def test_data_that_has_moved_is_skipped_and_data_that_has_changed_fails(cohort):
    run = gliobench.run("scenet", "custom", data=cohort, recipe="toy", settings=BRIEF).folder
    moved = cohort.rename("moved")
    assert list(outcomes(run, "skipped")) == ["Data", "Scoring again", "Predicting again"]
    assert len(outcomes(run, "passed", data=moved)) == 5
    rewrite(moved / "Toy_002/Toy_002_t2.nii.gz", np.flip)
    assert "Data" in outcomes(run, "failed", data=moved)


def test_a_run_with_only_the_original_keys_of_format_1_still_works(run, brief_run, phantoms, oldest_records):
    """The oldest record shows which keys those are."""
    oldest = json.loads((oldest_records / "scenet-toy-toy-fold0-seed0-a9818461.json").read_text())

    def keep_old_keys(table, like=oldest):
        for key in list(table):
            if key not in like:
                del table[key]
            elif key in ("recipe", "train", "infer", "data"):
                keep_old_keys(table[key], like[key])

    for name in ("plan.json", "result.json"):
        edit_json(run / name, keep_old_keys)
    old_case = dict.fromkeys(("part", "patient", "marks"))
    edit_json(run / "patients.json", lambda table: [keep_old_keys(case, old_case) for case in table["cases"].values()])
    for name in ("checksums.sha256", "data.json"):
        (run / name).unlink()

    assert (outcomes(run, "failed"), list(outcomes(run, "skipped"))) == ({}, ["Checksums"])
    assert "Smallest third" in gliobench.report(run).read_text()
    assert gliobench.run("scenet", "toy", data=phantoms, out=run, settings=BRIEF).scores == brief_run.scores
