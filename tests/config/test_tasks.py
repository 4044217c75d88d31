import csv
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from gliobench import InputError
from gliobench.config.official_cases import fold_of, has_known_patient, official_cases, patient_of, training_folds
from gliobench.config.protocols import PROTOCOLS
from gliobench.config.task import find_task, shipped_tasks
from gliobench.io.files import digest
from tests.support import REAL, needs_real_data

EDITIONS = {"brats2019": 335, "brats2020": 369, "brats2021": 1251, "brats2023": 1251}
LATER = {
    "brats2023-africa": "brats2023",
    "brats2023-peds": "brats2023",
    "brats2024": "brats2024",
    "brats2024-africa": "brats2023",
    "brats2024-peds": "peds",
    "brats2025": "brats2024",
    "brats2025-africa": "brats2023",
    "brats2025-peds": "peds",
    "brats2026-goat": "brats2023",
    "brats2026-peds": "peds",
}


def test_the_shipped_tasks_are_complete():
    tasks = shipped_tasks()
    assert set(tasks) == {*EDITIONS, *LATER, "zzh", "custom", "toy"}
    assert all(task.title and task.protocol in PROTOCOLS for task in tasks.values())
    assert {name for name, task in tasks.items() if task.private} == {"zzh", "custom"}


@pytest.mark.parametrize(("name", "labels"), LATER.items())
def test_a_later_task_has_the_protocol_of_its_name_and_the_labels_of_its_track(name, labels):
    task = find_task(name)
    assert (task.edition, task.protocol, task.scheme.name) == (name, name, labels)
    assert task.skull_stripped == (labels != "peds")


def test_a_patient_has_one_fold_in_every_edition():
    folds = defaultdict(set)
    for edition in EDITIONS:
        for case, fold in training_folds(edition).items():
            folds[patient_of(case)] |= {fold, fold_of(case)}
    assert len(folds) == 1131 + 4  # those of 2021, and four that 2021 dropped
    assert all(len(patient_folds) == 1 for patient_folds in folds.values())


@pytest.mark.parametrize(("edition", "count"), EDITIONS.items())
def test_folds_are_balanced_by_size_site_and_grade(edition, count):
    rows = [official_cases()[case.lower()] for case in training_folds(edition)]
    assert len(rows) == count
    strata = defaultdict(Counter)
    for row in rows:
        for stratum in ("all", f"site {row.site}", f"grade {row.grade}"):
            strata[stratum][row.fold] += 1
    for sizes in strata.values():
        assert max(sizes.values()) - min(sizes[str(fold)] for fold in range(5)) <= 2


def test_the_folds_never_change():
    """Every published score depends on them."""
    assert digest({edition: training_folds(edition) for edition in EDITIONS})[:16] == "5d318151ef6fb6eb"


def test_the_folds_of_later_patients_never_change():
    """Worked out with `printf brats-ssa-00002 | sha256sum`, modulo 5."""
    hashed = {
        "BraTS-SSA-00002-000": 4,
        "BraTS-SSA-00007-000": 2,
        "BraTS-PED-00002-000": 2,
        "BraTS-PED-00504-101": 3,
        "BraTS-GLI-03064-100": 4,
        "BraTS-GLI-00027-100": 1,
        "BraTS-GoAT-02483": 3,
    }
    assert {case: fold_of(case) for case in hashed} == hashed


def test_a_patient_of_2023_keeps_the_fold_after_treatment():
    for case, fold in training_folds("brats2023").items():
        assert (patient_of(f"{case[:-3]}101"), fold_of(f"{case[:-3]}101")) == (patient_of(case), fold)


@pytest.mark.parametrize(("first", "follow_up"), [("00626", "00758"), ("00639", "00557")])
def test_follow_up_scans_under_another_number_are_of_one_patient(first, follow_up):
    cases = [name.format(number) for name in ("BraTS2021_{}", "BraTS-GLI-{}-000") for number in (first, follow_up)]
    assert len({(patient_of(case), official_cases()[case.lower()].fold) for case in cases}) == 1


def test_only_goat_and_other_cohorts_hide_the_patient():
    assert all(map(has_known_patient, ["BraTS2021_00000", "BraTS-GLI-02000-100", "brats-ped-00002-000"]))
    assert not any(map(has_known_patient, ["BraTS-GoAT-00002", "mine_000"]))


@needs_real_data
def test_the_official_cases_match_the_organisers_list():
    follow_ups = {"P00758": "P00626", "P00557": "P00639"}
    with (REAL / "cases.csv").open() as file:
        rows = [row | {"patient": follow_ups.get(row["patient"], row["patient"])} for row in csv.DictReader(file)]
    assert [tuple(row.values()) for row in rows] == [row[:-1] for row in official_cases().values()]


@needs_real_data
def test_the_cases_that_participants_list_are_their_tasks_and_fill_every_fold():
    folds = defaultdict(Counter)
    with (REAL / "later-cases.csv").open() as file:
        for row in csv.DictReader(file):
            assert find_task(row["task"]).case_ids.spelling(row["case"].lower()) == row["case"]
            folds[row["task"]][fold_of(row["case"])] += row["set"] == "training"
    assert all(min(sizes[fold] for fold in range(5)) > 0.08 * sizes.total() for sizes in folds.values())


def test_names_resolve_to_patients():
    one = [
        "Brats18_CBICA_ABM_1",
        "BraTS19_CBICA_ABM_1",
        "brats20_training_007",
        "BraTS2021_01207",
        "BraTS-GLI-01207-000",
    ]
    assert len(set(map(patient_of, one))) == 1
    assert patient_of("BraTS2021_01581") == patient_of("BraTS2021_00483")
    assert patient_of("BraTS-MEN-00004-000") == patient_of("BraTS-MEN-00004-001")
    assert patient_of("mine_000") != patient_of("mine_001")


def test_a_task_file_is_private_by_default_and_its_name_cannot_be_a_path():
    Path("ours.toml").write_text('name = "ours"')
    assert find_task("ours.toml").private
    Path("ours.toml").write_text('name = "../ours"')
    with pytest.raises(InputError, match="'name'"):
        find_task("ours.toml")
