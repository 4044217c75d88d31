"""NIfTI files, read and written with libdeflate, and the geometry that places their voxels."""

import gzip
import io
import logging
import math
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import deflate
import numpy as np
from nibabel import orientations
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from gliobench.config.arrays import Array
from gliobench.config.schema import Frozen
from gliobench.errors import InputError
from gliobench.io.archives import Readable
from gliobench.io.files import write_atomically
from gliobench.io.foreign_formats import foreign_format

MAX_VOXELS = 2**28  # 30 times a BraTS scan
MAX_BYTES = 2**30  # of a file, unpacked
TOLERANCE_MM = 1e-3

VOXEL_RANGE_MM = (0.1, 10)

_SLACK_BYTES = 2**18  # what a file may hold after its voxels
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns; any other means millimetres
_SILENT_LOGGER = logging.Logger(__name__, logging.CRITICAL + 1)  # nibabel would log every header repair
# The header fields that position the voxels. Free-text fields are left out, since they may name a patient.
_PLACEMENT_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_BRATS_AXES = orientations.axcodes2ornt("LPS")


class Geometry(Frozen):
    """Where a volume's voxels lie in the scanner."""

    shape: tuple[int, int, int]
    """In the file's order, (x, y, z)."""
    placement: dict[str, int | float | list[float]]
    """The header's own fields, so that they can be written back bit for bit."""

    @classmethod
    def of(cls, header: Nifti1Header) -> "Geometry":
        placement = {name: np.nan_to_num(header[name]).tolist() for name in _PLACEMENT_FIELDS}
        return cls(shape=header.get_data_shape()[:3], placement=placement)

    @classmethod
    def at(cls, shape: tuple[int, ...], affine: Array) -> "Geometry":
        header = Nifti1Header()
        header.set_data_shape(shape)
        header.set_qform(affine, code="scanner")
        header.set_sform(affine, code="scanner")
        header.set_xyzt_units("mm")
        return cls.of(header)

    def header(self) -> Nifti1Header:
        header = Nifti1Header()
        header.set_data_shape(self.shape)
        for name, value in self.placement.items():
            header[name] = value
        return header

    def _orientation(self) -> "_Orientation":
        return _orientation(self.model_dump_json())

    @property
    def affine(self) -> Array:
        """In millimetres, whatever unit the header uses."""
        return self._orientation().affine

    @property
    def spacing_mm(self) -> Array:
        """In the arrays' order, (z, y, x)."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0)[::-1])

    @property
    def axes(self) -> Array:
        """The anatomical direction of each axis, as nibabel writes it."""
        return self._orientation().axes

    @property
    def brats_order(self) -> list[int]:
        """For each axis of the array that `to_brats_axes` returns, the axis of its input that it came from."""
        return [2 - int(axis) for axis in np.argsort(self.axes[:, 0])[::-1]]

    def to_brats_axes(self, voxels: Array) -> Array:
        """Flip and transpose a volume on this grid to run left, posterior and superior, as BraTS does."""
        return _reorient(voxels, self.axes, _BRATS_AXES)

    def from_brats_axes(self, voxels: Array) -> Array:
        return _reorient(voxels, _BRATS_AXES, self.axes)

    @property
    def grid(self) -> str:
        size, spacing = "x".join(map(str, self.shape)), "x".join(f"{mm:.4g}" for mm in self.spacing_mm[::-1])
        is_oriented = self.placement["qform_code"] or self.placement["sform_code"]
        axes = f"axes {''.join(orientations.ornt2axcodes(self.axes))}" if is_oriented else "no orientation"
        return f"{size} voxels of {spacing} mm, {axes}"

    def __str__(self) -> str:
        return f"{self.grid}, origin ({', '.join(f'{mm + 0:g}' for mm in self.affine[:3, 3])})"


class _Orientation(NamedTuple):
    affine: Array
    axes: Array


@lru_cache(maxsize=64)
def _orientation(geometry: str) -> _Orientation:
    """Cached, since a cohort has few distinct grids and computing one takes a tenth as long as scoring a case."""
    header = Geometry.model_validate_json(geometry).header()
    affine = header.get_best_affine()
    if factor := _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8):
        affine[:3] = np.float32(affine[:3] * factor)  # rounded as the header is, so that 0.001 m is exactly 1 mm
    orientation = _Orientation(affine, orientations.io_orientation(affine))
    for array in orientation:
        array.setflags(write=False)
    return orientation


@dataclass(frozen=True)
class Volume:
    source: str
    """The file, as errors name it."""
    voxels: Array
    geometry: Geometry
    description: str
    aux_file: str
    """Two of the header's fields of free text."""

    def on_grid(self, grid: Geometry) -> Array | None:
        """The voxels in the axis order of `grid`, or None if the header puts them somewhere else."""
        own = self.geometry
        if own == grid:
            return self.voxels
        same = _is_same_grid(own.model_dump_json(), grid.model_dump_json())
        return _reorient(self.voxels, own.axes, grid.axes) if same else None


