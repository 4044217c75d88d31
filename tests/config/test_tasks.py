import csv
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from gliobench import InputError
from gliobench.config.official_cases import official_cases, patient_of, training_folds
from gliobench.config.protocols import PROTOCOLS
from gliobench.config.task import find_task, shipped_tasks
from gliobench.io.files import digest
from tests.support import REAL, needs_real_data

EDITIONS = {"brats2019": 335, "brats2020": 369, "brats2021": 1251, "brats2023": 1251}


def test_the_shipped_tasks_are_complete():
    tasks = shipped_tasks()
    assert set(tasks) == {*EDITIONS, "zzh", "custom", "toy"}
    assert all(task.title and task.protocol in PROTOCOLS for task in tasks.values())
    assert {name for name, task in tasks.items() if task.private} == {"zzh", "custom"}


def test_a_patient_has_one_fold_in_every_edition():
    folds = defaultdict(set)
    for edition in EDITIONS:
        for case, fold in training_folds(edition).items():
            folds[patient_of(case)].add(fold)
    assert len(folds) == 1133 + 4  # those of 2021, and four that 2021 dropped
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
    assert digest({edition: training_folds(edition) for edition in EDITIONS})[:16] == "f66ce78a17bc2403"


@needs_real_data
def test_the_official_cases_match_the_organisers_list():
    with (REAL / "cases.csv").open() as file:
        assert [tuple(row.values()) for row in csv.DictReader(file)] == [row[:-1] for row in official_cases().values()]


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
