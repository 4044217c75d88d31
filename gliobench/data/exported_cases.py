"""A case's files as other frameworks read them: a 3-D `.nii.gz` per modality, on one grid in mm, 0 outside the head."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from gliobench.config.labels import MODALITIES, LabelScheme
from gliobench.data.cache import CachedCase
from gliobench.data.label_maps import encode_label_map, tissues_of
from gliobench.io.nifti import TOLERANCE_MM, Geometry, aligned, encode_volume, read_volume, read_volumes

Content = bytes | Path
"""What a file holds, or the file that it is a link to."""


def scan_paths(case: str) -> list[str]:
    return [f"imagesTr/{case}_{channel:04d}.nii.gz" for channel in range(len(MODALITIES))]


def label_path(case: str) -> str:
    return f"labelsTr/{case}.nii.gz"


def exported_case(cached: CachedCase, source: LabelScheme, target: LabelScheme) -> dict[str, Content]:
    """By path in the data set. A scan is never resampled, so predictions come back on the reference map's grid."""
    case, own_grid, backgrounds = cached.case, cached.summary.geometry, cached.summary.backgrounds
    grid = own_grid if _states_mm(own_grid.header(), own_grid) else Geometry.at(own_grid.shape, own_grid.affine)
    read_once = cache(read_volumes)  # four modalities may be one file
    files: dict[str, Content] = {}
    for path, modality in zip(scan_paths(case.id), MODALITIES, strict=True):
        if modality not in backgrounds and _is_fit(case.scans[modality], grid):
            files[path] = case.scans[modality].resolve()
            continue
        voxels = aligned(case.read(modality, read_once), own_grid, case.id, assume_aligned=False)
        if modality in backgrounds:
            voxels = np.subtract(voxels, backgrounds[modality], dtype=np.result_type(voxels, np.float32))
        files[path] = encode_volume(voxels.astype(voxels.dtype.newbyteorder("="), copy=False), grid)
    if case.label:
        values = aligned(read_volume(case.label), own_grid, case.id, assume_aligned=False)
        tissues = tissues_of(values, source, str(case.label))
        files[label_path(case.id)] = encode_label_map(tissues, grid, target)
    return files


def _is_fit(scan: Path, grid: Geometry) -> bool:
    """Whether a reader that takes the header at its word sees what gliobench sees."""
    if not scan.name.endswith(".nii.gz"):
        return False
    with ImageOpener(str(scan)) as file:
        header = Nifti1Header(file.read(Nifti1Header.sizeof_hdr), check=False)
    with suppress(HeaderDataError):
        return (
            bool(header["magic"] == Nifti1Header.single_magic)
            and header.get_data_shape() == grid.shape
            and header.get_slope_inter() in ((None, None), (1, 0))  # scaled integers leave the background off 0
            and header.get_zooms() == grid.header().get_zooms()  # nnU-Net refuses the least difference
            and _states_mm(header, grid)
        )
    return False


def _states_mm(header: Nifti1Header, grid: Geometry) -> bool:
    """Whether the affine and the voxel sizes of `header` both give `grid`, to a reader that ignores units."""
    return np.allclose(header.get_best_affine(), grid.affine, rtol=0, atol=TOLERANCE_MM) and np.allclose(
        header.get_zooms(), grid.spacing_mm[::-1], rtol=0, atol=TOLERANCE_MM
    )
