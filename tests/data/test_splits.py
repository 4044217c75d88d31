from collections import Counter

import pytest

from gliobench import InputError
from gliobench.config.official_cases import patient_of, training_folds
from gliobench.config.task import find_task
from gliobench.data.manifests import Manifest
from gliobench.data.splits import group_by_patient, split_cases

CUSTOM, BRATS2021 = find_task("custom"), find_task("brats2021")


def distinct(cases):
    return {case: patient_of(case) for case in cases}


@pytest.mark.parametrize(("count", "sizes"), [(2, (1, 0, 1)), (10, (7, 1, 2)), (232, (162, 23, 47))])
def test_seven_one_two(count, sizes):
    split = split_cases(CUSTOM, distinct(f"case{index}" for index in range(count)), 0)
    assert tuple(len(split.cases(part)) for part in ("train", "val", "test")) == sizes


@pytest.mark.parametrize("task", [CUSTOM, BRATS2021])
def test_the_folds_test_everyone_once_and_never_share_a_patient(task):
    scans = distinct(training_folds("brats2021"))
    tested = Counter()
    for fold in range(5):
        split = split_cases(task, scans, fold)
        tested.update(split.cases("test"))
        assert len({(patient_of(case), part) for case, part in split.parts.items()}) == 1131
    assert tested == Counter(list(scans))


def test_order_and_letter_case_do_not_matter_but_the_tasks_seed_does():
    cases = [f"Case{index}" for index in range(40)]
    tested = set(split_cases(CUSTOM, distinct(cases), 0).cases("test"))
    upper_case = split_cases(CUSTOM, distinct(case.upper() for case in reversed(cases)), 0)
    assert {case.title() for case in upper_case.cases("test")} == tested
    assert set(split_cases(CUSTOM.model_copy(update={"split_seed": 1}), distinct(cases), 0).cases("test")) != tested


@pytest.mark.parametrize("fold", range(5))
def test_identical_scans_stay_on_one_side(fold):
    scans = {f"{name}{index}": [f"{name}{index}", f"scan {index}"] for index in range(20) for name in ("case", "copy")}
    parts = split_cases(CUSTOM, group_by_patient(scans), fold).parts
    assert all(parts[f"case{index}"] == parts[f"copy{index}"] for index in range(20))


def test_partial_data_in_an_edition():
    one_per_fold = {fold: case for case, fold in training_folds("brats2021").items()}
    patients = distinct([one_per_fold[2], one_per_fold[4]])
    assert split_cases(BRATS2021, patients, None).fold == 2
    with pytest.raises(InputError, match="one of: 2, 4"):
        split_cases(BRATS2021, patients, 0)
    with pytest.raises(InputError, match="nothing to train on"):
        split_cases(BRATS2021, distinct([one_per_fold[0]]), None)


def test_later_folds_do_not_depend_on_the_copy_or_the_year():
    cases = [f"BraTS-PED-{number:05}-{visit}" for number in range(60) for visit in ("000", "100")]
    for fold in range(5):
        whole = split_cases(find_task("brats2026-peds"), distinct(cases), fold).parts
        assert split_cases(find_task("brats2023-peds"), distinct(cases[::3]), fold).parts.items() < whole.items()
        assert len({(case[:-4], part) for case, part in whole.items()}) == 60


def test_in_an_edition_a_copy_of_a_test_scan_is_not_trained_on():
    tested, copy, other = (
        {fold: case for case, fold in training_folds("brats2021").items()}[number] for number in range(3)
    )
    patients = group_by_patient({tested: [tested, "scan"], copy: [copy, "scan"], other: [other]})
    assert split_cases(BRATS2021, patients, 0).parts == {tested: "test", other: "train"}


def test_patients_are_joined_through_chains_of_marks():
    marks = {"a": ["a", "x"], "b": ["b", "y"], "c": ["c", "x", "y"], "d": ["d"]}
    assert group_by_patient(marks) == {"a": "a", "b": "a", "c": "a", "d": "d"}


@pytest.mark.parametrize("fold", range(5))
def test_each_group_gets_its_share_of_each_part(fold):
    groups = {f"case{index}": "rare" if index < 10 else "common" for index in range(50)}
    split = split_cases(CUSTOM, distinct(groups), fold, Manifest(groups=groups))
    assert Counter(split.parts[f"case{index}"] for index in range(10)) == {"train": 7, "val": 1, "test": 2}
