"""A zip that the portal accepts and scores as meant, from trained runs or from anybody's label maps."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import Convention
from gliobench.data.boxes import Box
from gliobench.data.discovery import Case, complete_cases, find_scanned, label_maps_in
from gliobench.data.label_maps import (
    encode_label_map,
    settle_predictions,
    signed_convention,
    tumour_of,
    values_in,
)
from gliobench.errors import InputError, abridged, bulleted
from gliobench.io.archives import Readable
from gliobench.io.files import atomic_write
from gliobench.io.nifti import aligned, read_volume
from gliobench.portal.editions import OFFICIAL_GEOMETRY, Portal
from gliobench.portal.uploads import check_upload
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

T = TypeVar("T")

# A few stray voxels are a network's doing. This many, and this share of a tumour, mean that it is misplaced.
MOST_VOXELS_OUTSIDE = 50
MOST_SHARE_OUTSIDE = 0.05


@dataclass(frozen=True)
class Submission:
    path: Path
    cases: list[str]
    portal: Portal


@dataclass(frozen=True)
class _Map:
    """One case's labels on the official grid, kept as small as the tumour's box."""

    box: Box
    labels: Array
    signature: Convention | None


def _complete(found: Mapping[str, T], portal: Portal, place: Path, others: list[str], partial: bool) -> dict[str, T]:
    """`found` in the official order, if it has every validation case. `others` are what else `place` holds."""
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
    members = _complete(official, portal, folder, [each.id for each in found.values()], partial)
    return [replace(case, label=None) for case in complete_cases(list(members.values()))]


@contextmanager
def official_maps(source: Path, portal: Portal, partial: bool) -> Iterator[dict[str, Readable]]:
    """The maps in `source` by official ID. A name may be the whole ID, or just the digits that the portal reads."""
    spellings = {spelling.lower(): case for case in portal.cases for spelling in (case, portal.key(case))}
    with label_maps_in(source) as maps:
        official = {spellings[key]: file for key, (_, file) in maps.items() if key in spellings}
        strangers = [name for key, (name, _) in maps.items() if key not in spellings]
        if official and len(official) < len(maps):
            cause = (
                f"are no validation cases of {portal.edition}: {abridged(strangers)}" if strangers else "repeat a case"
            )
            raise InputError(f"Some maps in {source} {cause}.\nThe portal would reject the upload. Remove them.")
        yield _complete(official, portal, source, strangers, partial)


def _read(file: Readable, assume_aligned: bool) -> _Map:
    volume = read_volume(file)
    voxels = aligned(volume, OFFICIAL_GEOMETRY, "the official scans", assume_aligned)
    return _Map(*tumour_of(voxels, volume.source), signed_convention(volume))


def inspect_maps(
    files: Mapping[str, Readable], scans: Mapping[str, Case] | None, stated: Convention | None, assume_aligned: bool
) -> Convention:
    """Check every map before one is written, and settle their convention."""

    def inspect(case: str) -> tuple[set[int], Convention | None] | str:
        try:
            found = _read(files[case], assume_aligned)
            if scans is not None:
                _check_in_brain(case, found, scans, assume_aligned)
        except InputError as error:
            return str(error)
        return values_in(found.labels), found.signature

    outcomes = dict(zip(files, track(map_ahead(inspect, files), "Reading", len(files)), strict=True))
    if problems := [each for each in outcomes.values() if isinstance(each, str)]:
        raise InputError(f"Cannot use {len(problems)} of {len(files)} maps:{bulleted(problems, most=3)}".rstrip())
    good = {case: each for case, each in outcomes.items() if not isinstance(each, str)}
    return settle_predictions(
        {case: values for case, (values, _) in good.items()}, [each for _, each in good.values()], stated
    )


def _check_in_brain(case: str, found: _Map, scans: Mapping[str, Case], assume_aligned: bool) -> None:
    if case not in scans:
        raise InputError(f"{case} has a map, but no scans under --data to check it against.")
    flair = aligned(scans[case].read("flair"), OFFICIAL_GEOMETRY, "the official scans", assume_aligned)
    under_tumour = flair[found.box.slices][found.labels != 0]
    outside = np.count_nonzero(under_tumour == 0)
    if outside > max(MOST_VOXELS_OUTSIDE, MOST_SHARE_OUTSIDE * under_tumour.size):
        raise InputError(
            f"{case}: {outside / under_tumour.size:.0%} of the tumour lies outside the brain, so the map is probably "
            "mirrored, transposed or another case's. If it is right, leave out --data."
        )


def write_submission(
    out: Path,
    files: Mapping[str, Readable],
    portal: Portal,
    convention: Convention,
    assume_aligned: bool,
    partial: bool,
) -> None:
    def encode(file: Readable) -> bytes:
        found = _read(file, assume_aligned)
        tissues = np.zeros(OFFICIAL_GEOMETRY.shape[::-1], np.uint8)
        tissues[found.box.slices] = np.array(convention.tissues, np.uint8)[found.labels]
        return encode_label_map(tissues, OFFICIAL_GEOMETRY, portal.convention)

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
