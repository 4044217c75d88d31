"""Building a zip that the portal accepts and scores correctly, from trained runs or from any label maps."""

import logging
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import SCHEMES, LabelScheme
from gliobench.config.task import find_task
from gliobench.data.boxes import Box
from gliobench.data.dataset_json import described_scheme
from gliobench.data.discovery import LabelMaps
from gliobench.data.label_maps import (
    LabelEvidence,
    Signature,
    encode_label_map,
    exposure_of,
    signature_of,
    tumour_of,
    values_in,
)
from gliobench.data.label_schemes import PREDICTIONS, Maps, prediction_scheme, truth_scheme
from gliobench.errors import InputError, abridged, bulleted, counted
from gliobench.io.archives import Readable
from gliobench.io.files import atomic_write
from gliobench.io.nifti import Geometry, aligned, read_volume
from gliobench.portal.editions import Portal
from gliobench.portal.uploads import check_archive
from gliobench.portal.validation_sets import ValidationSet, no_validation_case
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

# A network may predict a few stray voxels outside the brain. A map that exceeds both limits is probably misplaced.
MAX_VOXELS_OUTSIDE_BRAIN = 50
MAX_FRACTION_OUTSIDE_BRAIN = 0.05
# A few maps may well lack one of an edition's tissues. If so many all do, they may be in another edition's labels.
_MAPS_THAT_SHOW_EVERY_TISSUE = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    path: Path
    cases: list[str]
    portal: Portal
    coverage: str
    """How many of the validation cases it holds, and according to which list."""
    source_scheme: LabelScheme
    """The labels that the runs were trained on, or that the maps were read in."""


@dataclass(frozen=True)
class _CroppedMap:
    """One case's labels on the portal's grid, cropped to the tumour's bounding box."""

    box: Box
    labels: Array
    signature: Signature | None


def gap_in(place: object, present: Collection[str], expected: ValidationSet, partial: bool) -> list[str]:
    """The lines of an error about missing cases, if there are any and they are not allowed."""
    if partial or not (missing := expected.missing_from(present)):
        return []
    advice = f"The portal {expected.portal.rules.missing_case}. Add them, or add --partial."
    return [expected.describe_gap(place, missing), advice]


def maps_by_case(maps: LabelMaps, source: Path, expected: ValidationSet, partial: bool) -> dict[str, Readable]:
    """`maps` by official ID, in the official order. A name may be the whole ID, or the digits that the portal reads."""
    portal = expected.portal
    spellings = {spelling.lower(): case for case in expected.cases for spelling in (case, portal.key(case))}
    files, strays, repeats = dict[str, Readable](), list[str](), list[str]()
    for key, (name, file) in maps.items():
        if key not in spellings:
            strays.append(name)
        elif files.setdefault(spellings[key], file) is not file:
            repeats.append(spellings[key])
    if not files:
        raise no_validation_case(portal, expected.example, source, strays)
    lines = []
    if strays:
        lines.append(f"Some maps in {source} are not validation cases of {portal.edition}: {abridged(strays)}.")
        lines.append(f"The portal would reject the upload. Name them like {expected.example}, or remove them.")
    if repeats:
        lines.append(f"{source} has two maps for {abridged(repeats)}. Keep one of each.")
    if lines := lines + gap_in(source, files, expected, partial):
        raise InputError("\n".join(lines))
    return {case: files[case] for case in expected.cases if case in files}


def _read_cropped(file: Readable, grid: Geometry, assume_aligned: bool) -> _CroppedMap:
    volume = read_volume(file)
    voxels = aligned(volume, grid, "the validation scans", assume_aligned)
    return _CroppedMap(*tumour_of(voxels, volume.source), signature_of(volume))


