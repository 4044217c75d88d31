"""A zip that the portal accepts and scores as meant, from trained runs or from anybody's label maps."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from gliobench.archives import Readable
from gliobench.boxes import Array, Box
from gliobench.data.cache import Prepared, cache_folder, prepare_cases
from gliobench.data.cohort import data_folder
from gliobench.data.discovery import Case, complete_cases, find_scanned, label_maps_in
from gliobench.data.labelmaps import (
    encode_label_map,
    settle_predictions,
    signed_convention,
    tumour_of,
    values_in,
)
from gliobench.data.nifti import aligned, read_volume
from gliobench.errors import InputError, abridged, bulleted, choose
from gliobench.files import PathLike, drafting
from gliobench.labels import CONVENTIONS, Convention
from gliobench.parallel import map_ahead
from gliobench.portal.editions import OFFICIAL_GEOMETRY, Portal, find_portal
from gliobench.portal.uploads import check_upload
from gliobench.progress import track
from gliobench.results.folder import RunFolder
from gliobench.results.folds import run_folders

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


def submit(
    sources: PathLike | Sequence[PathLike],
    task: str,
    *,
    out: PathLike,
    data: PathLike | None = None,
    pred_labels: str | None = None,
    partial: bool = False,
    assume_aligned: bool = False,
    cache: PathLike | None = None,
    device: str = "auto",
) -> Submission:
    """Write the zip for the validation set of the edition `task`.

    Args:
        sources: Run folders, which predict as an ensemble; or one folder or archive of label maps.
        data: The validation scans. Runs need them. With label maps, each tumour is checked to lie in the brain.
        pred_labels: The maps' convention, where their values do not settle it.
        partial: Accept that cases are missing. The portal's mean is then over the others.
        assume_aligned: The maps' voxels are in the scans' order, whatever their headers say.
    """
    portal, paths, out = find_portal(task), run_folders(sources), Path(out)
    stated = choose("label convention", pred_labels, CONVENTIONS) if pred_labels else None
    if out.suffix.lower() != ".zip" or out.is_dir() or any(out.resolve() == path.resolve() for path in paths):
        raise InputError(f"--out is {out}. It must name a .zip file, and not the one that is read.")

    if all(RunFolder(path).is_run for path in paths):
        scans = _validation_scans(data_folder(data), portal, partial)
        files = _predict(paths, prepare_cases(scans, cache_folder(cache)), portal, cache_folder(cache), device)
        _write(out, files, portal, portal.convention, assume_aligned, partial)
        return Submission(out, list(files), portal)
    if len(paths) > 1:
        raise InputError("Give run folders only, or one folder of label maps.")

    with _official_maps(paths[0], portal, partial) as maps:
        brains = {case.id: case for case in _validation_scans(data_folder(data), portal, partial)} if data else None
        convention = _inspect(maps, brains, stated, assume_aligned)
        _write(out, maps, portal, convention, assume_aligned, partial)
    return Submission(out, list(maps), portal)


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


def _validation_scans(folder: Path, portal: Portal, partial: bool) -> list[Case]:
    found = find_scanned(folder, f"Point --data at the validation set of {portal.edition}.")
    official = {case: replace(found[case.lower()], id=case) for case in portal.cases if case.lower() in found}
    members = _complete(official, portal, folder, [each.id for each in found.values()], partial)
    return [replace(case, label=None) for case in complete_cases(list(members.values()))]


@contextmanager
def _official_maps(source: Path, portal: Portal, partial: bool) -> Iterator[dict[str, Readable]]:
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


def _predict(runs: list[Path], cases: list[Prepared], portal: Portal, cache: Path, device: str) -> dict[str, Readable]:
    """Label maps in the cache, named by all that decides them, so that the same command again carries on."""
    from gliobench.inference.ensemble import Ensemble  # label maps are packed without torch
    from gliobench.inference.segmenter import write_predictions

    if odd := [each for each in cases if sorted(each.summary.geometry.shape) != sorted(OFFICIAL_GEOMETRY.shape)]:
        raise InputError(f"{odd[0].case.id} has {odd[0].summary.geometry}. The portal needs {OFFICIAL_GEOMETRY}.")
    ensemble = Ensemble(runs, device)
    folder = cache / "submissions" / f"{portal.edition}-{ensemble.digest[:16]}"
    wanted = [(each, folder / f"{each.case.id}-{each.summary.sources[:16]}.nii.gz") for each in cases]
    write_predictions(ensemble, [(each, path) for each, path in wanted if not path.exists()], portal.convention)
    return {each.case.id: path for each, path in wanted}


def _read(file: Readable, assume_aligned: bool) -> _Map:
    volume = read_volume(file)
    voxels = aligned(volume, OFFICIAL_GEOMETRY, "the official scans", assume_aligned)
    return _Map(*tumour_of(voxels, volume.source), signed_convention(volume))


def _inspect(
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


def _write(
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

    with drafting(out) as draft:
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
