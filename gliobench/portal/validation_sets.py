"""Which cases an upload must hold, and on which grid: by the official list, or else by the user's download."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gliobench.config.editions import CaseIds
from gliobench.config.official_cases import official_case
from gliobench.data.discovery import Case, CaseFiles, complete_cases, find_scanned
from gliobench.data.file_names import SEG
from gliobench.errors import InputError, abridged, counted
from gliobench.io.nifti import Geometry
from gliobench.portal.editions import Portal

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidationSet:
    portal: Portal
    cases: list[str]
    origin: str | None
    """Where `cases` come from. None if there is no list, so that they are just the names that were sent."""
    scans: dict[str, Case] = field(default_factory=dict)
    """Those in the download, if one was given."""
    _grids: dict[str, Geometry] = field(default_factory=dict, repr=False)

    @property
    def example(self) -> str:
        return self.portal.ids.example if self.portal.ids and not self.cases else self.cases[0]

    def grid_of(self, case: str | None) -> Geometry:
        """Headers vary within the editions that have no official list, so there the scan's own is the right one."""
        if case not in self.scans or not self.portal.ids:
            return self.portal.grid
        if case not in self._grids:
            self._grids[case] = self.scans[case].read("flair").geometry
        if (grid := self._grids[case]).shape != self.portal.grid.shape:
            raise InputError(wrong_download(case, grid, self.portal))
        return grid

    def missing_from(self, present: Collection[str]) -> list[str]:
        return [case for case in self.cases if case not in present]

    def describe_gap(self, place: object, missing: list[str]) -> str:
        return (
            f"{place} lacks {len(missing)} of the {len(self.cases)} validation cases in {self.origin}: "
            f"{abridged(missing)}."
        )

    def describe_coverage(self, count: int) -> str:
        if self.origin:
            return f"{count:,} of the {len(self.cases):,} in {self.origin}"
        return f"{count:,}. No list is public: to find missing or stray ones, give the validation scans as --data"


def wrong_download(case: str, grid: Geometry, portal: Portal) -> str:
    return f"{case} has {grid}. The portal needs {portal.grid}.\nGive the download of {portal.edition} as --data."


def no_validation_case(portal: Portal, example: str, place: Path, names: list[str]) -> InputError:
    return InputError(
        f"No validation case of {portal.edition}, such as {example}, is in {place}. "
        f"It holds {abridged(names, most=3)}.\nUse that edition's own validation set: IDs are never "
        "renamed, since the editions do not all number a scan alike."
    )


def validation_set(portal: Portal, download: Path | None, sent: Iterable[str] = ()) -> ValidationSet:
    """`sent` are the names in the upload, without `.nii.gz`. They count only if there is neither list nor download."""
    scans = _scans_in(download, portal) if download else {}
    if not portal.ids:
        return ValidationSet(portal, portal.cases, "the official list", scans)
    if scans:
        return ValidationSet(portal, list(scans), str(download), scans)
    if portal.cases:
        return ValidationSet(portal, portal.cases, "participants' lists (a download given as --data overrules them)")
    cases = {case for name in sent if (case := _possible_case(name, portal, portal.ids))}
    return ValidationSet(portal, sorted(cases), None)


def _possible_case(name: str, portal: Portal, ids: CaseIds) -> str | None:
    """The portal reads only the digits, so any prefix will do but that of another track. No training case will."""
    case = ids.spelling(name if name.lower().startswith("brats-") else ids.prefix + portal.key(name))
    listed = official_case(case) if case else None
    return None if listed and listed.set == "training" else case


def _scans_in(folder: Path, portal: Portal) -> dict[str, Case]:
    found = find_scanned(folder, f"Point --data at the validation set of {portal.edition}.")
    listed = {case.lower(): case for case in portal.cases}
    spelling = portal.ids.spelling if portal.ids else listed.get
    cases = [replace(files, id=case) for key, files in found.items() if (case := spelling(key))]
    if not cases:
        example = portal.ids.example if portal.ids else portal.cases[0]
        raise no_validation_case(portal, example, folder, [files.id for files in found.values()])
    if portal.ids:
        cases = _without_training_cases(cases, folder, portal)
    return {case.id: replace(case, label=None) for case in complete_cases(cases)}


def _without_training_cases(cases: list[CaseFiles[Path]], folder: Path, portal: Portal) -> list[CaseFiles[Path]]:
    """Validation cases have no labels, which tells them from the training cases that may lie beside them."""
    unlabelled = [case for case in cases if SEG not in case.files]
    if not unlabelled:
        log.warning(
            f"Every case in {folder} has a label, as training cases do. The portal knows only validation cases."
        )
        return cases
    if labelled := len(cases) - len(unlabelled):
        if portal.trains_on_unlabelled:
            raise InputError(
                f"{folder} holds training cases, and in {portal.edition} some of those have no label either.\n"
                "Point --data at the folder of the validation set alone."
            )
        log.info(f"Not using {counted(labelled, 'labelled case')} of the training set.")
    return unlabelled