def inspect_maps(
    files: Mapping[str, Readable], expected: ValidationSet, stated: LabelScheme | None, assume_aligned: bool
) -> LabelScheme:
    """Check every map before any is written, and decide which label scheme they use."""

    def inspect(case: str) -> LabelEvidence | str:
        try:
            cropped = _read_cropped(files[case], expected.grid_of(case), assume_aligned)
            if expected.scans:
                _check_on_scan(case, cropped, expected, assume_aligned)
        except InputError as error:
            return str(error)
        return LabelEvidence(values_in(cropped.labels), cropped.signature, exposure_of(cropped.labels))

    outcomes = dict(zip(files, track(map_ahead(inspect, files), "Reading", len(files)), strict=True))
    if problems := [outcome for outcome in outcomes.values() if isinstance(outcome, str)]:
        raise InputError(
            f"Cannot use {len(problems)} of {counted(len(files), 'map')}:{bulleted(problems, most=3)}".rstrip()
        )
    maps = {case: outcome for case, outcome in outcomes.items() if not isinstance(outcome, str)}
    beside = {file.with_name("dataset.json") for file in files.values() if isinstance(file, Path)}
    described = None if stated else described_scheme(sorted(filter(Path.is_file, beside)))
    scheme = prediction_scheme(maps, stated, expected.portal.protocol.stated_scheme, described)
    if all(evidence.signature and evidence.signature.is_intact for evidence in maps.values()) and not stated:
        return scheme
    if not (stated or described) and scheme == expected.portal.protocol.stated_scheme:
        _check_every_tissue_occurs(maps, scheme)
    return truth_scheme(maps, scheme, PREDICTIONS)  # refuses a scheme that the maps' shapes contradict


def _check_every_tissue_occurs(maps: Maps, scheme: LabelScheme) -> None:
    values = set[int]().union(*(evidence.values for evidence in maps.values()))
    unused = [value for value, _ in scheme.meanings if value and value not in values]
    others = [other for other in SCHEMES.values() if {value for value, _ in other.meanings if value} == values]
    if unused and others and len(maps) >= _MAPS_THAT_SHOW_EVERY_TISSUE:
        raise InputError(
            f"None of the {len(maps)} maps holds the label {unused[0]}, so they may not be in {scheme}.\n"
            f"They also fit {' or '.join(map(str, others))}.\n{PREDICTIONS.advice}"
        )


def _check_on_scan(case: str, cropped: _CroppedMap, expected: ValidationSet, assume_aligned: bool) -> None:
    if case not in expected.scans:
        raise InputError(f"{case} has a map, but no scans under --data to check it against.")
    flair = aligned(expected.scans[case].read("flair"), expected.grid_of(case), "the official scans", assume_aligned)
    under_tumour = flair[cropped.box.slices][cropped.labels != 0]
    outside = np.count_nonzero(under_tumour == 0)
    if outside > max(MAX_VOXELS_OUTSIDE_BRAIN, MAX_FRACTION_OUTSIDE_BRAIN * under_tumour.size):
        organ = "brain" if find_task(expected.portal.edition).skull_stripped else "head"
        raise InputError(
            f"{case}: {outside / under_tumour.size:.0%} of the tumour lies outside the {organ}, so the map is probably "
            "mirrored, transposed or another case's. If it is right, leave out --data."
        )


def warn_of_other_tissues(scheme: LabelScheme, portal: Portal) -> None:
    """A cavity is in no region of an edition without one, and a cyst was part of the non-enhancing core."""
    ours, theirs = set(scheme.anatomy.tissues), set(portal.scheme.anatomy.tissues)
    for tissue in ours - theirs:
        written_as = portal.scheme.tissues[portal.scheme.values[tissue]]
        log.warning(f"{portal.edition} has no {tissue.word}, so it is written as {written_as.word}.")
    for tissue in theirs - ours:
        log.warning(f"{portal.edition} scores the {tissue.word}, which {scheme.name} lacks: every one will be missed.")


def write_submission(
    out: Path, files: Mapping[str, Readable], expected: ValidationSet, scheme: LabelScheme, assume_aligned: bool
) -> None:
    def encode(case: str) -> bytes:
        grid = expected.grid_of(case)
        cropped = _read_cropped(files[case], grid, assume_aligned)
        tissues = np.zeros(grid.shape[::-1], np.uint8)
        tissues[cropped.box.slices] = np.array(scheme.tissues, np.uint8)[cropped.labels]
        return encode_label_map(tissues, grid, expected.portal.scheme)

    with atomic_write(out) as draft:
        with zipfile.ZipFile(draft, "w") as archive:
            for case, content in zip(files, track(map_ahead(encode, files), "Packing", len(files)), strict=True):
                entry = zipfile.ZipInfo(f"{case}.nii.gz")  # with no date, so that the bytes are the same each time
                entry.create_system, entry.external_attr = 3, 0o644 << 16
                archive.writestr(entry, content)
        report = check_archive(draft, expected, partial=True)
        if not report.ok or report.cases != len(files):
            raise RuntimeError(f"The archive just written fails its own check: {report}")
