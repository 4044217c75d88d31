"""A task's cases on this machine: found, checked, cached, and their labels understood."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gliobench.data.cache import Prepared, cache_folder, prepare_cases
from gliobench.data.discovery import SEG, Case, Found, complete_cases, find_scanned
from gliobench.data.labelmaps import settle_truth
from gliobench.data.phantoms import PHANTOM_VERSION, phantom_ids, write_phantoms
from gliobench.errors import InputError, abridged
from gliobench.files import PathLike, digest
from gliobench.labels import CONVENTIONS, Convention
from gliobench.roster import roster, training_folds
from gliobench.task import Task, find_task

SPACING_TOLERANCE = 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cohort:
    folder: Path
    cases: dict[str, Prepared]
    missing: int
    """Cases that the task has and this copy lacks, or holds without a label."""
    convention: Convention
    spacing_mm: tuple[float, ...]

    @property
    def digest(self) -> str:
        return digest({id: (each.summary.scans_digest, each.summary.label_digest) for id, each in self.cases.items()})

    @property
    def cache_bytes(self) -> int:
        return sum(each.path.stat().st_size for each in self.cases.values())


def prepare(
    task: PathLike,
    *,
    data: PathLike | None = None,
    cache: PathLike | None = None,
    jobs: int | None = None,
    partial: bool = False,
) -> Cohort:
    """Find, check and cache the cases of `task`. `run` does this by itself."""
    return gather(find_task(task), data, cache, jobs, partial)


def gather(task: Task, data: PathLike | None, cache: PathLike | None, jobs: int | None, partial: bool) -> Cohort:
    folder = _phantom_folder(task, data, cache) if task.phantoms else data_folder(data)
    cases, missing = _select(task, folder, partial)
    prepared = prepare_cases(cases, cache_folder(cache), jobs)
    convention = settle_truth(
        {each.case.id: each.summary.label_values for each in prepared},
        CONVENTIONS[task.labels] if task.labels else None,
        fix='Give a task file in place of the task\'s name, with `name = "..."` and `labels = "<convention>"`.',
    )
    spacing_mm = prepared[0].summary.geometry.brats_spacing_mm
    check_spacing(prepared, spacing_mm, f"{prepared[0].case.id} has")
    return Cohort(folder, {each.case.id: each for each in prepared}, missing, convention, spacing_mm)


def data_folder(given: PathLike | None) -> Path:
    return Path(given or os.environ.get("GLIOBENCH_DATA") or "data").expanduser()


def check_spacing(cases: list[Prepared], expected_mm: tuple[float, ...], whose: str) -> None:
    """A network knows sizes in voxels, so scans of another voxel size would be segmented badly."""
    odd = [
        f"{each.case.id} ({_millimetres(spacing)})"
        for each in cases
        if not np.allclose(spacing := each.summary.geometry.brats_spacing_mm, expected_mm, rtol=SPACING_TOLERANCE)
    ]
    if odd:
        raise InputError(
            f"{whose} voxels of {_millimetres(expected_mm)}, unlike {abridged(odd, most=4)}.\n"
            "Resample the scans to one voxel size."
        )


def _millimetres(spacing: tuple[float, ...]) -> str:
    return "x".join(f"{mm:g}" for mm in spacing[::-1]) + " mm"


def _phantom_folder(task: Task, data: PathLike | None, cache: PathLike | None) -> Path:
    ids = phantom_ids(task.cases)
    folder = data_folder(data) if data else cache_folder(cache) / f"phantoms-v{PHANTOM_VERSION}-{len(ids)}"
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        write_phantoms(folder, ids)
    return folder


def _select(task: Task, folder: Path, partial: bool) -> tuple[list[Case], int]:
    """The task's labelled cases in `folder`, and how many more there should be."""
    found = find_scanned(folder, task.source)
    listed = list(training_folds(task.edition)) if task.edition else phantom_ids(task.cases) if task.phantoms else []
    members = _listed_members(task, listed, found, folder) if listed else list(found.values())
    cases = [case for case in complete_cases(members) if case.label]
    if not cases:
        raise InputError(f"No case in {folder} has a label file, <case>_seg.nii.gz.\n{task.source}")

    expected = len(listed) or task.cases or len(members)
    if len(cases) > expected:
        raise InputError(f"{task.name} has {expected} cases, but {folder} holds {len(cases)}. Use the task 'custom'.")
    if len(cases) < expected:
        present = {member.id for member in members}
        gaps = {
            "No label": [member.id for member in members if SEG not in member.files],
            "Not found": [case for case in listed if case not in present],
        }
        shortfall = f"{folder} holds {len(cases):,} labelled cases of the {expected:,} in {task.name}."
        if not partial:
            details = "".join(f"\n  {gap}: {abridged(ids, most=4)}" for gap, ids in gaps.items() if ids)
            raise InputError(
                f"{shortfall}{details}\nComplete the data, or add --partial for a result marked as not comparable."
            )
        log.warning(shortfall)
    return cases, expected - len(cases)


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
        if SEG in each.files and key not in wanted and not (key in roster() and roster()[key].fold)
    ]:
        log.warning(f"Left out, as no training cases of {task.name}: {abridged(strangers, most=4)}.")
    return members
