"""The cache: one file per case, from which any window of it can be read without the rest.

Only the brain's voxels are stored, plane after plane, with a bit mask of their positions. That takes less than half
the space of the brain's bounding box, with nothing to decompress. Intensities are stored raw, with the statistics that
normalise each patch on the device, so the cache loses nothing and serves every recipe.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES
from gliobench.config.recipe import Extent, Normalisation
from gliobench.config.schema import Frozen
from gliobench.data.boxes import Box, Window, bounding_box
from gliobench.data.discovery import Case
from gliobench.data.intensities import Scaling, scalings
from gliobench.data.loading import LoadedCase, load_case
from gliobench.data.problems import Problem, refuse_cases
from gliobench.io.files import ABANDONED_SECONDS, PathLike, digest, remove_abandoned_files, write_atomically
from gliobench.io.nifti import Geometry
from gliobench.runtime.allocator import reusing_memory
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

CACHE_VERSION = 1


class CaseSummary(Frozen):
    """What is known of a case without reading its voxels. Shapes and boxes are on the working grid."""

    sources: str
    """A digest of the source files' sizes and timestamps, which shows when the cache entry is out of date."""
    geometry: Geometry
    shape: tuple[int, ...]
    brain: Box
    tumour: Box
    scalings: dict[Normalisation, list[Scaling]]
    scans_digest: str
    """A digest of the voxels, so it does not depend on folder layout, compression or file names."""
    label_digests: dict[int, str]
    """For each value in the label file, a digest of the voxels that have it."""

    def field(self, extent: Extent) -> Box:
        return self.brain if extent == "brain" else Box((0, 0, 0), self.shape)


@dataclass(frozen=True)
class CachedCase:
    case: Case
    path: Path
    summary: CaseSummary

    def scans(self, window: Window, flipped_axes: tuple[int, ...] = ()) -> Array:
        """(D, H, W, 4) raw intensities, zero outside the brain."""
        brain = self.summary.brain
        (planes, *in_window), (depths, *in_brain) = window.overlap(brain)
        with safe_open(self.path, "numpy") as file:
            stored, starts = file.get_slice("voxels"), file.get_tensor("plane_starts").tolist()
            masks = np.unpackbits(file.get_tensor("mask")[depths], axis=-1, count=brain.shape[-1]).view(bool)
            scans = np.zeros((*window.shape, len(MODALITIES)), stored[:1].dtype)
            voxel_view = np.flip(_one_element_per_voxel(scans), flipped_axes)
            for target, depth, mask in zip(voxel_view[planes], range(brain.shape[0])[depths], masks, strict=True):
                if starts[depth] < starts[depth + 1]:
                    plane = np.zeros(mask.shape, voxel_view.dtype)
                    plane[mask] = _one_element_per_voxel(stored[starts[depth] : starts[depth + 1]])
                    target[*in_window] = plane[*in_brain]
        return scans

    def brain_mask(self) -> Array:
        """Within `summary.brain`, where any of the scans is not 0."""
        with safe_open(self.path, "numpy") as file:
            return np.unpackbits(file.get_tensor("mask"), axis=-1, count=self.summary.brain.shape[-1]).view(bool)

    def tumour(self) -> Array:
        """The label file's values within `summary.tumour`."""
        with safe_open(self.path, "numpy") as file:
            return np.asarray(file.get_tensor("tumour"))


def _one_element_per_voxel(scans: Array) -> Array:
    """View the four modalities of a voxel as one element, which NumPy copies faster than four."""
    return scans.view(np.uint64 if scans.dtype == np.int16 else np.complex128)[..., 0]


def cache_folder(given: PathLike | None) -> Path:
    return Path(given or os.environ.get("GLIOBENCH_CACHE") or "cache").expanduser()


def prepare_cases(cases: list[Case], cache: Path) -> list[CachedCase]:
    prepared, problems = try_preparing(cases, cache)
    refuse_cases(problems)
    return prepared


@reusing_memory()
def try_preparing(cases: list[Case], cache: Path, jobs: int | None = None) -> tuple[list[CachedCase], list[Problem]]:
    """Check and cache every case that is not cached yet. Processes may share a cache."""
    remove_abandoned_files(cache, ABANDONED_SECONDS)
    outcomes = list(track(map_ahead(partial(_prepare, cache=cache), cases, jobs), "Preparing", len(cases)))
    problems = [
        Problem("unusable", cause, case.id)
        for case, outcome in zip(cases, outcomes, strict=True)
        if isinstance(outcome, list)
        for cause in outcome
    ]
    return [outcome for outcome in outcomes if isinstance(outcome, CachedCase)], problems


def _prepare(case: Case, cache: Path) -> CachedCase | list[str]:
    """The cached case, or a list of everything that is wrong with it."""
    files = list(dict.fromkeys([*case.scans.values(), *([case.label] if case.label else [])]))
    if absent := [f"{file} does not exist, or is a link to nothing." for file in files if not file.is_file()]:
        return absent
    cache_key = [[str(file.resolve()) for file in (*case.scans.values(), *files)], case.channels, list(case.scans)]
    path = cache / f"{digest(cache_key)[:32]}.safetensors"
    stats = [file.stat() for file in files]
    sources = digest([CACHE_VERSION, [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]])
    with suppress(FileNotFoundError, SafetensorError, ValidationError), safe_open(path, "numpy") as file:
        summary = CaseSummary.model_validate_json(file.metadata()["summary"])
        if summary.sources == sources:
            return CachedCase(case, path, summary)
    loaded = load_case(case)
    if isinstance(loaded, list):
        return loaded
    arrays, summary = _pack(loaded, sources)
    write_atomically(path, save(arrays, {"summary": summary.model_dump_json()}))
    return CachedCase(case, path, summary)


def _pack(case: LoadedCase, sources: str) -> tuple[dict[str, Array], CaseSummary]:
    brain = bounding_box(*case.scans)
    mask = np.logical_or.reduce([scan[brain.slices] != 0 for scan in case.scans])
    columns = [_int16_if_lossless(scan[brain.slices][mask]) for scan in case.scans]
    statistics = [scalings(column) for column in columns]
    arrays = {
        "voxels": np.stack(columns, axis=1),
        "mask": np.ascontiguousarray(np.packbits(mask, axis=-1)),
        "plane_starts": np.cumsum([0, *map(np.count_nonzero, mask)]),
        "tumour": case.labels,
    }
    return arrays, CaseSummary(
        sources=sources,
        geometry=case.geometry,
        shape=case.scans[0].shape,
        brain=brain,
        tumour=case.tumour,
        scalings={scheme: [by_scheme[scheme] for by_scheme in statistics] for scheme in statistics[0]},
        scans_digest=_voxels_digest(brain, arrays["mask"], arrays["voxels"]),
        label_digests={value: _voxels_digest(case.tumour, case.labels == value) for value in case.label_values},
    )


def _int16_if_lossless(values: Array) -> Array:
    """Convert to int16 if no value changes, which is true of most BraTS scans stored as floats; else to float32."""
    if values.dtype == np.int16:
        return values
    values = values.astype(np.float32)
    narrow = values.clip(-(2**15), 2**15 - 1).astype(np.int16)
    return narrow if np.array_equal(narrow, values) else values


def _voxels_digest(box: Box, *arrays: Array) -> str:
    hashed = hashlib.sha256(repr(tuple(box)).encode())
    for array in arrays:
        hashed.update(array.ravel().data)
    return hashed.hexdigest()
