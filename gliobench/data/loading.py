"""Reading a case's files onto the working grid, and finding all that is wrong with them."""

from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES
from gliobench.data.boxes import EMPTY_BOX, Box
from gliobench.data.discovery import Case
from gliobench.data.file_names import SEG
from gliobench.data.label_maps import tumour_of, values_in
from gliobench.data.resampling import linear, nearest, working_shape
from gliobench.data.scan_checks import (
    background_of,
    is_label_map,
    misaligned_scans,
    same_scans,
    sample_of,
    share_outside,
)
from gliobench.errors import InputError
from gliobench.io.nifti import Geometry, Volume, read_volume, read_volumes

_MOST_TUMOUR_OUTSIDE = 0.5


@dataclass(frozen=True)
class LoadedCase:
    geometry: Geometry
    """The geometry of the files, before resampling."""
    scans: list[Array]
    tumour: Box
    labels: Array
    """The label values inside the box `tumour`."""
    label_values: set[int]
    backgrounds: dict[str, float]
    """By modality, the value that the file has outside the head, where that is not 0. It has been subtracted."""


def load_case(case: Case) -> LoadedCase | list[str]:
    """The loaded case, or one error message for each file that cannot be used."""
    read_once = cache(read_volumes)  # four modalities may be one file
    errors: dict[str, None] = {}
    first: Volume | None = None
    scans, samples, backgrounds = dict[str, Array](), dict[str, Array](), dict[str, float]()
    tumour, labels, values = EMPTY_BOX, np.zeros(EMPTY_BOX.shape, np.uint8), set[int]()
    for kind in (*case.scans, SEG) if case.label else case.scans:
        try:
            volume = read_volume(case.label) if kind == SEG and case.label else case.read(kind, read_once)
            first = first or volume
            voxels, shape = _aligned(volume, first), working_shape(first.geometry, first.source)
            if kind != SEG:
                voxels, backgrounds[kind], samples[kind] = _checked_scan(voxels, volume.source)
                scans[kind] = linear(voxels, shape)
                continue
            tumour, labels = tumour_of(voxels, volume.source)
            values = values_in(labels)  # before resampling, which may drop the one voxel of a stray value
            if voxels.shape != shape:
                tumour, labels = tumour_of(nearest(voxels, shape), volume.source)
        except InputError as error:
            errors[str(error)] = None
    for one, other in same_scans(samples):
        errors[
            f"{case.id} has the same scan as its {one} ({case.scans[one].name}) and as its {other} "
            f"({case.scans[other].name}). Give each modality its own scan. `predict` can be told that one is absent."
        ] = None
    for one, other in islice(misaligned_scans(samples), 1):
        errors[f"The brain is not in the same place in the {one} and the {other} of {case.id}. Register them."] = None
    if errors or first is None:
        return list(errors)
    if (outside := share_outside(labels, tumour, list(scans.values()))) > _MOST_TUMOUR_OUTSIDE:
        return [f"{outside:.0%} of {case.label} lies outside the brain, so it is shifted, mirrored or of another case."]
    in_order = [scans[modality] if modality in scans else np.zeros(shape, np.int16) for modality in MODALITIES]
    shifted = {modality: background for modality, background in backgrounds.items() if background}
    return LoadedCase(first.geometry, in_order, tumour, labels, values, shifted)


def _aligned(volume: Volume, first: Volume) -> Array:
    voxels = volume.on_grid(first.geometry)
    if voxels is None:
        raise InputError(
            f"{volume.source} is not on the grid of {first.source}. Register it, or restore its header.\n"
            f"  It has:    {volume.geometry}\n  Expected:  {first.geometry}"
        )
    return first.geometry.to_brats_axes(voxels)


def _checked_scan(voxels: Array, source: str) -> tuple[Array, float, Array]:
    """The scan with a background of 0, the background that it had, and a sample of its voxels."""
    if voxels.dtype.kind == "f" and not np.abs([voxels.min(), voxels.max()]).max() <= np.finfo(np.float32).max:
        raise InputError(f"{source} holds NaN or infinity. Set voxels outside the brain to 0.")
    # Normalising takes out any shift and scale, so this gives what the scan gave before it was z-scored or rescaled.
    if background := background_of(voxels):
        voxels = np.subtract(voxels, background, dtype=np.result_type(voxels, np.float32))
    sample = sample_of(voxels)
    if not (sample.any() or voxels.any()):
        raise InputError(f"{source} is empty: every voxel is {background:g}.")
    if is_label_map(voxels, sample):
        raise InputError(f"{source} holds only a few different values, so it is a label map or a mask, and no scan.")
    return voxels, background, sample
