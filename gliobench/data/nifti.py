"""NIfTI files, read and written with libdeflate, and the geometry that places their voxels.

A file's first axis varies fastest, so arrays here are its transposed view, (z, y, x), which needs no copy.
"""

import gzip
import io
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import deflate
import numpy as np
from nibabel import orientations
from nibabel.nifti1 import Nifti1Header
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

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
        return f"{size} voxels of {spacing} mm, axes {axes}, origin ({origin})"


@dataclass(frozen=True)
class Volume:
    path: Path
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


def _reorient(voxels: Array, start: Array, end: Array) -> Array:
    return np.asarray(orientations.apply_orientation(voxels.T, orientations.ornt_transform(start, end)).T)


def read_volume(path: Path) -> Volume:
    try:
        return _read(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (deflate.DeflateError, zlib.error, EOFError, ValueError, HeaderDataError, WrapStructError):
        raise InputError(f"{path} is truncated, corrupt or not NIfTI-1. Copy or export it again.") from None


def _read(path: Path) -> Volume:
    packed = path.suffix.lower() == ".gz"
    with gzip.open(path) if packed else path.open("rb") as file:
        header = Nifti1Header(file.read(_HEADER_BYTES))
    shape, dtype, offset = header.get_data_shape(), header.get_data_dtype(), header.get_data_offset()
    count = math.prod(shape)
    if len(shape) < 3 or count != math.prod(shape[:3]) or min(shape) < 1 or dtype.kind not in "uif":
        raise InputError(f"{path} has shape {shape} of {dtype}. Expected one 3-D volume of numbers.")
    if count > MAX_VOXELS or offset > MAX_EXTENSION_BYTES:
        raise InputError(f"{path} claims {shape} voxels at byte {offset}; the limit is {MAX_VOXELS:,} voxels.")
    geometry = Geometry.of(header)
    if np.isnan(geometry.axes).any():
        raise InputError(f"The header of {path} does not say where its axes point. Export it again.")

    content: Any = path.read_bytes()
    if packed:
        content = deflate.gzip_decompress(content, offset + count * dtype.itemsize + _HEADER_BYTES)
    voxels = np.frombuffer(content, dtype, count, offset).reshape(shape[2::-1])
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels * np.float32(slope) + np.float32(intercept)
    return Volume(path, voxels, geometry, header["descrip"].item().decode("latin-1"))


def write_volume(path: Path, voxels: Array, geometry: Geometry, description: str = "") -> None:
    """Write a `.nii.gz`. The same voxels give the same bytes."""
    header = geometry.header()
    header.set_data_dtype(voxels.dtype)
    header["descrip"] = description
    content = io.BytesIO()
    header.write_to(content)
    content.write(np.ascontiguousarray(voxels).data)
    write_whole(path, bytes(deflate.gzip_compress(content.getvalue(), 2)))
