"""A task's cases on this machine: found, checked and cached, with their label scheme and their patients."""

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from gliobench.config.labels import KNOWN_REGIONS, SCHEMES, LabelScheme, Tissue
from gliobench.config.protocols import find_protocol
from gliobench.config.task import Task
from gliobench.data.cache import CachedCase, cache_folder, prepare_cases, try_preparing
from gliobench.data.cohort_checks import notes_on, skull_problems
from gliobench.data.dataset_json import described_scheme, descriptions_of
from gliobench.data.discovery import MANIFEST_ADVICE, complete_cases, formats_in, try_completing
from gliobench.data.file_names import SEG
from gliobench.data.label_maps import LabelEvidence, exposure_of
from gliobench.data.label_schemes import REFERENCE_MAPS, Side, truth_scheme
from gliobench.data.manifests import Manifest, find_manifest
from gliobench.data.patients import identifiers_of, unstated_patients
from gliobench.data.phantoms import PHANTOM_VERSION, phantom_ids, write_phantoms
from gliobench.data.problems import CheckResult, Problem, refuse_cases
from gliobench.data.selection import Selection, select
from gliobench.data.splits import group_by_patient, leaks
from gliobench.errors import InputError, abridged, bulleted, counted
from gliobench.io.files import PathLike, digest

_COHORT_MAPS = Side(
    REFERENCE_MAPS.maps, 'Give a task file in place of the task\'s name, with `name = "..."` and `labels = "<scheme>"`.'
)
_CASES_FOR_EXPOSURE = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cohort:
    folder: Path
    cases: dict[str, CachedCase]
    missing: int
    """How many of the task's cases this copy lacks, or holds without a label."""
    scheme: LabelScheme
    """That of the reference maps."""
    manifest: Manifest

    @cached_property
    def patient_identifiers(self) -> dict[str, list[str]]:
        """The identifiers of each case's patient. Cases that share any identifier belong to the same patient."""
        return {case: identifiers_of(cached, self.manifest) for case, cached in self.cases.items()}

    @cached_property
    def patients(self) -> dict[str, str]:
        return group_by_patient(self.patient_identifiers)

    def labels_digest(self, cases: list[str]) -> str:
        """A digest of the tissues of `cases`, which is the same under any label scheme."""
        return digest({case: self._tissue_digests(case) for case in cases})

    def _tissue_digests(self, case: str) -> list[str | None]:
        by_value, by_tissue = self.cases[case].summary.label_digests, dict.fromkeys(self.scheme.anatomy.tissues, "")
        for value, tissue in self.scheme.meanings:
            if tissue != Tissue.BACKGROUND:
                by_tissue[tissue] += by_value.get(value, "")
        return [tissue_digest or None for tissue_digest in by_tissue.values()]

    def tumour_ml(self, case: str) -> float:
        """The volume of the whole tumour in the reference map."""
        in_tumour = np.isin(self.scheme.tissues, KNOWN_REGIONS["wt"].tissues)
        return int(np.count_nonzero(in_tumour[self.cases[case].tumour()])) / 1000

    @cached_property
    def digest(self) -> str:
        scans = [prepared.summary.scans_digest for prepared in self.cases.values()]
        return digest([scans, self.labels_digest(list(self.cases))])

    @property
    def notes(self) -> list[str]:
        return notes_on(list(self.cases.values()), self.scheme)

    @property
    def data_path(self) -> Path:
        """The path to give as `--data` to load this cohort again."""
        return self.manifest.file or self.folder

    @property
    def cache_bytes(self) -> int:
        return sum(prepared.path.stat().st_size for prepared in self.cases.values())


def load_cohort(task: Task, data: PathLike | None, cache: PathLike | None, jobs: int | None, partial: bool) -> Cohort:
    """The cohort, or an error that says what is wrong with it."""
    cohort, problems = inspect_cohort(task, data, cache, jobs, partial)
    present, expected = counted(len(cohort.cases), "labelled case"), len(cohort.cases) + cohort.missing
    shortfall = f"{cohort.folder} holds {present} of the {expected:,} in {task.name}."
    if not problems:
        if cohort.missing:
            log.warning(shortfall)
        if cohort.manifest.file:
            log.info(f"Using {cohort.manifest.describe()}")
        for note in cohort.notes:
            log.warning(note)
        return cohort
    refuse_cases([problem for problem in problems if problem.outcome == "unusable"])
    gaps = [
        f"{cause.capitalize()}: {abridged(names, most=4)}"
        for (_, cause), names in CheckResult(0, problems).grouped().items()
    ]
    raise InputError(
        f"{shortfall}{bulleted(gaps)}Complete the data, or add --partial for a result marked as not comparable."
    )


