"""Building a zip that the portal accepts and scores correctly, from trained runs or from any label maps."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import LabelScheme
from gliobench.data.boxes import Box
from gliobench.data.discovery import Case, complete_cases, find_scanned, label_maps_in
from gliobench.data.label_maps import (
    LabelEvidence,
    Signature,
    encode_label_map,
    signature_of,
    tumour_of,
    values_in,
)
from gliobench.data.label_schemes import prediction_scheme
from gliobench.errors import InputError, abridged, bulleted, counted
from gliobench.io.archives import Readable
from gliobench.io.files import atomic_write
from gliobench.io.nifti import aligned, read_volume
from gliobench.portal.editions import OFFICIAL_GEOMETRY, Portal
from gliobench.portal.uploads import check_upload
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

T = TypeVar("T")

# A network may predict a few stray voxels outside the brain. A map that exceeds both limits is probably misplaced.
MAX_VOXELS_OUTSIDE_BRAIN = 50
MAX_FRACTION_OUTSIDE_BRAIN = 0.05


@dataclass(frozen=True)
class Submission:
    path: Path
    cases: list[str]
    portal: Portal


@dataclass(frozen=True)
class _CroppedMap:
    """One case's labels on the official grid, cropped to the tumour's bounding box."""

    box: Box
    labels: Array
    signature: Signature | None


def _in_official_order(
    found: Mapping[str, T], portal: Portal, place: Path, others: list[str], partial: bool
) -> dict[str, T]:
    """`found` in the official order. Missing cases are an error unless `partial`. `others` are also in `place`."""
    if not found:
        raise InputError(
            f"No validation case of {portal.edition}, such as {portal.cases[0]}, is in {place}. "
            f"It holds {abridged(others, most=3)}.\nUse that edition's own validation set: IDs are never "
            "renamed, since the editions do not all number a scan alike."
        )
    if (missing := [case for case in portal.cases if case not in found]) and not partial:
        raise InputError(
            f"{place} lacks {len(missing)} of the {len(portal.cases)} validation cases: {abridged(missing)}.\n"
            "The portal would silently average over the others. Add them, or add --partial."
        )
    return {case: found[case] for case in portal.cases if case in found}


def validation_scans(folder: Path, portal: Portal, partial: bool) -> list[Case]:
    found = find_scanned(folder, f"Point --data at the validation set of {portal.edition}.")
    official = {case: replace(found[case.lower()], id=case) for case in portal.cases if case.lower() in found}
    members = _in_official_order(official, portal, folder, [case.id for case in found.values()], partial)
    return [replace(case, label=None) for case in complete_cases(list(members.values()))]


@contextmanager
def official_maps(source: Path, portal: Portal, partial: bool) -> Iterator[dict[str, Readable]]:
    """The maps in `source` by official ID. A name may be the whole ID, or just the digits that the portal reads."""
    spellings = {spelling.lower(): case for case in portal.cases for spelling in (case, portal.key(case))}
    with label_maps_in(source) as maps:
        official = {spellings[key]: file for key, (_, file) in maps.items() if key in spellings}
        unknown = [name for key, (name, _) in maps.items() if key not in spellings]
        if official and len(official) < len(maps):
            cause = f"are not validation cases of {portal.edition}: {abridged(unknown)}" if unknown else "repeat a case"
            raise InputError(f"Some maps in {source} {cause}.\nThe portal would reject the upload. Remove them.")
        yield _in_official_order(official, portal, source, unknown, partial)


def _read_cropped(file: Readable, assume_aligned: bool) -> _CroppedMap:
    volume = read_volume(file)
    voxels = aligned(volume, OFFICIAL_GEOMETRY, "the official scans", assume_aligned)
    return _CroppedMap(*tumour_of(voxels, volume.source), signature_of(volume))


def inspect_maps(
    files: Mapping[str, Readable], scans: Mapping[str, Case] | None, stated: LabelScheme | None, assume_aligned: bool
) -> LabelScheme:
    """Check every map before any is written, and decide which label scheme they use."""

    def inspect(case: str) -> LabelEvidence | str:
        try:
            cropped = _read_cropped(files[case], assume_aligned)
            if scans is not None:
                _check_in_brain(case, cropped, scans, assume_aligned)
        except InputError as error:
            return str(error)
        return LabelEvidence(values_in(cropped.labels), cropped.signature)

    outcomes = dict(zip(files, track(map_ahead(inspect, files), "Reading", len(files)), strict=True))
    if problems := [outcome for outcome in outcomes.values() if isinstance(outcome, str)]:
        raise InputError(
            f"Cannot use {len(problems)} of {counted(len(files), 'map')}:{bulleted(problems, most=3)}".rstrip()
        )
    usable = {case: outcome for case, outcome in outcomes.items() if not isinstance(outcome, str)}
    return prediction_scheme(usable, stated)


def _check_in_brain(case: str, cropped: _CroppedMap, scans: Mapping[str, Case], assume_aligned: bool) -> None:
    if case not in scans:
        raise InputError(f"{case} has a map, but no scans under --data to check it against.")
    flair = aligned(scans[case].read("flair"), OFFICIAL_GEOMETRY, "the official scans", assume_aligned)
    under_tumour = flair[cropped.box.slices][cropped.labels != 0]
    outside = np.count_nonzero(under_tumour == 0)
    if outside > max(MAX_VOXELS_OUTSIDE_BRAIN, MAX_FRACTION_OUTSIDE_BRAIN * under_tumour.size):
        raise InputError(
            f"{case}: {outside / under_tumour.size:.0%} of the tumour lies outside the brain, so the map is probably "
            "mirrored, transposed or another case's. If it is right, leave out --data."
        )


def write_submission(
    out: Path,
    files: Mapping[str, Readable],
    portal: Portal,
    scheme: LabelScheme,
    assume_aligned: bool,
    partial: bool,
) -> None:
    def encode(file: Readable) -> bytes:
        cropped = _read_cropped(file, assume_aligned)
        tissues = np.zeros(OFFICIAL_GEOMETRY.shape[::-1], np.uint8)
        tissues[cropped.box.slices] = np.array(scheme.tissues, np.uint8)[cropped.labels]
        return encode_label_map(tissues, OFFICIAL_GEOMETRY, portal.scheme)

    with atomic_write(out) as draft:
        with zipfile.ZipFile(draft, "w") as archive:
            for case, content in zip(
                files, track(map_ahead(encode, files.values()), "Packing", len(files)), strict=True
            ):
                entry = zipfile.ZipInfo(f"{case}.nii.gz")  # with no date, so that the bytes are the same each time
                entry.create_system, entry.external_attr = 3, 0o644 << 16
                archive.writestr(entry, content)
        report = check_upload(portal.edition, draft, partial)
        if not report.ok or report.cases != len(files):
            raise RuntimeError(f"The archive just written fails its own check: {report}")
