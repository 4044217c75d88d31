"""Finding cases in a folder, whatever its layout: a file's name says whose it is and what it holds."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePath
from typing import Generic, NamedTuple, TypeVar

from gliobench.config.labels import MODALITIES, MODALITY_NAMES
from gliobench.data.dataset_json import described_channels
from gliobench.data.problems import Problem, refuse_cases
from gliobench.errors import InputError, abridged
from gliobench.io.archives import ArchivedFile, Readable, files_in_archive, is_archive
from gliobench.io.files import file_digest
from gliobench.io.nifti import Volume, read_volumes

F = TypeVar("F", Path, ArchivedFile)
LabelMaps = dict[str, tuple[str, Readable]]
"""Each case's ID and file, by the ID in lower case."""

SEG = "seg"
MAP = "map"
"""A NIfTI file whose name has no known ending, as predictions have."""

_KINDS = MODALITY_NAMES | {"seg": SEG, "pred": MAP, "prediction": MAP}
_NIFTI = re.compile(r"(?P<stem>.+)\.nii(\.gz)?", re.IGNORECASE)
_DESCRIBED = re.compile(r"(images|labels)T[rs]", re.IGNORECASE)
_NUMBERED = re.compile(r"(?P<case>.+)_000(?P<channel>[0-3])")
_STEM = re.compile(rf"((?P<case>.+)[_-])?(?P<kind>{'|'.join(_KINDS)})", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    id: str
    scans: dict[str, Path]
    """By modality, in the order of `MODALITIES`."""
    label: Path | None
    channels: dict[str, int]
    """By modality, where one 4-D file holds them all."""

    def read(self, modality: str, reader: Callable[[Path, int], list[Volume]] = read_volumes) -> Volume:
        stacked = modality in self.channels
        return reader(self.scans[modality], len(MODALITIES) if stacked else 1)[self.channels.get(modality, 0)]


@dataclass
class Found(Generic[F]):
    """The files that bear one case's name, by kind. There may be too few, or too many."""

    id: str
    files: dict[str, list[F]] = field(default_factory=dict)
    channels: dict[str, int] = field(default_factory=dict)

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


class _Entry(NamedTuple, Generic[F]):
    case: str
    kind: str
    file: F
    channel: int | None = None
    """Where the file holds all four modalities."""


def _entries(path: PurePath, file: F, channels: tuple[int, ...] | None) -> list[_Entry[F]]:
    """What the name of a file says that it holds. `channels` are those of the `dataset.json` that covers it."""
    nifti = _NIFTI.fullmatch(path.name)
    if nifti is None:
        return []
    if channels is None:
        parts = _STEM.fullmatch(nifti["stem"])
        case = (parts["case"] or path.parent.name) if parts else nifti["stem"]
        return [_Entry(case, _KINDS[parts["kind"].lower()] if parts else MAP, file)]
    if path.parent.name.lower().startswith("labels"):
        return [_Entry(nifti["stem"], SEG, file)]
    if numbered := _NUMBERED.fullmatch(nifti["stem"]):
        return [_Entry(numbered["case"], MODALITIES[channels.index(int(numbered["channel"]))], file)]
    return [
        _Entry(nifti["stem"], modality, file, channel) for modality, channel in zip(MODALITIES, channels, strict=True)
    ]


def _by_case(
    files: Iterable[tuple[PurePath, F]], channels_of: Callable[[PurePath], tuple[int, ...] | None] = lambda _: None
) -> dict[str, Found[F]]:
    """Files, each with the path that names it, by case ID in lower case, sorted."""
    by_folder: dict[PurePath, list[_Entry[F]]] = defaultdict(list)
    for path, file in files:
        # Some downloads unpack X_flair.nii as a folder, with one arbitrarily named file inside.
        named = path.parent if _NIFTI.fullmatch(path.parent.name) and _NIFTI.fullmatch(path.name) else path
        by_folder[named.parent] += _entries(named, file, channels_of(named.parent))

    found: dict[str, Found[F]] = {}
    for entries in by_folder.values():
        for case, kind, file, channel in _with_odd_label(entries):
            each = found.setdefault(case.lower(), Found(case))
            each.files.setdefault(kind, []).append(file)
            each.channels |= {} if channel is None else {kind: channel}
    return dict(sorted(found.items()))


def _with_odd_label(entries: list[_Entry[F]]) -> list[_Entry[F]]:
    """In a single case's folder, the one other file with `seg` in its name is that case's label."""
    scans = [entry for entry in entries if entry.kind in MODALITIES]
    labels = [entry for entry in entries if entry.kind not in MODALITIES and "seg" in entry.file.name.lower()]
    if len({entry.case.lower() for entry in scans}) != 1 or len(labels) != 1:
        return entries
    return [_Entry(scans[0].case, SEG, entry.file) if entry is labels[0] else entry for entry in entries]


def scan_folder(root: Path, with_scans: bool = True) -> dict[str, Found[Path]]:
    @cache
    def channels_of(folder: PurePath) -> tuple[int, ...] | None:
        description = Path(folder.parent, "dataset.json")
        if not (_DESCRIBED.fullmatch(folder.name) and description.is_file()):
            return None
        # Label maps can be told from scans without knowing which channel is which.
        return described_channels(description) if with_scans else tuple(range(len(MODALITIES)))

    return _by_case(((path.absolute(), path) for path in ([root] if root.is_file() else _walk(root))), channels_of)


@contextmanager
def label_maps_in(root: Path) -> Iterator[LabelMaps]:
    """The label maps in a folder, a BraTS tree, an archive or a single file."""
    if not root.exists():
        raise InputError(f"{root} does not exist. Give a folder or zip of label maps, or one .nii.gz file.")
    with ExitStack() as stack:
        members = stack.enter_context(files_in_archive(root)) if is_archive(root) else []
        found = _by_case((each.path, each) for each in members if not each.name.startswith(".")) or scan_folder(
            root, with_scans=False
        )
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
            name
            for name in subfolders
            if not name.startswith((".", "lost+found")) and not name.lower().endswith("_dcm")
        )
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def find_scanned(root: Path, advice: str, must_have_scans: bool = True) -> dict[str, Found[Path]]:
    """Every case with a scan or a reference map under `root`. `advice` follows the error if there is none."""
    if not root.is_dir():
        cause = "is a file, not a folder. Unpack it first" if root.exists() else "does not exist"
        raise InputError(f"The data folder {root} {cause}.\n{advice}")
    found = {key: each for key, each in scan_folder(root).items() if each.has_scans or SEG in each.files}
    if must_have_scans and not any(each.has_scans for each in found.values()):
        packed = [path.name for path in _walk(root) if is_archive(path)]
        cause = f"{abridged(packed)} is still packed" if packed else "no file is named like <case>_t1.nii.gz"
        raise InputError(f"No scans in {root}: {cause}.\n{advice}")
    return found


def try_completing(found: list[Found[Path]]) -> tuple[list[Case], list[Problem]]:
    """The cases that have one file of each kind, and what is missing or doubled in the others."""
    cases, problems = [], []
    for each in found:
        files, causes = {}, []
        for kind in (*MODALITIES, SEG):
            try:
                files[kind] = each.one(kind)
            except InputError as error:
                causes.append(str(error))
        if missing := [modality for modality in MODALITIES if modality not in each.files]:
            beside = next((f" in {paths[0].parent}" for paths in each.files.values()), "")
            causes.append(f"{each.id} has no {' or '.join(missing)} scan{beside}: add {each.id}_{missing[0]}.nii.gz.")
        problems += [Problem("unusable", cause, each.id) for cause in causes]
        if not causes:
            scans = {modality: path for modality in MODALITIES if (path := files[modality])}
            cases.append(Case(each.id, scans, files[SEG], each.channels))
    return cases, problems


def complete_cases(found: list[Found[Path]]) -> list[Case]:
    cases, problems = try_completing(found)
    refuse_cases(problems)
    return cases
