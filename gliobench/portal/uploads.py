"""Checking an archive for anything that a portal would reject, or would silently score wrongly."""

from pathlib import Path

import numpy as np

from gliobench.data.label_maps import signature_of, tumour_of, values_in
from gliobench.data.problems import CheckResult, Problem
from gliobench.errors import InputError
from gliobench.io.archives import ArchivedFile, files_in_archive
from gliobench.io.files import PathLike
from gliobench.io.nifti import Geometry, read_volume
from gliobench.portal.editions import OFFICIAL_GEOMETRY, Portal, find_portal
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

_IGNORED_PREFIXES = ("__", "._", "~", ".DS_Store")
_SUFFIX = ".nii.gz"


def check_upload(edition: str, archive: PathLike, partial: bool = False, data: PathLike | None = None) -> CheckResult:
    """Check a zip or tar for the portal of `edition`. With `partial`, missing cases are allowed."""
    if data is not None:
        raise InputError("Check either --data or --zip, one at a time.")
    portal = find_portal(edition)
    with files_in_archive(Path(archive)) as members:
        files = [member for member in members if not member.name.startswith(_IGNORED_PREFIXES)]
        problems, sent = _check_names(files, portal)
        maps = [member for member in files if member.name.lower().endswith((".nii", _SUFFIX))]
        for found in track(map_ahead(lambda member: _check_map(member, portal), maps), "Checking", len(maps)):
            problems += found
    if not files:
        problems.append(Problem("rejected", "it holds no files", Path(archive).name))
    if not partial:
        cause = "no file, and the portal's mean is silently over the others"
        problems += [Problem("left out", cause, case) for case in portal.cases if case not in sent]
    return CheckResult(len(sent), problems)


def _check_names(members: list[ArchivedFile], portal: Portal) -> tuple[list[Problem], set[str]]:
    official = {portal.key(case): case for case in portal.cases}
    problems, sent = list[Problem](), set[str]()
    for member in members:
        case = official.get(portal.key(member.name.removesuffix(_SUFFIX)))
        if not member.name.endswith(_SUFFIX):
            cause = f"the name does not end in {_SUFFIX}, and no other file may be sent"
        elif case is None:
            cause = f"the name is not that of a validation case of {portal.edition}, like {portal.cases[0]}{_SUFFIX}"
        elif case in sent:
            cause = "a second file for the same case"
        else:
            sent.add(case)
            continue
        problems.append(Problem("rejected", cause, str(member.path)))
    return problems, sent


def _check_map(member: ArchivedFile, portal: Portal) -> list[Problem]:
    name = str(member.path)

    def without_name(error: InputError) -> str:
        return str(error).replace(str(member), "the file").rstrip(".")

    try:
        volume = read_volume(member)
    except InputError as error:
        return [Problem("rejected", without_name(error), name)]
    causes = []
    if not _is_official(volume.geometry):
        # The text is the same for files that share the fault, so that a report lists it once.
        causes.append(f"the header says {volume.geometry}, where exactly {OFFICIAL_GEOMETRY} is needed")
    try:
        unknown_labels = portal.scheme.lacks(values_in(tumour_of(volume.voxels, volume.source)[1]))
    except InputError as error:
        causes.append(without_name(error))
    else:
        causes += [
            f"the label {value} counts as background; the portal reads {portal.scheme}" for value in unknown_labels
        ]
    signature = signature_of(volume)
    if signature and signature.is_intact is not False and signature.scheme.values[2] != portal.scheme.values[2]:
        causes.append(f"it was written as {signature.scheme}; the portal reads {portal.scheme}")
    return [Problem("scored wrongly", cause, name) for cause in causes]


def _is_official(geometry: Geometry) -> bool:
    """Whether the grid is exactly the official one in both qform and sform: the organisers' readers may use either."""
    header = geometry.header()
    forms = [affine for affine, code in (header.get_qform(coded=True), header.get_sform(coded=True)) if code]
    exact = all(np.array_equal(affine, OFFICIAL_GEOMETRY.affine) for affine in forms)
    return geometry.shape == OFFICIAL_GEOMETRY.shape and bool(forms) and exact
