"""The official BraTS cases: whose scan each one is, and that patient's fold."""

import csv
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_BRATS_2023_ID = re.compile(r"(brats-[a-z]+-\d{5})-\d{3}")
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
    """Whether `case` is in the official list, so that its patient is known."""
    return official_case(case) is not None


def patient_of(case: str) -> str:
    """An ID shared by all scans of one patient, in every edition. An unknown case is its own patient."""
    name = _BRATS_2017_OR_2018.sub("brats19_", case.lower())
    if name in official_cases() and official_cases()[name].patient:
        return official_cases()[name].patient
    visit = _BRATS_2023_ID.fullmatch(name)
    return visit[1] if visit else name
