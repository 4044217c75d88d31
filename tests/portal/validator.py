"""The portals' rules for an upload, written from the organisers' validation scripts. It uses nothing of gliobench."""

import csv
import re
import tempfile
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK

from tests.support import BRATS_AFFINE, ROOT

NAMES = {
    "brats2019": r"(BraTS19_\w+_\d+)\.nii\.gz",
    "brats2020": r"(BraTS20_Validation_\d{3})\.nii\.gz",
    "brats2021": r".*(\d{5})\.nii\.gz",
    "brats2026-goat": r".*(\d{5})\.nii\.gz",
}
NAME_SINCE_2023 = r".*(\d{5}-\d{3})\.nii\.gz"
MNI_AFFINE = np.array([[-1.0, 0, 0, 90], [0, 1, 0, -126], [0, 0, 1, -72], [0, 0, 0, 1]])
COUNTS = {"brats2019": 125, "brats2020": 125, "brats2021": 219, "brats2023": 219}


def validation_ids(edition):
    rows = csv.DictReader((ROOT / "tasks/cases.csv").read_text().splitlines())
    return [row["case"] for row in rows if (row["edition"], row["set"]) == (edition, "validation")]


def grid_of(edition):
    return ((182, 218, 182), MNI_AFFINE) if edition in ("brats2024", "brats2025") else ((240, 240, 155), BRATS_AFFINE)


def labels_of(edition):
    if edition < "brats2023":
        return {1, 2, 4}
    has_six_regions = edition in ("brats2024", "brats2025") or (edition.endswith("peds") and edition > "brats2024")
    return {1, 2, 3, 4} if has_six_regions else {1, 2, 3}


def placement(file):
    itk = SimpleITK.ImageFileReader()
    itk.SetFileName(str(file))
    itk.ReadImageInformation()
    return itk.GetOrigin(), itk.GetSpacing(), itk.GetDirection()


def validate(path, edition, count=None, download=None):
    """Fail where the portal would reject or mis-score the zip. Returns each file's voxels by value.

    The scans in `download` stand in for the portal's reference maps, which give it the cases and their headers.
    """

    def case_of(name):
        match = re.fullmatch(NAMES.get(edition, NAME_SINCE_2023), name)
        assert match, f"bad name: {name}"
        return match[1]

    scans = (
        {case_of(f"{file.parent.name}.nii.gz"): file for file in Path(download).glob("*/*-t1c.nii.gz")}
        if download
        else {}
    )
    known = set(scans) or {case_of(f"{case}.nii.gz") for case in validation_ids(edition)}
    voxels = {}
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
        sent = [case_of(name) for name in archive.namelist()]
        assert len(set(sent)) == len(sent) == (count or len(known))
        assert set(sent) <= known
        for name in archive.namelist():
            file = Path(archive.extract(name, scratch))
            image = nib.load(file)
            assert (image.shape, image.get_data_dtype()) == (grid_of(edition)[0], np.uint8)
            if scans:
                assert placement(file) == placement(scans[case_of(name)])
            else:
                assert np.array_equal(image.header.get_qform(), BRATS_AFFINE)
                assert placement(file) == ((0, -239, 0), (1, 1, 1), (1, 0, 0, 0, 1, 0, 0, 0, 1))
            labels = np.asanyarray(image.dataobj).T
            values, counts = np.unique(labels[labels != 0], return_counts=True)
            assert set(values) <= labels_of(edition)
            voxels[name] = dict(zip(values.tolist(), counts.tolist(), strict=True))
    return voxels
