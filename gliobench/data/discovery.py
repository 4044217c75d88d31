"""Finding cases in a folder, whatever its layout: a file's name gives its case and its modality."""

import glob
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path, PurePath
from typing import Generic, NamedTuple, TypeVar

from gliobench.config.labels import MODALITIES
from gliobench.data.dataset_json import described_channels
from gliobench.data.file_names import MAP, NIFTI, SEG, may_be_tumour_labels, read_name
from gliobench.data.problems import Problem, refuse_cases
from gliobench.errors import InputError, abridged, counted
from gliobench.io.archives import ArchivedFile, Readable, files_in_archive, is_archive
from gliobench.io.files import file_digest
from gliobench.io.foreign_formats import foreign_formats_among
from gliobench.io.nifti import Volume, read_volumes

F = TypeVar("F", Path, ArchivedFile)
LabelMaps = dict[str, tuple[str, Readable]]
"""Each case's ID and file, by the ID in lower case."""

MANIFEST_ADVICE = "For files named in any other way, list them in a manifest (docs/data.md), and give that as --data."

_MOST_FILES_FOR_A_HINT = 10_000
_NNUNET_FOLDER = re.compile(r"(images|labels)T[rs]", re.IGNORECASE)
_NNUNET_CHANNEL_FILE = re.compile(r"(?P<case>.+)_000(?P<channel>[0-3])")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    id: str
    scans: dict[str, Path]
    """By modality, in the order of `MODALITIES`."""
    label: Path | None
    channels: dict[str, int]
    """Each modality's channel, if one 4-D file holds them all."""

    def read(self, modality: str, reader: Callable[[Path, int], list[Volume]] = read_volumes) -> Volume:
        stacked = modality in self.channels
        return reader(self.scans[modality], len(MODALITIES) if stacked else 1)[self.channels.get(modality, 0)]


@dataclass
class CaseFiles(Generic[F]):
    """The files named after one case, by kind. Some kinds may be missing, and some duplicated."""

    id: str
    files: dict[str, list[F]] = field(default_factory=dict)
    channels: dict[str, int] = field(default_factory=dict)

    @property
    def has_scans(self) -> bool:
        return any(modality in self.files for modality in MODALITIES)

    def single_file(self, *kinds: str) -> F | None:
        """The one file of these kinds, if any. Identical copies, as left by overlapping archives, count as one."""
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
    """The channel of this modality, if the file holds all four."""


def _entries(path: PurePath, file: F, channels: tuple[int, ...] | None) -> list[_Entry[F]]:
    """The case and kinds that a file's name stands for. `channels` come from its `dataset.json`, if it has one."""
    if channels is None:
        return [_Entry(*named, file)] if (named := read_name(path)) else []
    nifti = NIFTI.fullmatch(path.name)
    if nifti is None:
        return []
    if path.parent.name.lower().startswith("labels"):
        return [_Entry(nifti["stem"], SEG, file)]
    if numbered := _NNUNET_CHANNEL_FILE.fullmatch(nifti["stem"]):
        return [_Entry(numbered["case"], MODALITIES[channels.index(int(numbered["channel"]))], file)]
    return [
        _Entry(nifti["stem"], modality, file, channel) for modality, channel in zip(MODALITIES, channels, strict=True)
    ]


def _by_case(
    files: Iterable[tuple[PurePath, F]], channels_of: Callable[[PurePath], tuple[int, ...] | None] = lambda _: None
) -> dict[str, CaseFiles[F]]:
    """Group (path, file) pairs by the case that the path names. The keys are the sorted case IDs in lower case."""
    by_folder: dict[PurePath, list[_Entry[F]]] = defaultdict(list)
    for path, file in files:
        # Some downloads unpack X_flair.nii as a folder, with one arbitrarily named file inside.
        named = path.parent if NIFTI.fullmatch(path.parent.name) and NIFTI.fullmatch(path.name) else path
        by_folder[named.parent] += _entries(named, file, channels_of(named.parent))

    found: dict[str, CaseFiles[F]] = {}
    for entries in by_folder.values():
        for case, kind, file, channel in _adopt_misnamed_label(entries):
            case_files = found.setdefault(case.lower(), CaseFiles(case))
            case_files.files.setdefault(kind, []).append(file)
            if channel is not None:
                case_files.channels[kind] = channel
    return dict(sorted(found.items()))


def _adopt_misnamed_label(entries: list[_Entry[F]]) -> list[_Entry[F]]:
    """In a single case's folder without a label, the one other file with `seg` in its name is taken as the label."""
    cases = {entry.case.lower(): entry.case for entry in entries if entry.kind in MODALITIES}
    if len(cases) != 1 or any(entry.kind == SEG and entry.case.lower() in cases for entry in entries):
        return entries
    ((key, case),) = cases.items()
    others = (entry for entry in entries if entry.kind not in MODALITIES)
    labels = [entry for entry in others if may_be_tumour_labels(entry.file.name.lower().removeprefix(key))]
    if len(labels) != 1:
        return entries
    log.warning(f"Taking {labels[0].file.name} as the label map of {case}: no other file beside its scans could be.")
    return [_Entry(case, SEG, entry.file) if entry is labels[0] else entry for entry in entries]


