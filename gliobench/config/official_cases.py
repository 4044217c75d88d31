"""The official BraTS cases: whose scan each one is, and that patient's fold."""

import csv
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from gliobench.config.task import FOLDS
from gliobench.config.visits import is_unique_visit, patient_of_visit

# From 2023 on, an ID is a track and a patient's number, then a time point. GoAT's have none, and hide the patient.
_ID_WITH_TIME_POINT = re.compile(r"(brats-[a-z]+-\d{5})-\d{3}")
_NUMBERED_GLIOMA = re.compile(r"(?:brats2021_|brats-gli-)(\d{5})")
_BRATS_2017_OR_2018 = re.compile(r"^brats1[78]_")


class OfficialCase(NamedTuple):
    edition: str
    set: str
    """`training`, or the unlabelled `validation`."""
    case: str
    patient: str
    grade: str
    site: str
    fold: str
    """Empty for validation cases."""


@cache
def official_cases() -> dict[str, OfficialCase]:
    """Every official case, by its ID in lower case."""
    text = (files("gliobench.tasks") / "cases.csv").read_text(encoding="utf-8")
    cases = (OfficialCase(**row) for row in csv.DictReader(text.splitlines()))
    return {official.case.lower(): official for official in cases}


def training_folds(edition: str) -> dict[str, int]:
    """The fold of each labelled case of `edition`."""
    return {row.case: int(row.fold) for row in official_cases().values() if row.edition == edition and row.fold}


def official_case(case: str) -> OfficialCase | None:
    """Look `case` up in any letter case. Cases of 2017 and 2018 are found under their 2019 names."""
    return official_cases().get(_BRATS_2017_OR_2018.sub("brats19_", case.lower()))


def is_official(case: str) -> bool:
    return official_case(case) is not None


def has_known_patient(case: str) -> bool:
    """Whether the ID of `case` is enough to recognise its patient in any other edition or folder."""
    return is_official(case) or bool(_ID_WITH_TIME_POINT.fullmatch(case.lower())) or is_unique_visit(case)


def patient_of(case: str) -> str:
    """An ID shared by all scans of one patient, in every edition. An unknown case is its own patient."""
    name = _BRATS_2017_OR_2018.sub("brats19_", case.lower())
    if name in official_cases() and official_cases()[name].patient:
        return official_cases()[name].patient
    visit = _ID_WITH_TIME_POINT.fullmatch(name)
    return _patients_by_number().get(visit[1], visit[1]) if visit else patient_of_visit(name) or name


def fold_of(case: str) -> int:
    """The patient's shipped fold, or else one from a hash of the patient: it never depends on the other cases."""
    patient = patient_of(case)
    return _shipped_folds().get(patient, int(hashlib.sha256(patient.encode()).hexdigest(), 16) % FOLDS)


@cache
def _patients_by_number() -> dict[str, str]:
    """Some numbers of 2021 and 2023 recur in 2024. They may be the same people, so they are treated as such."""
    numbered = ((_NUMBERED_GLIOMA.match(name), row.patient) for name, row in official_cases().items() if row.patient)
    return {f"brats-gli-{match[1]}": patient for match, patient in numbered if match}


@cache
def _shipped_folds() -> dict[str, int]:
    return {row.patient: int(row.fold) for row in official_cases().values() if row.fold}