def inspect_cohort(
    task: Task, data: PathLike | None, cache: PathLike | None, jobs: int | None, partial: bool
) -> tuple[Cohort, list[Problem]]:
    """The usable cases, and every problem with the rest. Only finding no data at all is an error."""
    folder, manifest, selection = _locate(task, data, cache)
    complete, problems = try_completing(selection.cases)
    if not any(SEG in found.files for found in selection.cases) and not problems:
        raise InputError(
            f"No case in {folder} has a label file, <case>_seg.nii.gz.{formats_in(folder)}\n"
            f"{MANIFEST_ADVICE}\n{task.source}"
        )
    prepared, file_problems = try_preparing([case for case in complete if case.label], cache_folder(cache), jobs)
    problems += file_problems

    scheme = task.scheme or SCHEMES["brats"]
    try:
        scheme = _label_scheme(task, prepared) if prepared else scheme
    except InputError as error:
        problems.append(Problem("unusable", str(error), "labels"))
    labelled = sum(SEG in found.files for found in selection.cases)
    cases = {cached.case.id: cached for cached in prepared}
    cohort = Cohort(folder, cases, selection.expected - labelled, scheme, manifest)
    if task.skull_stripped:
        problems += skull_problems(prepared, "say `skull_stripped = false` in a task file")
    if not task.phantoms:
        problems += unstated_patients(cases, manifest, folder)
    problems += leaks(cohort.patients, manifest)
    return cohort, problems + ([] if partial else _missing_case_problems(selection))


def some_cases(task: Task, data: PathLike | None, cache: PathLike | None, wanted: Collection[str]) -> Cohort:
    """Just the `wanted` cases of `task`, without reading the others."""
    folder, manifest, selection = _locate(task, data, cache)
    labelled = {found.id: found for found in selection.cases if found.id in wanted and SEG in found.files}
    if absent := [case for case in wanted if case not in labelled]:
        raise InputError(f"{folder} lacks the labelled cases {abridged(absent, most=3)}. Give the run's own --data.")
    prepared = prepare_cases(complete_cases(list(labelled.values())), cache_folder(cache))
    return Cohort(folder, {cached.case.id: cached for cached in prepared}, 0, _label_scheme(task, prepared), manifest)


def _locate(task: Task, data: PathLike | None, cache: PathLike | None) -> tuple[Path, Manifest, Selection]:
    location = _phantom_folder(task, data, cache) if task.phantoms else data_folder(data)
    manifest = Manifest() if task.edition or task.phantoms else find_manifest(location)
    folder = manifest.file.parent if manifest.file else location
    return folder, manifest, select(task, folder, manifest)


def data_folder(given: PathLike | None) -> Path:
    return Path(given or os.environ.get("GLIOBENCH_DATA") or "data").expanduser()


def task_subfolder(task: Task, data: PathLike | None) -> Path | None:
    """One `--data` serves all the tasks of a sweep, where it has a subfolder named after each."""
    folder = data_folder(data) / task.name
    return folder if folder.is_dir() else None


def _phantom_folder(task: Task, data: PathLike | None, cache: PathLike | None) -> Path:
    ids, scheme = phantom_ids(task.cases), task.scheme or SCHEMES["brats"]
    name = f"phantoms-v{PHANTOM_VERSION}-{len(ids)}" + ("" if scheme == SCHEMES["brats"] else f"-{scheme.name}")
    folder = data_folder(data) if data else cache_folder(cache) / name
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        write_phantoms(folder, ids, scheme)
    return folder


def _label_scheme(task: Task, prepared: list[CachedCase]) -> LabelScheme:
    """A `dataset.json` takes priority, since conversion for nnU-Net keeps case names but changes the labels."""
    protocol = find_protocol(task.protocol)
    protocol.check_cases(cached.case.id for cached in prepared)
    descriptions = descriptions_of(cached.case.label for cached in prepared if cached.case.label)
    stated = described_scheme(descriptions) or (None if descriptions and task.edition else task.scheme)
    every = -(-len(prepared) // _CASES_FOR_EXPOSURE)
    maps = {
        cached.case.id: LabelEvidence(
            set(cached.summary.label_digests), exposure={} if index % every else exposure_of(cached.tumour())
        )
        for index, cached in enumerate(prepared)
    }
    scheme = truth_scheme(maps, stated, _COHORT_MAPS, protocol.labels, trust_names=not descriptions)
    if task.scheme and not set(scheme.anatomy.tissues) <= set(task.scheme.anatomy.tissues):
        raise InputError(f"{descriptions[0]} says that the labels are {scheme}, but {task.name} has {task.scheme}.")
    return scheme


def _missing_case_problems(selection: Selection) -> list[Problem]:
    unnamed = selection.expected - len(selection.cases) - len(selection.absent)
    absent = list(selection.absent)
    if unnamed > 0:
        absent.append(counted(unnamed, "more case"))
    unlabelled = [found.id for found in selection.cases if SEG not in found.files]
    return [Problem("left out", "no label", case) for case in unlabelled] + [
        Problem("left out", "not found", case) for case in absent
    ]