def _without_by_products(found: dict[str, CaseFiles[F]]) -> dict[str, CaseFiles[F]]:
    """A file like `X_brain_seg` or `X_registered_t1` belongs to the case X, and is no case `X_brain` of its own."""

    def belongs_to_another(key: str) -> bool:
        owners = (key[: separator.start()] for separator in re.finditer(r"[_-](?=[a-z])", key))
        is_fragment = len(found[key].files.keys() & set(MODALITIES)) < 2
        return is_fragment and any(owner in found and found[owner].has_scans for owner in owners)

    by_products = {key for key in found if belongs_to_another(key)}
    if names := [files[0].name for key in sorted(by_products) for files in found[key].files.values()]:
        log.info(f"Not using {counted(len(names), 'other file')} of these cases: {abridged(names, most=3)}.")
    return {key: case for key, case in found.items() if key not in by_products}


def scan_folder(root: Path, with_scans: bool = True) -> dict[str, CaseFiles[Path]]:
    @cache
    def channels_of(folder: PurePath) -> tuple[int, ...] | None:
        description = Path(folder.parent, "dataset.json")
        if not (_NNUNET_FOLDER.fullmatch(folder.name) and description.is_file()):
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
        visible = ((member.path, member) for member in members if not member.name.startswith("."))
        maps = _label_maps(_by_case(visible)) or _label_maps(scan_folder(root, with_scans=False))
        if not maps:
            formats = foreign_formats_among(_walk(root) if root.is_dir() else [root])
            raise InputError(f"No label maps in {root}. Expected .nii.gz or .nii files.{formats}")
        yield maps


def _label_maps(found: dict[str, CaseFiles[F]]) -> LabelMaps:
    if any(case.has_scans and SEG in case.files for case in found.values()):  # a data set, which has other images too
        found = {key: case for key, case in _without_by_products(found).items() if case.has_scans or SEG in case.files}
    return {key: (case.id, file) for key, case in found.items() if (file := case.single_file(SEG, MAP))}


def _walk(root: Path, with_dicom_trees: bool = False) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list the folder {error.filename}: {error.strerror}.")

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
            if not name.startswith((".", "lost+found")) and (with_dicom_trees or not name.lower().endswith("_dcm"))
        )
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def find_scanned(root: Path, advice: str, must_have_scans: bool = True) -> dict[str, CaseFiles[Path]]:
    """Every case with a scan or a reference map under `root`. `advice` follows the error if there is none."""
    if not root.is_dir():
        cause = "is a file, not a folder. Unpack it first" if root.exists() else "does not exist"
        raise InputError(f"The data folder {root} {cause}.\n{advice}")
    found = {key: case for key, case in scan_folder(root).items() if case.has_scans or SEG in case.files}
    if must_have_scans and not any(case.has_scans for case in found.values()):
        files = list(islice(_walk(root, with_dicom_trees=True), _MOST_FILES_FOR_A_HINT))
        if packed := [path.name for path in files if is_archive(path)]:
            raise InputError(f"No scans in {root}: {abridged(packed)} is still packed.\n{advice}")
        hint = foreign_formats_among(files) or f"\n{MANIFEST_ADVICE}"
        raise InputError(f"No scans in {root}: no file is named like <case>_t1.nii.gz.{hint}\n{advice}")
    return _without_by_products(found)


def formats_in(root: Path) -> str:
    """Lines that name the other image formats under `root`, for a message that says that files are missing."""
    return foreign_formats_among(islice(_walk(root), _MOST_FILES_FOR_A_HINT))


def try_completing(
    found: list[CaseFiles[Path]], modalities: Sequence[str] = MODALITIES
) -> tuple[list[Case], list[Problem]]:
    """The cases that have one file of each kind, and what is missing or duplicated in the others."""
    cases, problems = [], []
    for case in found:
        files, causes = {}, []
        for kind in (*modalities, SEG):
            try:
                files[kind] = case.single_file(kind)
            except InputError as error:
                causes.append(str(error))
        if missing := [modality for modality in modalities if modality not in case.files]:
            causes.append(_missing_scans(case, missing))
        problems += [Problem("unusable", cause, case.id) for cause in causes]
        if not causes:
            scans = {modality: path for modality in modalities if (path := files[modality])}
            cases.append(Case(case.id, scans, files[SEG], case.channels))
    if problems and not cases:  # then the layout is at fault, more likely than every case
        problems.insert(0, Problem("unusable", f"No case is complete. {MANIFEST_ADVICE}", "layout"))
    return cases, problems


def _missing_scans(case: CaseFiles[Path], missing: list[str]) -> str:
    folder = next((paths[0].parent for paths in case.files.values()), None)
    location = f" in {folder}" if folder else ""
    formats = foreign_formats_among(sorted(folder.glob(f"{glob.escape(case.id)}*"))) if folder else ""
    return f"{case.id} has no {' or '.join(missing)} scan{location}: add {case.id}_{missing[0]}.nii.gz.{formats}"


def complete_cases(found: list[CaseFiles[Path]], modalities: Sequence[str] = MODALITIES) -> list[Case]:
    """Cases with just the scans of `modalities`. The cache holds zeros for any other."""
    cases, problems = try_completing(found, modalities)
    refuse_cases(problems)
    return cases
