"""A case's file in the cache, from which any window can be read without the rest.

Only the brain's voxels are stored, plane after plane, with a bit mask of their positions. That takes less than half
the space of the brain's bounding box, with nothing to decompress. Intensities are stored raw, with the statistics that
normalise each patch on the device, so the cache loses nothing and serves every recipe. Whatever is read is held to its
checksum, plane by plane, so that damage is found without reading whole files at the start of each run.
"""

import hashlib
import io
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import deflate
import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES
from gliobench.config.recipe import Extent, Normalisation
from gliobench.config.schema import Frozen
from gliobench.data.boxes import Box, Window
from gliobench.data.intensities import Scaling, scalings
from gliobench.data.loading import LoadedCase
from gliobench.data.scan_checks import sign_of_skull
from gliobench.io.nifti import Geometry

_DTYPES = {"U8": "u1", "I16": "<i2", "I64": "<i8", "F32": "<f4"}
_DTYPE_NAMES = {np.dtype(code): name for name, code in _DTYPES.items()}


class DamagedEntryError(Exception):
    """The file is missing, or is not what its summary describes."""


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
    brain_voxels: int
    backgrounds: dict[str, float]
    skull: str | None
    """Why the scans seem to have their skull, if they do."""
    checksums: dict[str, int]
    """Of each array but `voxels`, whose planes have theirs in the array `plane_checksums`."""

    def field(self, extent: Extent) -> Box:
        return self.brain if extent == "brain" else Box((0, 0, 0), self.shape)


def pack(case: LoadedCase, sources: str) -> tuple[list[memoryview], CaseSummary]:
    """The contents of the case's file, in parts, and its summary."""
    brain, (tumour, labels) = case.brain, case.tumour
    mask = reduce(np.logical_or, (scan != 0 for scan in case.scans))
    columns = [_int16_if_lossless(scan[mask]) for scan in case.scans]
    statistics = [scalings(column) for column in columns]
    voxels, starts = np.stack(columns, axis=1), np.cumsum([0, *map(np.count_nonzero, mask)])
    arrays = {
        "mask": np.packbits(mask, axis=-1),
        "plane_starts": starts,
        "plane_checksums": np.array([_checksum(plane) for plane in np.split(voxels, starts[1:-1])], np.int64),
        "tumour": labels,
    }
    summary = CaseSummary(
        sources=sources,
        geometry=case.geometry,
        shape=case.shape,
        brain=brain,
        tumour=tumour,
        scalings={name: [by_name[name] for by_name in statistics] for name in statistics[0]},
        scans_digest=_voxels_digest(brain, arrays["mask"], voxels),
        label_digests={value: _voxels_digest(tumour, labels == value) for value in case.label_values},
        brain_voxels=len(voxels),
        backgrounds=case.backgrounds,
        skull=sign_of_skull(case.scans, len(voxels), case.shape),
        checksums={name: _checksum(array) for name, array in arrays.items()},
    )
    text = summary.model_dump_json()
    metadata = {"summary": text, "checksum": str(deflate.crc32(text.encode()))}
    return _as_safetensors(arrays | {"voxels": voxels}, metadata), summary


def _as_safetensors(arrays: dict[str, Array], metadata: dict[str, str]) -> list[memoryview]:
    """Without the copy of every array that safetensors' own writer makes, which holds the interpreter lock."""
    header: dict[str, object] = {"__metadata__": metadata}
    parts, start = [], 0
    for name, array in arrays.items():
        header[name] = {
            "dtype": _DTYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": (start, start + array.nbytes),
        }
        parts.append(_bytes_of(array))
        start += array.nbytes
    text = json.dumps(header).encode()
    return [memoryview(len(text).to_bytes(8, "little") + text), *parts]


def read_summary(path: Path) -> CaseSummary:
    with _opened(path) as entry:
        metadata = entry.header["__metadata__"]
        if metadata["checksum"] != str(deflate.crc32(metadata["summary"].encode())):
            raise DamagedEntryError
        return CaseSummary.model_validate_json(metadata["summary"])


def read_array(path: Path, summary: CaseSummary, name: str) -> Array:
    with _opened(path) as entry:
        return _verified(entry.rows(name), summary.checksums[name])


def read_scans(path: Path, summary: CaseSummary, window: Window, flipped_axes: tuple[int, ...]) -> Array:
    brain = summary.brain
    (planes, *in_window), (depths, *in_brain) = window.overlap(brain)
    with _opened(path) as entry:
        packed_mask, starts, checksums = (
            _verified(entry.rows(name), summary.checksums[name]) for name in ("mask", "plane_starts", "plane_checksums")
        )
        masks = np.unpackbits(packed_mask[depths], axis=-1, count=brain.shape[-1]).view(bool)
        scans = np.zeros((*window.shape, len(MODALITIES)), entry.dtype("voxels"))
        voxel_view, starts = np.flip(_one_element_per_voxel(scans), flipped_axes), starts.tolist()
        for target, depth, mask in zip(voxel_view[planes], range(brain.shape[0])[depths], masks, strict=True):
            if starts[depth] < starts[depth + 1]:
                voxels = _verified(entry.rows("voxels", starts[depth], starts[depth + 1]), checksums[depth])
                plane = np.zeros(mask.shape, voxel_view.dtype)
                plane[mask] = _one_element_per_voxel(voxels)
                target[*in_window] = plane[*in_brain]
    return scans


class _Entry:
    """A safetensors file, read by system calls, during which Python's other threads run.

    safetensors' own reader maps the file and holds the interpreter lock through every page fault, so a slow disk would
    stop the thread that drives the GPU.
    """

    def __init__(self, file: io.BufferedReader) -> None:
        self.file, self.size = file, os.fstat(file.fileno()).st_size
        self.header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), self.size)))
        self.arrays_start = file.tell()

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(_DTYPES[self.header[name]["dtype"]])

    def rows(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        """`array[start:stop]`, for the array of that name."""
        (length, *row_shape), (first_byte, end) = self.header[name]["shape"], self.header[name]["data_offsets"]
        row_bytes = math.prod(row_shape) * self.dtype(name).itemsize
        if not length * row_bytes == end - first_byte <= self.size:
            raise DamagedEntryError
        rows = np.empty(((length if stop is None else stop) - start, *row_shape), self.dtype(name))
        self.file.seek(self.arrays_start + first_byte + start * row_bytes)
        if self.file.readinto(rows.reshape(-1).data) != rows.nbytes:
            raise DamagedEntryError
        return rows


@contextmanager
def _opened(path: Path) -> Iterator[_Entry]:
    try:
        with path.open("rb") as file:
            yield _Entry(file)
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise DamagedEntryError from None


def _verified(array: Array, checksum: int) -> Array:
    if _checksum(array) != checksum:
        raise DamagedEntryError
    return array


def _checksum(array: Array) -> int:
    return int(deflate.crc32(_bytes_of(array)))


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _one_element_per_voxel(scans: Array) -> Array:
    """View the four modalities of a voxel as one element, which NumPy copies faster than four."""
    return scans.view(np.uint64 if scans.dtype == np.int16 else np.complex128)[..., 0]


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
