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
    "brats2023": r".*(\d{5}-\d{3})\.nii\.gz",
}
COUNTS = {"brats2019": 125, "brats2020": 125, "brats2021": 219, "brats2023": 219}


def validation_ids(edition):
    rows = csv.DictReader((ROOT / "tasks/cases.csv").read_text().splitlines())
    return [row["case"] for row in rows if (row["edition"], row["set"]) == (edition, "validation")]


def validate(path, edition, count=None):
    """Fail where the portal would reject or mis-score the zip. Returns each file's voxels by value."""

    def case_of(name):
        match = re.fullmatch(NAMES[edition], name)
        assert match, f"bad name: {name}"
        return match[1]

    known = {case_of(f"{case}.nii.gz") for case in validation_ids(edition)}
    voxels = {}
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
        sent = [case_of(name) for name in archive.namelist()]
        assert len(set(sent)) == len(sent) == (count or COUNTS[edition])
        assert set(sent) <= known
        for name in archive.namelist():
            file = Path(archive.extract(name, scratch))
            image = nib.load(file)
            assert (image.shape, image.get_data_dtype()) == ((240, 240, 155), np.uint8)
            assert np.array_equal(image.header.get_qform(), BRATS_AFFINE)
            itk = SimpleITK.ImageFileReader()
            itk.SetFileName(str(file))
            itk.ReadImageInformation()
            assert (itk.GetOrigin(), itk.GetSpacing()) == ((0, -239, 0), (1, 1, 1))
            assert itk.GetDirection() == (1, 0, 0, 0, 1, 0, 0, 0, 1)
            labels = np.asanyarray(image.dataobj).T
            values, counts = np.unique(labels[labels != 0], return_counts=True)
            assert set(values) <= {1, 2, 3 if edition == "brats2023" else 4}
            voxels[name] = dict(zip(values.tolist(), counts.tolist(), strict=True))
    return voxels
