"""Finding cases in a folder, whatever its layout: a file's name says whose it is and what it holds."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gliobench.errors import InputError, abridged, bulleted
from gliobench.labels import MODALITIES

SEG = "seg"
MAP = "map"
"""A NIfTI file whose name has no known ending, as predictions have."""

_KINDS = {
    **{name: name for name in MODALITIES},
    "t1n": "t1",
    "t1c": "t1ce",
    "t1gd": "t1ce",
    "t2w": "t2",
    "t2f": "flair",
    "seg": SEG,
    "pred": MAP,
    "prediction": MAP,
}
_NIFTI = re.compile(r"(?P<stem>.+)\.nii(\.gz)?", re.IGNORECASE)
_STEM = re.compile(rf"((?P<case>.+)[_-])?(?P<kind>{'|'.join(_KINDS)})", re.IGNORECASE)
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".7z")


@dataclass(frozen=True)
class Case:
    id: str
    scans: tuple[Path, ...]
    """In the order of `MODALITIES`."""
    label: Path | None


@dataclass
class Found:
    """The files that bear one case's name, by kind. There may be too few, or too many."""

    id: str
    files: dict[str, list[Path]] = field(default_factory=dict)

    @property
    def has_scans(self) -> bool:
        return any(modality in self.files for modality in MODALITIES)

    def one(self, *kinds: str) -> Path | None:
        """The file of these kinds. Identical copies, as overlapping archives leave, count as one."""
        paths = [path for kind in kinds for path in self.files.get(kind, [])]
        for other in paths[1:]:
            if not filecmp.cmp(paths[0], other, shallow=False):
                raise InputError(f"{self.id} has two different {kinds[0]} files: {paths[0]} and {other}")
        return paths[0] if paths else None

    def case(self) -> Case:
        scans = {modality: self.one(modality) for modality in MODALITIES}
        missing = [modality for modality, path in scans.items() if path is None]
        if missing:
            folder = next(iter(self.files.values()))[0].parent
            raise InputError(f"{self.id} has no {' or '.join(missing)} scan in {folder}")
        return Case(self.id, tuple(path for path in scans.values() if path), self.one(SEG))


def scan_folder(root: Path) -> dict[str, Found]:
    """Everything under `root`, by case ID in lower case, sorted."""
    by_folder: dict[Path, list[tuple[str, str, Path]]] = defaultdict(list)
    for path in [root] if root.is_file() else _walk(root):
        # Some downloads unpack X_flair.nii as a folder, with one arbitrarily named file inside.
        named = path.parent if _NIFTI.fullmatch(path.parent.name) else path
        if nifti := _NIFTI.fullmatch(named.name):
            parts = _STEM.fullmatch(nifti["stem"])
            case = (parts["case"] or named.absolute().parent.name) if parts else nifti["stem"]
            by_folder[named.parent].append((case, _KINDS[parts["kind"].lower()] if parts else MAP, path))

    found: dict[str, Found] = {}
    for entries in by_folder.values():
        for case, kind, path in _with_odd_label(entries):
            found.setdefault(case.lower(), Found(case)).files.setdefault(kind, []).append(path)
    return dict(sorted(found.items()))


def _with_odd_label(entries: list[tuple[str, str, Path]]) -> list[tuple[str, str, Path]]:
    """In a single case's folder, the one other file with `seg` in its name is that case's label."""
    scans = [entry for entry in entries if entry[1] in MODALITIES]
    labels = [path for _, kind, path in entries if kind not in MODALITIES and "seg" in path.name.lower()]
    if len({case.lower() for case, _, _ in scans}) != 1 or len(labels) != 1:
        return entries
    return [(scans[0][0], SEG, path) if path == labels[0] else (case, kind, path) for case, kind, path in entries]


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot look into {error.filename}: {error.strerror}.")

    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=refuse):
        identity = Path(folder).stat()
        if (identity.st_dev, identity.st_ino) in visited:
            subfolders.clear()
            continue
        visited.add((identity.st_dev, identity.st_ino))
        # TCIA's copy has some 400,000 DICOM files in its *_dcm trees.
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith((".", "lost+found")) and not name.endswith("_dcm")
        )
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def find_scanned(root: Path, advice: str) -> dict[str, Found]:
    """Every case with a scan or a reference map under `root`. `advice` follows the error if there is none."""
    if not root.is_dir():
        cause = "is a file, not a folder. Unpack it first" if root.exists() else "does not exist"
        raise InputError(f"The data folder {root} {cause}.\n{advice}")
    found = {key: each for key, each in scan_folder(root).items() if each.has_scans or SEG in each.files}
    if not any(each.has_scans for each in found.values()):
        packed = sorted(path.name for path in root.iterdir() if path.name.lower().endswith(_ARCHIVES))
        cause = f"{abridged(packed)} is still packed" if packed else "no file is named like <case>_t1.nii.gz"
        raise InputError(f"No scans in {root}: {cause}.\n{advice}")
    return found


def complete_cases(found: list[Found]) -> list[Case]:
    """The cases, or one error that lists all whose files are missing or doubled."""
    cases, problems = [], []
    for each in found:
        try:
            cases.append(each.case())
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(
            f"Cannot use {len(problems)} of {len(found)} cases:{bulleted(problems)}"
            f"Each needs one file for each of {', '.join(MODALITIES)}, named <case>_<modality>.nii.gz. "
            "Put that right, or move the case out of the data folder."
        )
    return cases
