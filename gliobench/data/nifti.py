"""NIfTI files, read and written with libdeflate, and the geometry that places their voxels.

A file's first axis varies fastest, so arrays here are its transposed view, (z, y, x), which needs no copy.
"""

import gzip
import io
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import deflate
import numpy as np
from nibabel import orientations
from nibabel.nifti1 import Nifti1Header
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from gliobench.archives import Readable
from gliobench.boxes import Array
from gliobench.errors import InputError
from gliobench.files import write_whole
from gliobench.schema import Frozen

MAX_VOXELS = 2**28  # 30 times a BraTS scan
MAX_EXTENSION_BYTES = 2**24
TOLERANCE_MM = 1e-3

_HEADER_BYTES = 348
# All that places the voxels, and none of the free text, which may name a patient.
_PLACEMENT = (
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
        placement = {name: np.nan_to_num(header[name]).tolist() for name in _PLACEMENT}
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

    @property
    def affine(self) -> Array:
        return np.asarray(self.header().get_best_affine())

    @property
    def spacing_mm(self) -> Array:
        """In the arrays' order, (z, y, x)."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0)[::-1])

    @property
    def axes(self) -> Array:
        """The anatomical direction of each axis, as nibabel writes it."""
        return np.asarray(orientations.io_orientation(self.affine))

    @property
    def brats_spacing_mm(self) -> tuple[float, ...]:
        """The spacing of the arrays that `to_brats_axes` returns."""
        return tuple(self.spacing_mm[::-1][np.argsort(self.axes[:, 0])][::-1].tolist())

    def to_brats_axes(self, voxels: Array) -> Array:
        """Flip and transpose a volume on this grid to run left, posterior and superior, as BraTS does."""
        return _reorient(voxels, self.axes, _BRATS_AXES)

    def from_brats_axes(self, voxels: Array) -> Array:
        return _reorient(voxels, _BRATS_AXES, self.axes)

    def __str__(self) -> str:
        size = "x".join(map(str, self.shape))
        spacing = "x".join(f"{mm:g}" for mm in self.spacing_mm[::-1])
        origin = ", ".join(f"{mm + 0:g}" for mm in self.affine[:3, 3])
        axes = "".join(orientations.ornt2axcodes(self.axes))
        if not (self.placement["qform_code"] or self.placement["sform_code"]):
            return f"{size} voxels of {spacing} mm, with no position or orientation"
        return f"{size} voxels of {spacing} mm, axes {axes}, origin ({origin})"


@dataclass(frozen=True)
class Volume:
    source: str
    """The file, as errors name it."""
    voxels: Array
    geometry: Geometry
    description: str

    def on_grid(self, grid: Geometry) -> Array | None:
        """The voxels in the axis order of `grid`, or None if the header puts them somewhere else."""
        own = self.geometry
        if own == grid:
            return self.voxels
        turn = orientations.ornt_transform(own.axes, grid.axes)
        affine = own.affine @ orientations.inv_ornt_aff(turn, own.shape)
        voxels = _reorient(self.voxels, own.axes, grid.axes)
        same = voxels.T.shape == grid.shape and np.allclose(affine, grid.affine, rtol=0, atol=TOLERANCE_MM)
        return voxels if same else None


def aligned(volume: Volume, grid: Geometry, whose: str, assume_aligned: bool) -> Array:
    """The voxels on `grid`: as the header places them or, if that fails and `assume_aligned`, as they are."""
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
    return np.asarray(orientations.apply_orientation(voxels.T, orientations.ornt_transform(start, end)).T)


def read_volume(path: Readable) -> Volume:
    try:
        with path.open("rb") as file:
            return _read(file, str(path), packed=path.name.lower().endswith(".gz"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (deflate.DeflateError, zlib.error, EOFError, ValueError, HeaderDataError, WrapStructError):
        raise InputError(f"{path} is truncated, corrupt or not NIfTI-1. Copy or export it again.") from None


def _read(file: BinaryIO, path: str, packed: bool) -> Volume:
    header = Nifti1Header((gzip.GzipFile(fileobj=file) if packed else file).read(_HEADER_BYTES))
    shape, dtype, offset = header.get_data_shape(), header.get_data_dtype(), header.get_data_offset()
    count = math.prod(shape)
    if len(shape) < 3 or count != math.prod(shape[:3]) or min(shape) < 1 or dtype.kind not in "uif":
        raise InputError(
            f"{path} has shape {shape} of {dtype}. Expected one 3-D volume of numbers, "
            "not one-hot channels, probabilities or stacked modalities."
        )
    if count > MAX_VOXELS or offset > MAX_EXTENSION_BYTES:
        raise InputError(f"{path} claims {shape} voxels at byte {offset}; the limit is {MAX_VOXELS:,} voxels.")
    geometry = Geometry.of(header)
    if np.isnan(geometry.axes).any():
        raise InputError(f"The header of {path} does not say where its axes point. Export it again.")

    file.seek(0)
    content: Any = file.read()
    if packed:
        content = deflate.gzip_decompress(content, offset + count * dtype.itemsize + _HEADER_BYTES)
    voxels = np.frombuffer(content, dtype, count, offset).reshape(shape[2::-1])
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels * np.float32(slope) + np.float32(intercept)
    return Volume(path, voxels, geometry, header["descrip"].item().decode("latin-1"))


def write_volume(path: Path, voxels: Array, geometry: Geometry) -> None:
    write_whole(path, encode_volume(voxels, geometry))


def encode_volume(voxels: Array, geometry: Geometry, description: str = "") -> bytes:
    """As a `.nii.gz`. The same voxels give the same bytes."""
    header = geometry.header()
    header.set_data_dtype(voxels.dtype)
    header["descrip"] = description
    content = io.BytesIO()
    header.write_to(content)
    content.write(np.ascontiguousarray(voxels).data)
    return bytes(deflate.gzip_compress(content.getvalue(), 2))
