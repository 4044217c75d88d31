"""Which of the cases in a folder are a task's, and which of the task's are not there."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from gliobench.config.editions import CaseIds
from gliobench.config.labels import MODALITIES
from gliobench.config.official_cases import is_official, official_cases, training_folds
from gliobench.config.task import Task
from gliobench.data.discovery import CaseFiles, LabelMaps, find_scanned, label_maps_in
from gliobench.data.file_names import SEG
from gliobench.data.manifests import Manifest, find_manifest, is_table
from gliobench.data.phantoms import phantom_ids
from gliobench.errors import InputError, abridged, counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    cases: list[CaseFiles[Path]]
    absent: list[str]
    """Cases that the task lists, and the folder lacks."""
    expected: int


def select(task: Task, folder: Path, manifest: Manifest) -> Selection:
    if manifest.file:
        return _select_all(task, folder, _from_manifest(folder, manifest, task.source))
    found = find_scanned(folder, task.source)
    if task.case_ids:
        return _select_all(task, folder, _cases_of_track(task, task.case_ids, found, folder))
    if task.edition or task.phantoms:
        listed = list(training_folds(task.edition)) if task.edition else phantom_ids(task.cases)
        absent = [case for case in listed if case.lower() not in found]
        return Selection(_listed_cases(task, listed, found, folder), absent, len(listed))
    cases = [case_files for key, case_files in found.items() if not _never_labelled(key, case_files)]
    if len(cases) < len(found):
        log.info(
            f"Not using {counted(len(found) - len(cases), 'case')} of a validation or test set, which has no labels."
        )
    return _select_all(task, folder, cases)


def everything_in(data: Path) -> list[CaseFiles[Path]]:
    """Every case, labelled or not, of a folder or manifest."""
    advice, manifest = "Point --data at a folder of cases in BraTS format.", find_manifest(data)
    if manifest.file:
        return _from_manifest(manifest.file.parent, manifest, advice)
    return list(find_scanned(data, advice).values())


@contextmanager
def reference_maps_in(truth: Path) -> Iterator[LabelMaps]:
    """The reference maps that a manifest gives, or else those in a folder, an archive or a single file."""
    manifest = find_manifest(truth)
    if not (manifest.file and (is_table(truth) or SEG in manifest.titles)):
        with label_maps_in(truth) as maps:
            yield maps
        return
    are_listed = all(SEG in case.files for case in manifest.cases.values())
    by_name = {} if are_listed else find_scanned(manifest.file.parent, "", must_have_scans=False)
    files = {
        key: (case.id, case.single_file(SEG) or by_name.get(key, case).single_file(SEG))
        for key, case in sorted(manifest.cases.items())
    }
    if unlabelled := [case for case, file in files.values() if file is None]:
        log.warning(f"{manifest.file} lists cases without a reference map: {abridged(unlabelled)}.")
    yield {key: (case, file) for key, (case, file) in files.items() if file}


def _select_all(task: Task, folder: Path, cases: list[CaseFiles[Path]]) -> Selection:
    if task.cases and len(cases) > task.cases:
        raise InputError(
            f"{task.name} has {counted(task.cases, 'case')}, but {folder} holds {len(cases):,}. Use the task 'custom'."
        )
    return Selection(cases, [], task.cases or len(cases))


def _never_labelled(key: str, found: CaseFiles[Path]) -> bool:
    in_test_folder = all(path.parent.name.lower() == "imagests" for paths in found.files.values() for path in paths)
    return SEG not in found.files and (in_test_folder or _is_validation(key))


def _is_validation(key: str) -> bool:
    return key in official_cases() and not official_cases()[key].fold


def _from_manifest(folder: Path, manifest: Manifest, advice: str) -> list[CaseFiles[Path]]:
    """The manifest's cases, with the files that it lists. Files that it does not list are found by the case's name."""
    listed = [manifest.cases[key] for key in sorted(manifest.cases)]
    if all({*MODALITIES, SEG} <= case.files.keys() for case in listed):
        return listed
    lists_all_scans = all(set(MODALITIES) <= case.files.keys() for case in listed)
    found = find_scanned(folder, advice, must_have_scans=not lists_all_scans)
    unlisted = [case.id for key, case in found.items() if key not in manifest.cases and not _never_labelled(key, case)]
    if unlisted and not any(case.files for case in listed):
        raise InputError(
            f"{manifest.file} does not list {abridged(unlisted)}, so their patients are unknown.\n"
            "List them, or move them away. A spreadsheet drops leading zeros unless the column is text."
        )
    by_name = [found.get(case.id.lower(), case) for case in listed]
    return [
        replace(named, id=case.id, files=named.files | case.files) for case, named in zip(listed, by_name, strict=True)
    ]


def _listed_cases(
    task: Task, listed: list[str], found: dict[str, CaseFiles[Path]], folder: Path
) -> list[CaseFiles[Path]]:
    """Those of `found` that the task lists, under their official spelling."""
    cases = [replace(found[case.lower()], id=case) for case in listed if case.lower() in found]
    if not cases:
        _refuse_folder(task, listed[0], found, folder)
    # One folder may hold several editions, so warn only about labelled cases that no edition trains on.
    wanted = {case.lower() for case in listed}
    if unexpected := [
        case_files.id
        for key, case_files in found.items()
        if SEG in case_files.files and key not in wanted and (_is_validation(key) or not is_official(key))
    ]:
        log.warning(f"Left out, because {task.name} does not list them for training: {abridged(unexpected, most=4)}.")
    return cases


def _cases_of_track(task: Task, ids: CaseIds, found: dict[str, CaseFiles[Path]], folder: Path) -> list[CaseFiles[Path]]:
    """The labelled cases that have such IDs, under their official spelling. The log names every other case."""
    of_track = [replace(case_files, id=case) for key, case_files in found.items() if (case := ids.spelling(key))]
    if not of_track:
        _refuse_folder(task, ids.example, found, folder)
    if others := [case_files.id for key, case_files in found.items() if not ids.spelling(key)]:
        log.warning(f"Left out, because they are not cases of {task.name}: {abridged(others, most=4)}.")
    if unlabelled := [case_files.id for case_files in of_track if SEG not in case_files.files]:
        log.warning(f"Left out, because they have no label, like validation cases: {abridged(unlabelled, most=4)}.")
    return [case_files for case_files in of_track if SEG in case_files.files]


def _refuse_folder(task: Task, example: str, found: dict[str, CaseFiles[Path]], folder: Path) -> NoReturn:
    others = abridged([case_files.id for case_files in found.values()], most=3)
    raise InputError(
        f"No case of {task.name}, such as {example}, is in {folder}. It holds {others}.\n"
        f"{task.source}\nFor other cohorts there is the task 'custom'."
    )
