"""Checking an archive for anything that a portal would reject, or would silently score wrongly."""

import gzip
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header

from gliobench.data.label_maps import signature_of, tumour_of, values_in
from gliobench.data.problems import CheckResult, Consequence, Problem
from gliobench.errors import InputError
from gliobench.io.archives import ArchivedFile, files_in_archive
from gliobench.io.files import PathLike
from gliobench.io.nifti import TOLERANCE_MM, Geometry, Volume, read_volume
from gliobench.portal.editions import Portal, find_portal
from gliobench.portal.validation_sets import ValidationSet, validation_set
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

_IGNORED_PREFIXES = ("__", "._", "~", ".DS_Store")
_SUFFIX = ".nii.gz"

_Fault = tuple[Consequence, str]
"""The text is the same for files that share the fault, so that a report lists it once."""


def check_upload(edition: str, archive: PathLike, partial: bool = False, data: PathLike | None = None) -> CheckResult:
    """Check a zip or tar for the portal of `edition`. `data` is the download of its validation scans."""
    portal, download = find_portal(edition), Path(data).expanduser() if data else None
    with files_in_archive(Path(archive)) as members:
        names = [member.name.removesuffix(_SUFFIX) for member in _read_by_portal(members)]
    return check_archive(Path(archive), validation_set(portal, download, names), partial)


def check_archive(archive: Path, expected: ValidationSet, partial: bool) -> CheckResult:
    """With `partial`, missing cases are allowed."""
    portal = expected.portal
    by_key = {portal.key(case): case for case in expected.cases}
    with files_in_archive(archive) as members:
        files = [(file, by_key.get(portal.key(file.name.removesuffix(_SUFFIX)))) for file in _read_by_portal(members)]
        problems, sent = _check_names(files, expected)
        maps = [(file, case) for file, case in files if file.name.lower().endswith((".nii", _SUFFIX))]
        for found in track(map_ahead(lambda pair: _check_map(*pair, expected), maps), "Checking", len(maps)):
            problems += found
    if not files:
        problems.append(Problem("rejected", "it holds no files", archive.name))
    if not partial:
        cause = f"no file, and the portal {portal.rules.missing_case}"
        problems += [Problem("left out", cause, case) for case in expected.missing_from(sent)]
    facts = {"Cases": expected.describe_coverage(len(sent)), "Labels": str(portal.scheme), "Protocol": portal.edition}
    return CheckResult(len(sent), problems, facts)


def _read_by_portal(members: list[ArchivedFile]) -> list[ArchivedFile]:
    return [member for member in members if not member.name.startswith(_IGNORED_PREFIXES)]


def _check_names(
    files: list[tuple[ArchivedFile, str | None]], expected: ValidationSet
) -> tuple[list[Problem], set[str]]:
    problems, sent, edition = list[Problem](), set[str](), expected.portal.edition
    for file, case in files:
        if not file.name.endswith(_SUFFIX):
            cause = f"the name does not end in {_SUFFIX}, and no other file may be sent"
        elif case is None:
            cause = f"the name is not that of a validation case of {edition}, like {expected.example}{_SUFFIX}"
        elif case in sent:
            cause = "a second file for the same case"
        else:
            sent.add(case)
            continue
        problems.append(Problem("rejected", cause, str(file.path)))
    return problems, sent


def _check_map(file: ArchivedFile, case: str | None, expected: ValidationSet) -> list[Problem]:
    def without_name(error: InputError) -> str:
        return str(error).replace(str(file), "the file").rstrip(".")

    try:
        volume = read_volume(file)
    except InputError as error:
        return [Problem("rejected", without_name(error), str(file.path))]
    faults = _grid_faults(volume.geometry, case, expected)
    if len(shape := _stored_shape(file)) > 3:
        faults.append(("rejected", f"the shape is {'x'.join(map(str, shape))}, which is not 3-D"))
    try:
        faults += _label_faults(volume, expected.portal)
    except InputError as error:
        faults.append(("scored wrongly", without_name(error)))
    return [Problem(outcome, cause, str(file.path)) for outcome, cause in faults]


def _stored_shape(file: ArchivedFile) -> tuple[int, ...]:
    """`read_volume` forgives further axes of length 1, and the organisers' validator does not."""
    stream = gzip.GzipFile(fileobj=file.open()) if file.name.lower().endswith(".gz") else file.open()
    return tuple(Nifti1Header(stream.read(Nifti1Header.sizeof_hdr), check=False).get_data_shape())


def _grid_faults(geometry: Geometry, case: str | None, expected: ValidationSet) -> list[_Fault]:
    grid, rules = expected.grid_of(case), expected.portal.rules
    is_placed = _is_placed_exactly(geometry, grid)
    if geometry.shape != grid.shape:
        cause = f"the header says {geometry}, where {grid} is needed"
        if rules.rejects_shape == "always" or (rules.rejects_shape == "with another header" and not is_placed):
            return [("rejected", cause)]
        return [("scored wrongly", cause + (f"; that {rules.wrong_grid}" if rules.wrong_grid else ""))]
    has_same_axes = np.allclose(geometry.affine[:3, :3], grid.affine[:3, :3], rtol=0, atol=TOLERANCE_MM)
    if is_placed or (has_same_axes and not rules.needs_exact_header):
        return []
    if rules.needs_exact_header:
        cause = f"the header says {geometry}, where exactly {grid} is needed"
        cause += f"; that {rules.wrong_grid}" if rules.wrong_grid else ""
    else:
        cause = f"the header says {geometry.grid}, and the portal would read the voxels as {grid.grid}"
    if expected.portal.ids and not expected.scans:
        cause += ". If the scans have this header too, give them as --data"
    return [("scored wrongly", cause)]


def _is_placed_exactly(geometry: Geometry, grid: Geometry) -> bool:
    """In both qform and sform: the organisers' readers may use either."""
    header = geometry.header()
    forms = [affine for affine, code in (header.get_qform(coded=True), header.get_sform(coded=True)) if code]
    return geometry == grid or (bool(forms) and all(np.array_equal(affine, grid.affine) for affine in forms))


def _label_faults(volume: Volume, portal: Portal) -> list[_Fault]:
    values = values_in(tumour_of(volume.voxels, volume.source)[1])
    unknown = portal.scheme.lacks(values)
    causes = [f"the label {value} {portal.rules.unknown_label}" for value in sorted(unknown)]
    signature = signature_of(volume)
    if (
        signature
        and signature.is_intact is not False
        and not signature.scheme.reads_like(portal.scheme, values - unknown)
    ):
        causes.append(f"it was written as {signature.scheme}")
    return [("scored wrongly", f"{cause}; the portal reads {portal.scheme}") for cause in causes]
