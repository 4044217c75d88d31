"""The cache: one file per case, from which any window of it can be read without the rest.

Only the brain's voxels are stored, plane after plane, with a bit mask of where they go: less than half
of the brain's box, and nothing to decompress. They keep their own values, and the statistics stored with
them normalise each patch on the device. So the cache loses nothing and serves every recipe.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gliobench.boxes import NOWHERE, Array, Box, Window, bounding_box
from gliobench.data.discovery import Case
from gliobench.data.intensities import Scaling, scalings
from gliobench.data.labelmaps import tumour_of, values_in
from gliobench.data.nifti import Geometry, Volume, read_volume
from gliobench.errors import InputError, bulleted
from gliobench.files import PathLike, digest, write_whole
from gliobench.labels import MODALITIES
from gliobench.parallel import map_ahead
from gliobench.progress import track
from gliobench.recipe import Extent, Normalisation
from gliobench.schema import Frozen

CACHE_VERSION = 1


class Summary(Frozen):
    """What is known of a case without reading its voxels. Shapes and boxes are in BraTS's axes."""

    sources: str
    """Changes when a source file does."""
    geometry: Geometry
    shape: tuple[int, ...]
    brain: Box
    tumour: Box
    scalings: dict[Normalisation, list[Scaling]]
    label_values: set[int]
    scans_digest: str
    """Of the voxels, so the same in any layout, compression or file name."""
    label_digest: str

    def field(self, extent: Extent) -> Box:
        return self.brain if extent == "brain" else Box((0, 0, 0), self.shape)


@dataclass(frozen=True)
class Prepared:
    case: Case
    path: Path
    summary: Summary

    def scans(self, window: Window) -> Array:
        """(D, H, W, 4) raw intensities, zero outside the brain."""
        brain = self.summary.brain
        (planes, *into), (depths, *out_of) = window.overlap(brain)
        with safe_open(self.path, "numpy") as file:
            stored, starts = file.get_slice("voxels"), file.get_tensor("plane_starts").tolist()
            masks = np.unpackbits(file.get_tensor("mask")[depths], axis=-1, count=brain.shape[-1]).view(bool)
            scans = np.zeros((*window.shape, len(MODALITIES)), stored[:1].dtype)
            whole_voxels = _as_units(scans)
            for target, depth, mask in zip(whole_voxels[planes], range(brain.shape[0])[depths], masks, strict=True):
                if starts[depth] < starts[depth + 1]:
                    plane = np.zeros(mask.shape, whole_voxels.dtype)
                    plane[mask] = _as_units(stored[starts[depth] : starts[depth + 1]])
                    target[*into] = plane[*out_of]
        return scans

    def tumour(self) -> Array:
        """The label file's values within `summary.tumour`."""
        with safe_open(self.path, "numpy") as file:
            return np.asarray(file.get_tensor("tumour"))


def _as_units(scans: Array) -> Array:
    """The four modalities of a voxel as one element, which NumPy moves in one go."""
    return scans.view(np.uint64 if scans.dtype == np.int16 else np.complex128)[..., 0]


def cache_folder(given: PathLike | None) -> Path:
    return Path(given or os.environ.get("GLIOBENCH_CACHE") or "cache").expanduser()


def prepare_cases(cases: list[Case], cache: Path, jobs: int | None = None) -> list[Prepared]:
    """Check and cache every case that is not cached yet. One error lists all the bad ones."""

    def attempt(case: Case) -> Prepared | str:
        try:
            return prepare_case(case, cache)
        except InputError as error:
            return str(error)

    outcomes = list(track(map_ahead(attempt, cases, jobs), "Preparing", len(cases)))
    if problems := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        raise InputError(
            f"Cannot use {len(problems)} of {len(cases)} cases:{bulleted(problems)}"
            "Put that right, or move the case out of the data folder."
        )
    return [outcome for outcome in outcomes if isinstance(outcome, Prepared)]


def prepare_case(case: Case, cache: Path) -> Prepared:
    files = [*case.scans, *([case.label] if case.label else [])]
    if dangling := [file for file in files if not file.exists()]:
        raise InputError(f"{dangling[0]} is a link to a file that does not exist.")
    path = cache / f"{digest([str(file.resolve()) for file in files])[:32]}.safetensors"
    stats = [file.stat() for file in files]
    sources = digest([CACHE_VERSION, [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]])
    with suppress(FileNotFoundError, SafetensorError, ValidationError), safe_open(path, "numpy") as file:
        summary = Summary.model_validate_json(file.metadata()["summary"])
        if summary.sources == sources:
            return Prepared(case, path, summary)
    arrays, summary = _pack(case, sources)
    write_whole(path, save(arrays, {"summary": summary.model_dump_json()}))
    return Prepared(case, path, summary)


def _pack(case: Case, sources: str) -> tuple[dict[str, Array], Summary]:
    volumes = [read_volume(path) for path in case.scans]
    scans = [_aligned(volume, volumes[0]) for volume in volumes]
    brain = bounding_box(*scans)
    mask = np.logical_or.reduce([scan[brain.slices] != 0 for scan in scans])
    columns = [_checked(scan[brain.slices][mask], path) for scan, path in zip(scans, case.scans, strict=True)]
    statistics = [scalings(column) for column in columns]

    tumour, labels = NOWHERE, np.zeros(NOWHERE.shape, np.uint8)
    if case.label:
        tumour, labels = tumour_of(_aligned(read_volume(case.label), volumes[0]), str(case.label))

    arrays = {
        "voxels": np.stack(columns, axis=1),
        "mask": np.ascontiguousarray(np.packbits(mask, axis=-1)),
        "plane_starts": np.cumsum([0, *map(np.count_nonzero, mask)]),
        "tumour": labels,
    }
    return arrays, Summary(
        sources=sources,
        geometry=volumes[0].geometry,
        shape=scans[0].shape,
        brain=brain,
        tumour=tumour,
        scalings={name: [each[name] for each in statistics] for name in statistics[0]},
        label_values=values_in(labels),
        scans_digest=_digest(brain, arrays["mask"], arrays["voxels"]),
        label_digest=_digest(tumour, labels),
    )


def _aligned(volume: Volume, first: Volume) -> Array:
    voxels = volume.on_grid(first.geometry)
    if voxels is None:
        raise InputError(
            f"{volume.source} is not on the grid of its T1 scan. Register it, or restore its header.\n"
            f"  It has:    {volume.geometry}\n  Expected:  {first.geometry}"
        )
    return first.geometry.to_brats_axes(voxels)


def _checked(values: Array, path: Path) -> Array:
    """As int16 where that loses nothing, as it does for most BraTS scans stored as floats."""
    if not values.any():
        raise InputError(f"{path} is empty: every voxel is 0.")
    if values.dtype == np.int16:
        return values
    values = values.astype(np.float32)
    if not np.isfinite(values).all():
        raise InputError(f"{path} holds NaN or infinity. Set voxels outside the brain to 0.")
    narrow = values.clip(-(2**15), 2**15 - 1).astype(np.int16)
    return narrow if np.array_equal(narrow, values) else values


def _digest(box: Box, *arrays: Array) -> str:
    hashed = hashlib.sha256(repr(tuple(box)).encode())
    for array in arrays:
        hashed.update(array.ravel().data)
    return hashed.hexdigest()
