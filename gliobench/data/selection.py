"""Which of the cases in a folder are a task's, and which of the task's are not there."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from gliobench.config.labels import MODALITIES
from gliobench.config.official_cases import is_official, official_cases, training_folds
from gliobench.config.task import Task
from gliobench.data.discovery import SEG, Found, find_scanned
from gliobench.data.manifests import Manifest, find_manifest
from gliobench.data.phantoms import phantom_ids
from gliobench.errors import InputError, abridged, counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    members: list[Found[Path]]
    absent: list[str]
    """Cases that the task lists, and the folder lacks."""
    expected: int


def select(task: Task, folder: Path, manifest: Manifest) -> Selection:
    if manifest.file:
        return _any_cases(task, folder, _from_manifest(folder, manifest, task.source))
    found = find_scanned(folder, task.source)
    if task.edition or task.phantoms:
        listed = list(training_folds(task.edition)) if task.edition else phantom_ids(task.cases)
        absent = [case for case in listed if case.lower() not in found]
        return Selection(_listed_members(task, listed, found, folder), absent, len(listed))
    members = [each for key, each in found.items() if not _never_labelled(key, each)]
    if len(members) < len(found):
        log.info(
            f"Not using {counted(len(found) - len(members), 'case')} of a validation or test set, which has no labels."
        )
    return _any_cases(task, folder, members)


def everything_in(data: Path) -> list[Found[Path]]:
    """Every case, labelled or not, of a folder or manifest."""
    advice, manifest = "Point --data at a folder of cases in BraTS format.", find_manifest(data)
    if manifest.file:
        return _from_manifest(manifest.file.parent, manifest, advice)
    return list(find_scanned(data, advice).values())


def _any_cases(task: Task, folder: Path, members: list[Found[Path]]) -> Selection:
    if task.cases and len(members) > task.cases:
        raise InputError(
            f"{task.name} has {task.cases} cases, but {folder} holds {len(members)}. Use the task 'custom'."
        )
    return Selection(members, [], task.cases or len(members))


def _never_labelled(key: str, found: Found[Path]) -> bool:
    in_test_folder = all(path.parent.name.lower() == "imagests" for paths in found.files.values() for path in paths)
    return SEG not in found.files and (in_test_folder or _is_validation(key))


def _is_validation(key: str) -> bool:
    return key in official_cases() and not official_cases()[key].fold


def _from_manifest(folder: Path, manifest: Manifest, advice: str) -> list[Found[Path]]:
    """The files that it names and, where it names none, those that bear the case's name."""
    listed = [manifest.cases[key] for key in sorted(manifest.cases)]
    if all({*MODALITIES, SEG} <= each.files.keys() for each in listed):
        return listed
    names_scans = all(set(MODALITIES) <= each.files.keys() for each in listed)
    found = find_scanned(folder, advice, must_have_scans=not names_scans)
    unlisted = [each.id for key, each in found.items() if key not in manifest.cases and not _never_labelled(key, each)]
    if unlisted and not any(each.files for each in listed):
        raise InputError(
            f"{manifest.file} does not list {abridged(unlisted)}, so whose they are is unknown.\n"
            "List them, or move them away. A spreadsheet drops leading zeros unless the column is text."
        )
    by_name = [found.get(each.id.lower(), each) for each in listed]
    return [
        replace(named, id=each.id, files=named.files | each.files) for each, named in zip(listed, by_name, strict=True)
    ]


def _listed_members(task: Task, listed: list[str], found: dict[str, Found[Path]], folder: Path) -> list[Found[Path]]:
    """Those of `found` that the task lists, under their official spelling."""
    members = [replace(found[case.lower()], id=case) for case in listed if case.lower() in found]
    if not members:
        others = abridged([each.id for each in found.values()], most=3)
        raise InputError(
            f"No case of {task.name}, such as {listed[0]}, is in {folder}. It holds {others}.\n"
            f"{task.source}\nFor other cohorts there is the task 'custom'."
        )
    # One folder may hold several editions. A labelled case that none of them trains on deserves a word.
    wanted = {case.lower() for case in listed}
    if strangers := [
        each.id
        for key, each in found.items()
        if SEG in each.files and key not in wanted and (_is_validation(key) or not is_official(key))
    ]:
        log.warning(f"Left out, as no training cases of {task.name}: {abridged(strangers, most=4)}.")
    return members
