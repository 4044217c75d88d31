"""Case IDs that hold a patient and a visit, as public cohorts other than BraTS write them."""

import re
from typing import NamedTuple


class _VisitIds(NamedTuple):
    pattern: str
    patient: str
    """A template over the pattern's groups."""
    is_unique: bool
    """Whether the same ID means the same person in any folder. Every BIDS data set has its own sub-01."""


_COHORTS = {
    "UPENN-GBM": _VisitIds(r"upenn-gbm-0*(\d+)", r"upenn-gbm-\1", is_unique=True),
    "UCSF-PDGM": _VisitIds(r"ucsf-pdgm-0*(\d+)", r"ucsf-pdgm-\1", is_unique=True),
    "LUMIERE": _VisitIds(r"^(.*patient-\d+)[-_/ ]week-\d+", r"\1", is_unique=False),
    "BIDS": _VisitIds(r"^((?:.*[-_])?sub-[a-z0-9]+)(_[a-z]+-[a-z0-9]+)*(?:[-_/]ses-.+)?$", r"\1", is_unique=False),
}


def patient_of_visit(case: str) -> str | None:
    """The patient, if `case` is named as in one of these cohorts."""
    for ids in _COHORTS.values():
        if match := re.search(ids.pattern, case.lower()):
            return match.expand(ids.patient)
    return None


def is_unique_visit(case: str) -> bool:
    return any(ids.is_unique and re.search(ids.pattern, case.lower()) for ids in _COHORTS.values())
