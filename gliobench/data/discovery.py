"""Finding cases in a folder, whatever its layout: a file's name says whose it is and what it holds."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Generic, TypeVar

from gliobench.archives import Member, Readable, is_archive, members_of
from gliobench.errors import InputError, abridged, bulleted
from gliobench.files import file_digest
from gliobench.labels import MODALITIES

F = TypeVar("F", Path, Member)
LabelMaps = dict[str, tuple[str, Readable]]
"""Each case's ID and file, by the ID in lower case."""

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


@dataclass(frozen=True)
class Case:
    id: str
    scans: tuple[Path, ...]
    """In the order of `MODALITIES`."""
    label: Path | None


@dataclass
class Found(Generic[F]):
    """The files that bear one case's name, by kind. There may be too few, or too many."""

    id: str
    files: dict[str, list[F]] = field(default_factory=dict)

    @property
    def has_scans(self) -> bool:
        return any(modality in self.files for modality in MODALITIES)

    def one(self, *kinds: str) -> F | None:
        """The file of these kinds. Identical copies, as overlapping archives leave, count as one."""
        files = [file for kind in kinds for file in self.files.get(kind, [])]
        for other in files[1:]:
            if file_digest(files[0]) != file_digest(other):
                raise InputError(f"{self.id} has two different {kinds[0]} files: {files[0]} and {other}")
        return files[0] if files else None


def _by_case(files: Iterable[tuple[PurePath, F]]) -> dict[str, Found[F]]:
    """Files, each with the path that names it, by case ID in lower case, sorted."""
    by_folder: dict[PurePath, list[tuple[str, str, F]]] = defaultdict(list)
    for path, file in files:
        # Some downloads unpack X_flair.nii as a folder, with one arbitrarily named file inside.
        named = path.parent if _NIFTI.fullmatch(path.parent.name) else path
        if nifti := _NIFTI.fullmatch(named.name):
            parts = _STEM.fullmatch(nifti["stem"])
            case = (parts["case"] or named.parent.name) if parts else nifti["stem"]
            by_folder[named.parent].append((case, _KINDS[parts["kind"].lower()] if parts else MAP, file))

    found: dict[str, Found[F]] = {}
    for entries in by_folder.values():
        for case, kind, file in _with_odd_label(entries):
            found.setdefault(case.lower(), Found(case)).files.setdefault(kind, []).append(file)
    return dict(sorted(found.items()))


def _with_odd_label(entries: list[tuple[str, str, F]]) -> list[tuple[str, str, F]]:
    """In a single case's folder, the one other file with `seg` in its name is that case's label."""
    scans = [entry for entry in entries if entry[1] in MODALITIES]
    labels = [entry for entry in entries if entry[1] not in MODALITIES and "seg" in entry[2].name.lower()]
    if len({case.lower() for case, _, _ in scans}) != 1 or len(labels) != 1:
        return entries
    return [(scans[0][0], SEG, entry[2]) if entry is labels[0] else entry for entry in entries]


def scan_folder(root: Path) -> dict[str, Found[Path]]:
    return _by_case((path.absolute(), path) for path in ([root] if root.is_file() else _walk(root)))


@contextmanager
def label_maps_in(root: Path) -> Iterator[LabelMaps]:
    """The label maps in a folder, a BraTS tree, an archive or a single file."""
    if not root.exists():
        raise InputError(f"{root} does not exist. Give a folder or zip of label maps, or one .nii.gz file.")
    with ExitStack() as stack:
        members = stack.enter_context(members_of(root)) if is_archive(root) else []
        found = _by_case((each.path, each) for each in members if not each.name.startswith(".")) or scan_folder(root)
        maps: LabelMaps = {key: (each.id, file) for key, each in found.items() if (file := each.one(SEG, MAP))}
        if not maps:
            raise InputError(f"No label maps in {root}. Expected .nii.gz or .nii files.")
        yield maps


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


def find_scanned(root: Path, advice: str) -> dict[str, Found[Path]]:
    """Every case with a scan or a reference map under `root`. `advice` follows the error if there is none."""
    if not root.is_dir():
        cause = "is a file, not a folder. Unpack it first" if root.exists() else "does not exist"
        raise InputError(f"The data folder {root} {cause}.\n{advice}")
    found = {key: each for key, each in scan_folder(root).items() if each.has_scans or SEG in each.files}
    if not any(each.has_scans for each in found.values()):
        packed = sorted(path.name for path in root.iterdir() if is_archive(path))
        cause = f"{abridged(packed)} is still packed" if packed else "no file is named like <case>_t1.nii.gz"
        raise InputError(f"No scans in {root}: {cause}.\n{advice}")
    return found


def _complete(found: Found[Path]) -> Case:
    scans = {modality: found.one(modality) for modality in MODALITIES}
    if missing := [modality for modality, path in scans.items() if path is None]:
        folder = next(iter(found.files.values()))[0].parent
        raise InputError(f"{found.id} has no {' or '.join(missing)} scan in {folder}")
    return Case(found.id, tuple(path for path in scans.values() if path), found.one(SEG))


def complete_cases(found: list[Found[Path]]) -> list[Case]:
    """The cases, or one error that lists all whose files are missing or doubled."""
    cases, problems = [], []
    for each in found:
        try:
            cases.append(_complete(each))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(
            f"Cannot use {len(problems)} of {len(found)} cases:{bulleted(problems)}"
            f"Each needs one file for each of {', '.join(MODALITIES)}, named <case>_<modality>.nii.gz. "
            "Put that right, or move the case out of the data folder."
        )
    return cases
