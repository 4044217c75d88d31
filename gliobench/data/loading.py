"""Reading a case's files onto the working grid, and finding all that is wrong with them."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES
from gliobench.data.boxes import EMPTY_BOX, Box
from gliobench.data.discovery import SEG, Case
from gliobench.data.label_maps import tumour_of, values_in
from gliobench.data.resampling import linear, nearest, working_shape
from gliobench.errors import InputError
from gliobench.io.nifti import Geometry, Volume, read_volume, read_volumes


@dataclass(frozen=True)
class LoadedCase:
    geometry: Geometry
    """The geometry of the files, before resampling."""
    scans: list[Array]
    tumour: Box
    labels: Array
    """The label values inside the box `tumour`."""
    label_values: set[int]


def load_case(case: Case) -> LoadedCase | list[str]:
    """The loaded case, or one error message for each file that cannot be used."""
    read_once = cache(read_volumes)  # four modalities may be one file
    errors: dict[str, None] = {}
    first: Volume | None = None
    scans, tumour, labels, values = [], EMPTY_BOX, np.zeros(EMPTY_BOX.shape, np.uint8), set[int]()
    kinds = (*case.scans, SEG) if case.label else tuple(case.scans)
    for kind in kinds:
        try:
            volume = read_volume(case.label) if kind == SEG and case.label else case.read(kind, read_once)
            first = first or volume
            voxels, shape = _aligned(volume, first), working_shape(first.geometry, first.source)
            if kind != SEG:
                scans.append(_scan(voxels, shape, volume.source))
                continue
            tumour, labels = tumour_of(voxels, volume.source)
            values = values_in(labels)  # before resampling, which may drop the one voxel of a stray value
            if voxels.shape != shape:
                tumour, labels = tumour_of(nearest(voxels, shape), volume.source)
        except InputError as error:
            errors[str(error)] = None
    if errors or first is None:
        return list(errors)
    present = dict(zip(case.scans, scans, strict=True))
    scans = [present.get(modality, np.zeros_like(scans[0])) for modality in MODALITIES]
    return LoadedCase(first.geometry, scans, tumour, labels, values)


def _aligned(volume: Volume, first: Volume) -> Array:
    voxels = volume.on_grid(first.geometry)
    if voxels is None:
        raise InputError(
            f"{volume.source} is not on the grid of {first.source}. Register it, or restore its header.\n"
            f"  It has:    {volume.geometry}\n  Expected:  {first.geometry}"
        )
    return first.geometry.to_brats_axes(voxels)


def _scan(voxels: Array, shape: tuple[int, ...], source: str) -> Array:
    if voxels.dtype.kind == "f" and not np.abs([voxels.min(), voxels.max()]).max() <= np.finfo(np.float32).max:
        raise InputError(f"{source} holds NaN or infinity. Set voxels outside the brain to 0.")
    scan = linear(voxels, shape)
    if not (scan[len(scan) // 2].any() or scan.any()):  # checking the middle plane is nearly always enough
        raise InputError(f"{source} is empty: every voxel is 0.")
    return scan
