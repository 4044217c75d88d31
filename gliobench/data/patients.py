"""Whose scan each case is, and noticing when the data suggests patients that nothing has stated."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from gliobench.config.official_cases import patient_of
from gliobench.config.tracks import track_of
from gliobench.config.visits import patient_of_visit
from gliobench.data.cache import CachedCase
from gliobench.data.manifests import Manifest, is_table, read_manifest
from gliobench.data.problems import Problem
from gliobench.errors import InputError, abridged

SAME_SCANS, LISTED = "scans ", "listed "
"""What the identifiers from the voxels and from a manifest start with. The others come from the case's name."""

_MOST_VISITS = 20  # on average; a column with fewer distinct values than that allows is a category
_MOST_TABLES = 20
_ATTRIBUTE_TITLES = re.compile(
    r"\b(age|sex|gender|grade|site|cent(er|re)|hospital|institution|cohort|data ?set|source|scanner|vendor|"
    r"manufacturer|model|field|tesla|diagnosis|histology|pathology|type|class|status|idh\d?|mgmt|1p|resection|eor|kps|"
    r"survival|os|days?|weeks?|months?|years?|date|time|timepoint|visit|session|fold|notes?|comments?|remarks?|"
    r"rater|reader|annotator|quality|qc|side|location|volume|size|weight|height|treatment)\b"
)
_IDENTIFYING_TITLES = re.compile(r"hospital (id|no|nr|number)|birth")
_ATTRIBUTE_VALUES = {"m", "f", "male", "female", "y", "n", "yes", "no", "true", "false", "hgg", "lgg", "left", "right"}
_VISIT = r"(visit|session|ses|tp|timepoint|week|month|fu|follow[-_]?up|baseline|(pre|post)[-_]?op)[-_]?\d*"
_PATIENT_THEN_VISIT = re.compile(rf"(?P<patient>.+?)[-_ ]{_VISIT}")
_VISIT_OR_DATE = re.compile(rf"{_VISIT}|(19|20)\d\d[-_]?[01]\d[-_]?[0-3]\d")
_HOW_TO_STATE = "If each case is its own patient, add a column 'patient' that repeats the case IDs."


def identifiers_of(cached: CachedCase, manifest: Manifest) -> list[str]:
    """What the patient of a case can be recognised by. The first names the patient, and so decides the split."""
    case = cached.case.id
    names = [case.lower(), patient_of(case)] if patient_of_visit(case) else [patient_of(case)]
    listed = [LISTED + manifest.patients[case]] if manifest.patients else []
    return [*dict.fromkeys(names), SAME_SCANS + cached.summary.scans_digest, *listed]


def unstated_patients(cases: Mapping[str, CachedCase], manifest: Manifest, folder: Path) -> list[Problem]:
    """A problem if neither IDs nor a manifest give the patients, yet something suggests that cases share them."""
    unknown = {case: cached for case, cached in cases.items() if not (track_of(case) or patient_of_visit(case))}
    if manifest.patients or not unknown:
        return []
    cause = _column_of_patients(manifest, unknown) or _table_of_patients(folder, manifest, unknown) or _visits(unknown)
    return [Problem("unusable", cause, "patients")] if cause else []


def _column_of_patients(manifest: Manifest, cases: Collection[str]) -> str | None:
    for title, by_case in manifest.unread.items():
        values = [by_case[case] for case in cases if case in by_case]
        distinct = len(set(values))
        # Merged cells show a repeated value once, with blanks below it.
        repeats = distinct < len(values) or len(cases) / 3 <= len(values) < len(cases)
        if repeats and distinct > 1 and len(cases) <= _MOST_VISITS * distinct and not _is_attribute(title, values):
            return (
                f"{manifest.file} has no column 'patient', but its column '{title}' has values that several cases "
                f"share, as a patient's would. If those are the patients, rename it to 'patient'. {_HOW_TO_STATE}"
            )
    return None


def _is_attribute(title: str, values: list[str]) -> bool:
    """Whether a column plainly describes the cases, as age or grade does, rather than identifies anyone."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", title).lower()
    if _ATTRIBUTE_TITLES.search(words) and not _IDENTIFYING_TITLES.search(words):
        return True
    return set(values) <= _ATTRIBUTE_VALUES or any(re.fullmatch(r"\d+[.,]\d*[1-9]", value) for value in values)


def _table_of_patients(folder: Path, manifest: Manifest, cases: Collection[str]) -> str | None:
    """A table beside the scans that would be a manifest, but for its name."""
    tables = [path for path in sorted(folder.glob("[!.~]*")) if is_table(path)] if not manifest.file else []
    for table in tables[:_MOST_TABLES]:
        with suppress(InputError, OSError):
            listed = {case.lower(): patient for case, patient in read_manifest(table).patients.items()}
            patients = [listed[case.lower()] for case in cases if case.lower() in listed]
            if len(set(patients)) < len(patients):
                return (
                    f"{table} says that some cases are of one patient, but only a table called manifest is read "
                    f"by itself. Give --data {table}, or rename it to manifest{table.suffix}."
                )
    return None


def _visits(cases: Mapping[str, CachedCase]) -> str | None:
    """Cases named like `P01_visit1` and `P01_visit2`, or kept like `P01/2020-03-14` and `P01/2020-09-02`."""
    folders = {case: next(iter(cached.case.scans.values())).parent for case, cached in cases.items()}
    above = {case: folder.parent for case, folder in folders.items() if folder.name == case}
    is_nested = len(set(above.values())) > 1
    by_patient = defaultdict[object, list[str]](list)
    for case in cases:
        if named := _PATIENT_THEN_VISIT.fullmatch(case.lower()):
            by_patient[named["patient"]].append(case)
        elif is_nested and case in above and _VISIT_OR_DATE.fullmatch(case.lower()):
            by_patient[above[case]].append(case)
    if visits := next((visits for visits in by_patient.values() if len(visits) > 1), None):
        return (
            f"{abridged(visits, ' and ', most=2)} look like visits of one patient, who must not be both trained on and "
            f"tested. Add a manifest.csv with the columns 'case' and 'patient'. {_HOW_TO_STATE}"
        )
    return None
