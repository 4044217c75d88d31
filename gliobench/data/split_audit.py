"""Finding the held-out cases of anybody's split whose patients it also learns from. No scan is read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gliobench.config.official_cases import has_known_patient, patient_of, training_folds
from gliobench.config.task import Task
from gliobench.config.visits import patient_of_visit
from gliobench.data.case_names import CaseNames
from gliobench.data.cohort import data_folder
from gliobench.data.discovery import scan_folder
from gliobench.data.file_names import SEG
from gliobench.data.manifests import Manifest, Part, find_manifest
from gliobench.data.patients import LISTED
from gliobench.data.phantoms import phantom_ids
from gliobench.data.problems import CheckResult, Problem
from gliobench.data.split_files import FoldCases, read_split
from gliobench.data.splits import group_by_patient
from gliobench.errors import InputError, abridged, counted
from gliobench.io.files import PathLike


class Leak(NamedTuple):
    fold: int
    case: str
    part: Part
    seen: dict[str, Part]
    """The cases of the same patient that were trained on or, for a test case, validated on. It may itself be one."""

    def __str__(self) -> str:
        seen = [f"{'itself' if case == self.case else case} in {part}" for case, part in self.seen.items()]
        return f"Fold {self.fold}, {self.part}: {self.case} shares a patient with {abridged(seen)}."


@dataclass(frozen=True)
class SplitAudit(CheckResult):
    """`cases` counts the held-out cases, which are those of `val` and `test`, over all folds."""

    leaks: list[Leak] = field(default_factory=list)
    unresolved: list[str] = field(default_factory=list)
    """The names whose patients are not known, so that they could hide more leaks."""


def audit_split(task: Task, files: Sequence[Path], data: PathLike | None) -> SplitAudit:
    own_cases, manifest = _cases_of(task, data)
    listed_files = {
        file: case.id for case in manifest.cases.values() for files in case.files.values() for file in files
    }
    folds, unknown = read_split(files, CaseNames(own_cases, listed_files))
    notes = []
    if sides := {side for fold in folds for side in _unstated_sides(fold) if not unknown}:
        folds = [_completed(fold, own_cases, task) for fold in folds]
        notes.append(f"Nothing is listed as {' or '.join(sorted(sides))}, so the task's other cases are taken as that.")

    cases = list(dict.fromkeys(case for fold in folds for case in (*fold.train, *fold.val, *fold.test)))
    patients = group_by_patient({case: _identifiers(case, manifest) for case in dict.fromkeys([*own_cases, *cases])})
    leaks = [leak for fold in folds for leak in leaks_in(fold, patients)]
    unstated = [case for case in cases if not _has_patient(case, task, manifest)]
    held_out = [len(fold.val) + len(fold.test) for fold in folds]

    problems = [Problem("unusable", str(leak), leak.case) for leak in leaks]
    problems += [Problem("unusable", f"The patient of {name} is not known.", name) for name in [*unknown, *unstated]]
    facts = {
        f"Fold {fold.number}": f"{len(fold.train):,} train, {len(fold.val):,} val, {len(fold.test):,} test; "
        f"{sum(leak.fold == fold.number for leak in leaks):,} leaked"
        for fold in folds
    }
    facts["Leaked"] = f"{len(leaks):,} of {counted(sum(held_out), 'held-out case')}"
    notes += _notes(task, own_cases, cases)
    return SplitAudit(sum(held_out), problems, facts, notes, leaks, [*unknown, *unstated])


def leaks_in(fold: FoldCases, patients: Mapping[str, str]) -> Iterator[Leak]:
    """`patients` has the patient of every case of the fold."""
    seen = defaultdict[str, dict[str, Part]](dict)
    parts: dict[Part, tuple[str, ...]] = {"train": fold.train, "val": fold.val, "test": fold.test}
    for part, cases in parts.items():
        yield from (Leak(fold.number, case, part, dict(seen[patients[case]])) for case in cases if seen[patients[case]])
        for case in cases:
            seen[patients[case]].setdefault(case, part)


def _cases_of(task: Task, data: PathLike | None) -> tuple[list[str], Manifest]:
    """The task's cases: from its own list, or else from a manifest or the names of files, if there are any."""
    if task.phantoms:
        return phantom_ids(task.cases), Manifest()
    if task.edition and not task.case_ids:
        return list(training_folds(task.edition)), Manifest()
    location = data_folder(data)
    if not location.exists():
        if data:
            raise InputError(f"{location} does not exist. Give --data a manifest, or the folder that holds one.")
        return [], Manifest()
    if not task.edition and (manifest := find_manifest(location)).file:
        return [case.id for case in manifest.cases.values()], manifest
    labelled = [case.id for case in scan_folder(location, with_scans=False).values() if SEG in case.files]
    if task.case_ids:
        labelled = [spelling for case in labelled if (spelling := task.case_ids.spelling(case))]
    return labelled, Manifest()


def _unstated_sides(fold: FoldCases) -> list[str]:
    return [side for side, cases in {"train": fold.train, "test": fold.val + fold.test}.items() if not cases]


def _completed(fold: FoldCases, own_cases: list[str], task: Task) -> FoldCases:
    """A list of one side alone leaves the other side to the rest of the task."""
    listed = {*fold.train, *fold.val, *fold.test}
    rest = tuple(case for case in own_cases if case not in listed)
    if (sides := _unstated_sides(fold)) and not rest:
        raise InputError(
            f"Fold {fold.number} has no {sides[0]} cases, and no other case of {task.name} is known to be one. "
            "Give the other list to --split too."
        )
    return FoldCases(fold.number, fold.train or rest, fold.val, fold.test if fold.val else fold.test or rest)


def _identifiers(case: str, manifest: Manifest) -> list[str]:
    return [patient_of(case), *([LISTED + manifest.patients[case]] if case in manifest.patients else [])]


def _has_patient(case: str, task: Task, manifest: Manifest) -> bool:
    is_of_task = task.phantoms or (task.case_ids and task.case_ids.spelling(case))
    return bool(is_of_task or case in manifest.patients or has_known_patient(case) or patient_of_visit(case))


def _notes(task: Task, own_cases: list[str], cases: list[str]) -> Iterator[str]:
    if foreign := sorted(set(cases) - set(own_cases) if own_cases else ()):
        yield f"Not of {task.name}, but checked too: {counted(len(foreign), 'case')} ({abridged(foreign, most=3)})."
    if unlisted := sorted(set(own_cases) - set(cases)):
        yield f"Not in the split: {counted(len(unlisted), 'case')} of {task.name} ({abridged(unlisted, most=3)})."
    if task.case_ids and not all(map(has_known_patient, cases)):
        yield f"The IDs of {task.name} hide their patients, so only a case that is on both sides can be found."
