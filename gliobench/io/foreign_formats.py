"""Image formats other than NIfTI: recognising them, so that a message can say how to convert them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_SIMPLEITK = "Convert it with SimpleITK: sitk.WriteImage(sitk.ReadImage(path), '<case>_t1.nii.gz')."
_NIBABEL = "Convert it with nibabel: nib-convert FILE <case>_t1.nii.gz."
_BARE_ARRAYS = (
    "It records no voxel size or orientation, so use the NIfTI files that it was made from, or convert it with "
    "nibabel: nib.save(nib.Nifti1Image(array, affine), '<case>_t1.nii.gz')."
)
_DICOM_MARK_AT = 128
_MOST_FILES_OPENED = 20


class ForeignFormat(NamedTuple):
    name: str
    endings: tuple[str, ...]
    conversion: str

    @property
    def advice(self) -> str:
        return f"gliobench does not read {self.name} ({', '.join(self.endings)}). {self.conversion}"


DICOM = ForeignFormat(
    "DICOM", (".dcm", ".ima"), "Convert it with dcm2niix, then register the four scans and strip their skulls."
)
_FORMATS = (
    DICOM,
    ForeignFormat("MetaImage", (".mha", ".mhd"), _SIMPLEITK),
    ForeignFormat("NRRD", (".nrrd", ".nhdr"), _SIMPLEITK),
    ForeignFormat("Analyze or paired NIfTI", (".hdr", ".img", ".img.gz"), _NIBABEL),
    ForeignFormat("FreeSurfer's format", (".mgz", ".mgh"), _NIBABEL),
    ForeignFormat("MINC", (".mnc",), _NIBABEL),
    ForeignFormat("HDF5", (".h5", ".hdf5"), _BARE_ARRAYS),
    ForeignFormat("NumPy's format", (".npy", ".npz"), _BARE_ARRAYS),
    ForeignFormat("MATLAB's format", (".mat",), _BARE_ARRAYS),
)


def foreign_format(name: str) -> ForeignFormat | None:
    return next((known for known in _FORMATS if name.lower().endswith(known.endings)), None)


def foreign_formats_among(files: Iterable[Path]) -> str:
    """A line for each such format among `files`, with one example and how to convert it. Empty if there is none."""
    examples: dict[ForeignFormat, Path] = {}
    opened = 0
    for file in files:
        if found := foreign_format(file.name):
            examples.setdefault(found, file)
        elif opened < _MOST_FILES_OPENED and not file.suffix[1:].isalpha() and file.is_file():
            opened += 1  # scanners often name DICOM files by numbers alone
            with file.open("rb") as stream:
                if stream.read(_DICOM_MARK_AT + 4)[_DICOM_MARK_AT:] == b"DICM":
                    examples.setdefault(DICOM, file)
    return "".join(f"\nFound {file.name}, but {found.advice}" for found, file in examples.items())