@lru_cache(maxsize=64)
def _is_same_grid(*geometries: str) -> bool:
    """Whether two geometries have their voxels in the same places, in whatever order."""
    own, grid = map(Geometry.model_validate_json, geometries)
    transform = orientations.ornt_transform(own.axes, grid.axes)
    affine = own.affine @ orientations.inv_ornt_aff(transform, own.shape)
    shape = tuple(own.shape[axis] for axis in np.argsort(transform[:, 0]))
    return shape == grid.shape and np.allclose(affine, grid.affine, rtol=0, atol=TOLERANCE_MM)


def aligned(volume: Volume, grid: Geometry, whose: str, assume_aligned: bool) -> Array:
    """The voxels, reoriented to `grid`. If the header does not match it, `assume_aligned` returns them unchanged."""
    voxels = volume.on_grid(grid)
    if voxels is not None:
        return voxels
    same_shape = volume.geometry.shape == grid.shape
    if same_shape and assume_aligned:
        return volume.voxels
    fix = "If only the header is wrong, add --assume-aligned." if same_shape else "Put it back on the scan's grid."
    raise InputError(
        f"{volume.source} is not on the grid of {whose}.\n  It has:    {volume.geometry}\n  Expected:  {grid}\n{fix}"
    )


def _reorient(voxels: Array, start: Array, end: Array) -> Array:
    if np.array_equal(start, end):
        return voxels
    return np.asarray(orientations.apply_orientation(voxels.T, orientations.ornt_transform(start, end)).T)


def read_volume(path: Readable) -> Volume:
    return read_volumes(path, 1)[0]


