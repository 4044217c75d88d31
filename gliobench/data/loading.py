"""Reading a case's files onto the working grid, and finding all that is wrong with them."""

from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES
from gliobench.data.boxes import EMPTY_BOX, Box, Crop, Window, enclosing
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
_NOTHING = Crop(EMPTY_BOX, np.zeros(EMPTY_BOX.shape, np.uint8))


@dataclass(frozen=True)
class LoadedCase:
    geometry: Geometry
    """The geometry of the files, before resampling."""
    shape: tuple[int, ...]
    """That of the working grid."""
    brain: Box
    scans: list[Array]
    """Within `brain`."""
    tumour: Crop
    label_values: set[int]
    backgrounds: dict[str, float]
    """By modality, the value that the file has outside the head, where that is not 0. It has been subtracted."""


def load_case(case: Case) -> LoadedCase | list[str]:
    """The loaded case, or one error message for each file that cannot be used."""
    files, errors = _Files(case), dict[str, None]()
    scans, samples, backgrounds = dict[str, Crop](), dict[str, Array](), dict[str, float]()
    tumour, values = _NOTHING, set[int]()
    for kind in (*case.scans, SEG) if case.label else case.scans:
        try:
            if kind == SEG and case.label:
                tumour, values = files.labels(case.label)
            else:
                scans[kind], backgrounds[kind], samples[kind] = files.scan(kind)
        except InputError as error:
            errors[str(error)] = None
    for one, other in same_scans(samples):
        errors[
            f"{case.id} has the same scan as its {one} ({case.scans[one].name}) and as its {other} "
            f"({case.scans[other].name}). Give each modality its own scan. `predict` can be told that one is absent."
        ] = None
    for one, other in islice(misaligned_scans(samples), 1):
        errors[f"The brain is not in the same place in the {one} and the {other} of {case.id}. Register them."] = None
    if errors or files.first is None:
        return list(errors)
    if (outside := share_outside(tumour, list(scans.values()))) > _MOST_TUMOUR_OUTSIDE:
        return [f"{outside:.0%} of {case.label} lies outside the brain, so it is shifted, mirrored or of another case."]
    brain = enclosing(*(scan.box for scan in scans.values()))
    in_order = [scans.get(modality, _NOTHING).within(Window.spanning(brain, 1)) for modality in MODALITIES]
    shifted = {modality: background for modality, background in backgrounds.items() if background}
    source, geometry = files.first
    return LoadedCase(geometry, working_shape(geometry, source), brain, in_order, tumour, values, shifted)


class _Files:
    """Reads a case's files onto the grid of the first.

    Only a crop of each is kept, so that the next is unpacked into the same memory, which the processor has cached.
    """

    def __init__(self, case: Case) -> None:
        self.case = case
        self.first: tuple[str, Geometry] | None = None
        self._read = cache(read_volumes) if case.channels else read_volumes  # four modalities may be one file

    def scan(self, modality: str) -> tuple[Crop, float, Array]:
        """The scan on the working grid, the background that it had, and a sample of its voxels."""
        volume = self.case.read(modality, self._read)
        voxels, shape = self._aligned(volume)
        voxels, background, sample = _checked_scan(voxels, volume.source)
        return Crop.of(linear(voxels, shape)), background, sample

    def labels(self, file: Path) -> tuple[Crop, set[int]]:
        """The tumour, and the values that the file has."""
        volume = read_volume(file)
        voxels, shape = self._aligned(volume)
        tumour = tumour_of(voxels, volume.source)
        values = values_in(tumour.voxels)  # before resampling, which may drop the one voxel of a stray value
        return tumour if voxels.shape == shape else tumour_of(nearest(voxels, shape), volume.source), values

    def _aligned(self, volume: Volume) -> tuple[Array, tuple[int, ...]]:
        """The voxels on BraTS's axes, and the shape to resample them to."""
        source, geometry = self.first = self.first or (volume.source, volume.geometry)
        voxels = volume.on_grid(geometry)
        if voxels is None:
            raise InputError(
                f"{volume.source} is not on the grid of {source}. Register it, or restore its header.\n"
                f"  It has:    {volume.geometry}\n  Expected:  {geometry}"
            )
        return geometry.to_brats_axes(voxels), working_shape(geometry, source)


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
