"""A cohort's optional table of its cases: their files, their patients, their groups and their parts."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from gliobench.config.labels import MODALITIES, MODALITY_NAMES
from gliobench.data.discovery import SEG, CaseFiles
from gliobench.errors import InputError, abridged
from gliobench.io.spreadsheets import Line, read_table

Part = Literal["train", "val", "test"]
PARTS: tuple[Part, ...] = get_args(Part)

_PART_NAMES: dict[str, Part] = {
    **{part: part for part in PARTS},
    "training": "train",
    "validation": "val",
    "testing": "test",
}
_FILE_COLUMNS = {**MODALITY_NAMES, **dict.fromkeys(("seg", "label", "labels", "mask", "segmentation"), SEG)}
_COLUMNS = {
    **{title + ending: kind for title, kind in _FILE_COLUMNS.items() for ending in ("", "path", "file")},
    **dict.fromkeys(("case", "caseid", "id"), "case"),
    **dict.fromkeys(("patient", "patientid", "subject", "subjectid"), "patient"),
    **dict.fromkeys(("part", "split"), "part"),
    "group": "group",
}


@dataclass(frozen=True)
class Manifest:
    """The columns of the table, each keyed by case. A mapping is empty if its column, or the whole table, is absent."""

    file: Path | None = None
    cases: dict[str, CaseFiles[Path]] = field(default_factory=dict)
    """By the ID in lower case, with the files that the table names."""
    patients: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    parts: dict[str, Part] = field(default_factory=dict)


def find_manifest(data: Path) -> Manifest:
    """`data` itself if it is a CSV file, or the `manifest.csv` in it."""
    if data.is_file() and data.suffix.lower() == ".csv":
        return read_manifest(data)
    named = [path for path in data.iterdir() if path.name.lower() == "manifest.csv"] if data.is_dir() else []
    return read_manifest(named[0]) if named else Manifest()


def read_manifest(file: Path) -> Manifest:
    expected = f"the column 'case', and one of: patient, group, part, {', '.join(MODALITIES)}, seg"
    columns, lines = read_table(file, _COLUMNS, lambda names: "case" in names and len(names) > 1, expected)
    manifest = Manifest(file)
    for line in lines:
        if any(line.cells.values()):
            _add_line(manifest, line, columns, file.parent)
    if not manifest.cases:
        raise InputError(f"{file} lists no cases.")
    return manifest


def _canonical(name: str) -> str:
    """Normalise case, spacing and Unicode, so that two spellings of one patient cannot end up in different parts."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _add_line(manifest: Manifest, line: Line, columns: list[str], folder: Path) -> None:
    cells = dict.fromkeys(columns, "") | line.cells
    case = cells["case"]
    # A merged cell leaves the lines below it blank. Treating those as other patients could leak a patient into test.
    if blank := [column for column in ("case", "patient", "part") if cells.get(column) == ""]:
        raise InputError(f"{line.place} has no {blank[0]}. Fill it in on every line, or remove the line or column.")
    if case.startswith(".") or not case.isprintable() or set(case) & set("/\\") or len(case.encode()) > 200:
        raise InputError(f"{line.place}: the case {case!r} cannot be part of a file's name. Choose a simpler ID.")
    if case.lower() in manifest.cases:
        raise InputError(f"{line.place}: the case {case} is listed twice.")

    paths = {kind: cells[kind].replace("\\", "/") for kind in (*MODALITIES, SEG) if cells.get(kind)}
    manifest.cases[case.lower()] = CaseFiles(case, {kind: [folder / path] for kind, path in paths.items()})
    if "patient" in cells:
        manifest.patients[case] = _canonical(cells["patient"])
    if "group" in cells:
        manifest.groups[case] = _canonical(cells["group"])
    if "part" in cells:
        if cells["part"].lower() not in _PART_NAMES:
            raise InputError(f"{line.place}: the part is '{cells['part']}'. Expected {abridged(PARTS)}.")
        manifest.parts[case] = _PART_NAMES[cells["part"].lower()]
