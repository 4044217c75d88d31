"""What a file's name says: whose it is, and whether it is a scan, a reference map or some other map."""

import re
from pathlib import PurePath
from typing import NamedTuple

from gliobench.config.labels import MODALITY_NAMES

SEG = "seg"
MAP = "map"
"""The kind of a NIfTI file whose name has no known ending, which is usual for predictions."""
PROBABILITIES = "probabilities"
"""The folder that `predict` writes probability maps to. They are neither scans nor label maps."""

NIFTI = re.compile(r"(?P<stem>.+)\.nii(\.gz)?", re.IGNORECASE)

_BIDS_CASE, _BIDS_ENTITIES = r"(?P<case>sub-[a-zA-Z0-9]+(_ses-[a-zA-Z0-9]+)?)", r"(_[a-z]+-[a-zA-Z0-9]+)*"
_ENDINGS = MODALITY_NAMES | {"seg": SEG, "pred": MAP, "prediction": MAP}

# The kind of each pattern of names, less `.nii.gz`. The first that matches decides. None is a file that is not used.
_NAMES: list[tuple[str, str | None]] = [
    # BIDS, whose endings have a fixed letter case.
    (rf"{_BIDS_CASE}{_BIDS_ENTITIES}_ce-(?i:no|none|false|pre|native){_BIDS_ENTITIES}_T1w", "t1"),
    (rf"{_BIDS_CASE}{_BIDS_ENTITIES}_(ce-[a-zA-Z0-9]+|acq-(?i:gd|gad|ce|post)){_BIDS_ENTITIES}_T1w", "t1ce"),
    (rf"{_BIDS_CASE}{_BIDS_ENTITIES}_T1w", "t1"),
    (rf"{_BIDS_CASE}{_BIDS_ENTITIES}_T2w", "t2"),
    (rf"{_BIDS_CASE}{_BIDS_ENTITIES}_FLAIR", "flair"),
    (rf"{_BIDS_CASE}{_BIDS_ENTITIES}_(desc|label|seg)-(?i:brain|aseg|aparcaseg|tissues?){_BIDS_ENTITIES}_dseg", None),
    (rf"{_BIDS_CASE}{_BIDS_ENTITIES}_dseg", SEG),
    # UPENN-GBM. Its automatic maps were not corrected by a person, so they are no reference.
    (r"(?i).+_automated_approx_segm", None),
    (r"(?i)(?P<case>.+)_segm", SEG),
    # UCSF-PDGM.
    (r"(?i)(?P<case>.+)_tumou?r_segmentation", SEG),
    # BraTS, and a folder per case.
    *((rf"(?i)((?P<case>.+)[_-])?{ending}", kind) for ending, kind in _ENDINGS.items()),
]
_PATTERNS = [(re.compile(pattern), kind) for pattern, kind in _NAMES]
_VISIT_FOLDERS = re.compile(r"(?i)(?:^|/)(patient-\d+/week-[\d-]+|sub-[a-z0-9]+(?:/ses-[a-z0-9]+)?)(?:/anat)?$")
_HEALTHY_TISSUE = re.compile(r"(?i)^(?!.*(tumou?r|lesion|glioma)).*(brain|skull|head|parenchyma|tissue|aseg|synthseg)")


class Named(NamedTuple):
    case: str
    kind: str


def read_name(path: PurePath) -> Named | None:
    """None for a file that is not NIfTI, or that a public cohort has beside the ones that gliobench uses."""
    nifti = NIFTI.fullmatch(path.name)
    if nifti is None or path.parent.name == PROBABILITIES:
        return None
    for pattern, kind in _PATTERNS:
        if match := pattern.fullmatch(nifti["stem"]):
            return Named(match["case"] or _case_of_folder(path.parent), kind) if kind else None
    return Named(nifti["stem"], MAP)


def may_be_tumour_labels(name: str) -> bool:
    """Whether a file of this name, which has none of the known endings, could be a reference map."""
    return "seg" in name.lower() and not _HEALTHY_TISSUE.search(name)


def _case_of_folder(folder: PurePath) -> str:
    """The folder's name, with the patient's in front if it is only a visit's, as `Patient-001/week-000` is."""
    visit = _VISIT_FOLDERS.search(folder.as_posix())
    return visit[1].replace("/", "_") if visit else folder.name
