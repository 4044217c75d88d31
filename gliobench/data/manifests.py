"""A cohort's optional table of its cases: their files, their patients, their groups and their parts."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

from gliobench.config.labels import MODALITIES, MODALITY_NAMES
from gliobench.config.visits import patient_of_visit
from gliobench.data.discovery import CaseFiles
from gliobench.data.file_names import SEG
from gliobench.errors import InputError, abridged
from gliobench.io.spreadsheets import TABLE_SUFFIXES, read_cells, squeezed

Part = Literal["train", "val", "test"]
PARTS: tuple[Part, ...] = get_args(Part)

_PART_NAMES: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}
_FILE_COLUMNS = {**MODALITY_NAMES, **dict.fromkeys(("seg", "label", "labels", "mask", "segmentation"), SEG)}
_COLUMNS = {
    **{title + ending: kind for title, kind in _FILE_COLUMNS.items() for ending in ("", "path", "file")},
    **dict.fromkeys(("case", "caseid", "id"), "case"),
    **dict.fromkeys(("patient", "patientid", "subject", "subjectid"), "patient"),
    **dict.fromkeys(("part", "split"), "part"),
    "group": "group",
}
# Read only where the table has none of the titles above for the same thing.
_OTHER_PATIENT_TITLES = re.compile(
    r"(patients?|pat|pt|subject|subj|participant|person)(id|no|nr|num|number|code|name)?|pid|mrn|medicalrecord(no|number)"
)
_OTHER_PART_TITLES = {"set", "subset", "partition"}


@dataclass(frozen=True)
class Manifest:
    """The columns of the table, each keyed by case. A mapping is empty if its column, or the whole table, is absent."""

    file: Path | None = None
    cases: dict[str, CaseFiles[Path]] = field(default_factory=dict)
    """By the ID in lower case, with the files that the table names."""
    patients: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    parts: dict[str, Part] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict, compare=False)
    """The title of each column that was read, by our name for it."""
    unread: dict[str, dict[str, str]] = field(default_factory=dict, compare=False)
    """The other columns by their title."""

    def describe(self) -> str:
        read = [name if squeezed(title) == name else f"{title} as {name}" for name, title in self.titles.items()]
        unread = f"; not used: {abridged(list(self.unread))}" if self.unread else ""
        return f"{self.file}, with the columns {', '.join(read)}{unread}"


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and path.is_file()


def find_manifest(data: Path) -> Manifest:
    """`data` itself if it is a table, or the table called `manifest` in it."""
    if is_table(data):
        return read_manifest(data)
    files = sorted(data.iterdir()) if data.is_dir() else []
    # Windows hides endings, so `manifest.csv.xlsx` is common. TCIA's downloads bring a `manifest.txt` of their own.
    named = [path for path in files if path.name.lower().startswith("manifest.") and is_table(path)]
    named = [path for path in named if path.suffix.lower() != ".txt" or _is_manifest(path)]
    manifests = [read_manifest(path) for path in named]
    if any(replace(manifest, file=named[0]) != manifests[0] for manifest in manifests):
        raise InputError(
            f"{data} has manifests that differ: {abridged([path.name for path in named])}. Give one as --data."
        )
    return manifests[0] if manifests else Manifest()


def _is_manifest(file: Path) -> bool:
    try:
        return bool(_read_cells(file))
    except InputError:
        return False


def _read_cells(file: Path) -> list[tuple[str, list[str]]]:
    def is_header(cells: list[str]) -> bool:
        # Split at the wrong separator, a whole header is one cell, which is not the title of the column of cases.
        return "case" in (_COLUMNS.get(squeezed(cell)) for cell in cells) and sum(map(bool, cells)) > 1

    return read_cells(
        file, is_header, f"the column 'case', and one of: patient, group, part, {', '.join(MODALITIES)}, seg"
    )


def read_manifest(file: Path) -> Manifest:
    (place, header), *rows = _read_cells(file)
    width = max(len(cells) for _, cells in [(place, header), *rows])
    header, rows = (
        header + [""] * (width - len(header)),
        [(line, cells + [""] * (width - len(cells))) for line, cells in rows],
    )
    columns = _choose_columns(place, header, [cells for _, cells in rows])
    manifest = Manifest(file, titles={name: header[index] for name, index in columns.items()})
    for line, cells in rows:
        if any(cells[index] for index in columns.values()):
            case = _add_line(manifest, line, {name: cells[index] for name, index in columns.items()}, file.parent)
            for index, cell in enumerate(cells):
                if cell and index not in columns.values():
                    manifest.unread.setdefault(header[index] or f"column {index + 1}", {})[case] = _canonical(cell)
    if not manifest.cases:
        raise InputError(f"{file} lists no cases.")
    return manifest


def _choose_columns(place: str, header: list[str], rows: list[list[str]]) -> dict[str, int]:
    """The index of each column to read, by our name for it."""
    titles = [squeezed(title) for title in header]
    values = [{squeezed(cells[index]) for cells in rows} - {""} for index in range(len(header))]
    candidates: dict[str, list[int]] = {}
    for index, title in enumerate(titles):
        if title in _COLUMNS:
            candidates.setdefault(_COLUMNS[title], []).append(index)
    others = [index for index, title in enumerate(titles) if title not in _COLUMNS]
    candidates.setdefault("patient", [index for index in others if _OTHER_PATIENT_TITLES.fullmatch(titles[index])])
    candidates.setdefault("part", [index for index in others if _holds_parts(titles[index], values[index])])
    for name, indices in candidates.items():
        if len(indices) > 1:
            first, second = (header[index] for index in indices[:2])
            raise InputError(
                f"{place}: two columns mean the same, '{first}' and '{second}'. Call the right one '{name}', and "
                "rename or remove the other."
            )
    return {name: indices[0] for name, indices in candidates.items() if indices}


def _holds_parts(title: str, values: set[str]) -> bool:
    parts = {_PART_NAMES[value] for value in values if value in _PART_NAMES}
    return bool(parts) if title in _OTHER_PART_TITLES else len(parts) > 1 and values <= _PART_NAMES.keys()


def _canonical(name: str) -> str:
    """Normalise case, spacing and Unicode, so that two spellings of one patient cannot end up in different parts."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _add_line(manifest: Manifest, place: str, cells: dict[str, str], folder: Path) -> str:
    """Returns the line's case."""
    case = cells["case"]
    if patient_of_visit(case):
        case = case.replace("/", "_")
    # A merged cell leaves the lines below it blank. Treating those as other patients could leak a patient into test.
    if blank := [column for column in ("case", "patient", "part") if cells.get(column, column).lower() in _NO_VALUE]:
        raise InputError(f"{place} has no {blank[0]}. Fill it in on every line, or remove the line or column.")
    if case.startswith(".") or not case.isprintable() or set(case) & set("/\\") or len(case.encode()) > 200:
        raise InputError(f"{place}: the case {case!r} cannot be part of a file's name. Choose a simpler ID.")
    if case.lower() in manifest.cases:
        raise InputError(f"{place}: the case {case} is listed twice.")

    paths = {kind: cells[kind].replace("\\", "/") for kind in (*MODALITIES, SEG) if cells.get(kind)}
    manifest.cases[case.lower()] = CaseFiles(case, {kind: [folder / path] for kind, path in paths.items()})
    if "patient" in cells:
        manifest.patients[case] = _canonical(cells["patient"])
    if "group" in cells:
        manifest.groups[case] = _canonical(cells["group"])
    if "part" in cells:
        if cells["part"].lower() not in _PART_NAMES:
            raise InputError(f"{place}: the part is '{cells['part']}'. Expected {abridged(PARTS)}.")
        manifest.parts[case] = _PART_NAMES[cells["part"].lower()]
    return case