def read_volumes(path: Readable, count: int) -> list[Volume]:
    """The 3-D volumes of a file, which must hold exactly `count` of them."""
    if found := foreign_format(path.name):
        raise InputError(f"{path} is not NIfTI. {found.advice}")
    try:
        with path.open("rb") as file:
            return _read(file, str(path), count, gzipped=path.name.lower().endswith(".gz"))
    except (gzip.BadGzipFile, deflate.DeflateError, zlib.error, EOFError, ValueError, HeaderDataError, WrapStructError):
        raise InputError(f"{path} is truncated, corrupt or not NIfTI. Copy or export it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _read(file: BinaryIO, path: str, volume_count: int, gzipped: bool) -> list[Volume]:
    layout, texts = _read_header((gzip.GzipFile(fileobj=file) if gzipped else file).read(Nifti2Header.sizeof_hdr))
    shape, dtype, offset = layout.shape, layout.dtype, layout.offset
    voxel_count = math.prod(shape)
    if len(shape) < 3 or math.prod(shape[3:]) != volume_count or min(shape) < 1 or dtype.kind not in "uif":
        expected = "one 3-D volume of numbers, not one-hot channels, probabilities or stacked modalities"
        if volume_count > 1:
            expected = f"{volume_count} channels"
        raise InputError(f"{path} has shape {shape} of {dtype}. Expected {expected}.")
    size = offset + voxel_count * dtype.itemsize
    if voxel_count // volume_count > MAX_VOXELS or size > MAX_BYTES:
        raise InputError(
            f"{path} claims {shape} voxels in {size:,} bytes; "
            f"the limit is {MAX_VOXELS:,} voxels and {MAX_BYTES:,} bytes."
        )
    geometry = layout.geometry
    if np.isnan(geometry.axes).any():
        raise InputError(f"The header of {path} does not say where its axes point. Export it again.")
    check_voxel_size(geometry.spacing_mm[::-1], f"The header of {path}")

    content = _gunzip(file, size) if gzipped else _read_start(file, size)
    voxels = np.frombuffer(content, dtype, voxel_count, offset).reshape(volume_count, *shape[2::-1])
    slope, intercept = layout.header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels * np.float32(slope) + np.float32(intercept)
        if dtype.kind != "f" and slope != 1:  # storing floats as scaled integers leaves 0 off by up to half a step
            voxels[np.abs(voxels) <= abs(slope) / 2] = 0
    return [Volume(path, volume, geometry, *texts) for volume in voxels]


def check_voxel_size(spacing_mm: Array, source: str) -> None:
    smallest, largest = VOXEL_RANGE_MM
    if not smallest <= round(spacing_mm.min(), 4) <= round(spacing_mm.max(), 4) <= largest:
        raise InputError(
            f"{source} gives voxels of {'x'.join(f'{mm:.4g}' for mm in spacing_mm)} mm. In MRI of a head they are "
            f"{smallest} to {largest} mm, so the voxel size or its unit is wrong."
        )


class _Layout:
    """How a header says that the voxels are stored."""

    def __init__(self, header: Nifti1Header) -> None:
        header.check_fix(logger=_SILENT_LOGGER)
        self.header = header
        self.shape, self.dtype, self.offset = header.get_data_shape(), header.get_data_dtype(), header.get_data_offset()

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.of(self.header)


def _read_header(start: bytes) -> tuple[_Layout, list[str]]:
    """What the header at the `start` of a file says of its voxels, and its fields of free text."""
    kinds: list[type[Nifti1Header]] = [Nifti1Header, Nifti2Header]
    for kind in kinds:
        header = kind(start[: kind.sizeof_hdr], check=False)
        if header["magic"] == kind.single_magic:
            texts = [header[field].item().decode("latin-1") for field in ("descrip", "aux_file")]
            header["descrip"] = header["aux_file"] = ""
            return _layout(kind, header.binaryblock), texts
    raise ValueError


@lru_cache(maxsize=64)
def _layout(kind: type[Nifti1Header], header: bytes) -> _Layout:
    """Cached, since a cohort's headers differ in little but their text, and checking one is as slow as unpacking."""
    return _Layout(kind(header, check=False))


def _read_start(file: BinaryIO, size: int) -> bytes:
    """Never much more than the header declares, however large the file is."""
    length = file.seek(0, io.SEEK_END)
    file.seek(0)
    return file.read(min(length, size))


def _gunzip(file: BinaryIO, size: int) -> bytearray:
    """At least the first `size` bytes, with their checksum verified."""
    with suppress(deflate.DeflateError):
        content: bytearray = deflate.gzip_decompress(
            _read_start(file, size + size // 100 + _SLACK_BYTES), size + _SLACK_BYTES
        )
        if len(content) >= size:
            return content
    # libdeflate takes one gzip member. bgzip and pigz write several, which zlib takes in turn at half the speed.
    file.seek(0)
    content, pending = bytearray(), b""
    while len(content) < size:
        member = zlib.decompressobj(zlib.MAX_WBITS + 16)
        while not member.eof:
            pending, room = pending or file.read(2**16), size + _SLACK_BYTES - len(content)
            if not (pending and room):
                raise EOFError
            content += member.decompress(pending, room)
            pending = member.unused_data or member.unconsumed_tail
    return content


def write_volume(path: Path, voxels: Array, geometry: Geometry) -> None:
    write_atomically(path, encode_volume(voxels, geometry))


def encode_volume(voxels: Array, geometry: Geometry, description: str = "", aux_file: str = "") -> bytes:
    """The contents of a `.nii.gz` file. The same voxels always give the same bytes."""
    header = geometry.header()
    header.set_data_dtype(voxels.dtype)
    header["descrip"], header["aux_file"] = description, aux_file
    content = io.BytesIO()
    header.write_to(content)
    content.write(np.ascontiguousarray(voxels).data)
    return bytes(deflate.gzip_compress(content.getvalue(), 2))
