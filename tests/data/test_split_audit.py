import json
import random
from pathlib import Path

import pytest

import gliobench
from gliobench.cli import main
from gliobench.config.official_cases import training_folds
from gliobench.data.split_audit import Leak
from tests.support import REAL, needs_real_data

FIRST_VISIT, SECOND_VISIT, OTHER = "BraTS2021_00626", "BraTS2021_00758", "BraTS2021_00002"


def written(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


@needs_real_data
@pytest.mark.parametrize(
    ("name", "leaked"), [("nnunet-brats2021-splits_final.json", 202), ("swinunetr-brats21_folds.json", 186)]
)
def test_the_usual_folds_of_brats_2021_leak(name, leaked):
    with pytest.raises(SystemExit, match=f"leaks {leaked} of 1,251 held-out cases.$"):
        main(["check", "brats2021", "--split", str(REAL / "splits" / name)])


@pytest.mark.parametrize("edition", ["brats2020", "brats2021", "brats2023"])
def test_the_shipped_folds_do_not(edition):
    folds = training_folds(edition)
    table = written("folds.csv", "case,fold\n" + "".join(f"{case},{fold}\n" for case, fold in folds.items()))
    audit = gliobench.check(edition, split=table)
    assert (audit.ok, audit.cases, audit.notes) == (True, len(folds), [])


@pytest.mark.parametrize(
    ("parts", "leak"),
    [
        ({"train": [FIRST_VISIT], "val": [SECOND_VISIT]}, Leak(0, SECOND_VISIT, "val", {FIRST_VISIT: "train"})),
        ({"train": [OTHER], "test": [OTHER.lower() + ".nii.gz"]}, Leak(0, OTHER, "test", {OTHER: "train"})),
        (
            {"train": [OTHER], "val": [FIRST_VISIT], "test": [SECOND_VISIT]},
            Leak(0, SECOND_VISIT, "test", {FIRST_VISIT: "val"}),
        ),
        ({"train": ["BraTS-GLI-00002-000"], "test": [OTHER]}, Leak(0, OTHER, "test", {"BraTS-GLI-00002-000": "train"})),
    ],
)
def test_each_kind_of_leak(parts, leak):
    audit = gliobench.check("brats2021", split=written("split.json", parts))
    assert (audit.ok, audit.leaks) == (False, [leak])


def test_one_list_is_held_against_the_rest_of_the_task(capsys):
    with pytest.raises(SystemExit, match="leaks 1 of 1 held-out case"):
        main(["check", "brats2021", "--split", written("test.txt", SECOND_VISIT)])
    assert f"{SECOND_VISIT} shares a patient with {FIRST_VISIT} in train" in capsys.readouterr().out
    main(["check", "brats2021", "--split", written("train.txt", OTHER), "test.txt"])
    assert "No patient is in two parts" in capsys.readouterr().out


def test_a_split_that_holds_nothing_out_is_not_clean():
    with pytest.raises(gliobench.InputError, match="no test cases"):
        gliobench.check("brats2021", split=written("train.txt", "\n".join(training_folds("brats2021"))))


def test_a_name_without_a_patient_is_never_clean():
    split = written("split.json", {"train": ["BRATS_001", FIRST_VISIT], "val": [OTHER]})
    with pytest.raises(SystemExit, match="1 name whose patient is not known: BRATS_001"):
        main(["check", "brats2021", "--split", split])
    split = written("own.json", {"train": ["a"], "val": ["b"]})
    assert gliobench.check("custom", split=split).unresolved == ["a", "b"]
    assert gliobench.check("custom", split=split, data=written("m.csv", "case,group\na,x\nb,y")).unresolved == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_patients_of_a_manifest_against_a_search_of_all_pairs(seed):
    rng = random.Random(seed)
    cases = {f"Scan{index}": (rng.randrange(25), index % 4) for index in range(40)}
    manifest = written("m.csv", "case,patient\n" + "".join(f"{case},P{cases[case][0]}\n" for case in cases))
    entries = [{"image": f"x/{case.upper()}_0000.nii.gz", "fold": fold} for case, (_, fold) in cases.items()]
    audit = gliobench.check("custom", split=written("list.json", {"training": entries}), data=manifest)
    expected = {
        (fold, case)
        for case, (patient, fold) in cases.items()
        for other_patient, other_fold in cases.values()
        if patient == other_patient and fold != other_fold
    }
    assert expected
    assert sorted((leak.fold, leak.case) for leak in audit.leaks) == sorted(expected)
    assert (audit.cases, audit.unresolved) == (40, [])
