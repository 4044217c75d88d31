"""`volumes.csv`: the volume of each predicted region, a row per case."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import KNOWN_REGIONS, Anatomy
from gliobench.data.boxes import bounding_box
from gliobench.errors import InputError
from gliobench.io.files import write_atomically
from gliobench.io.locks import leased
from gliobench.io.nifti import Geometry
from gliobench.io.spreadsheets import as_text, to_csv

VOLUMES_FILE = "volumes.csv"

_VOLUME_COLUMNS = {f"{region}_ml" for region in KNOWN_REGIONS}


def volumes_ml(tissues: Array, geometry: Geometry, anatomy: Anatomy) -> dict[str, float]:
    """By region, for `tissues` on the grid of `geometry`."""
    axes = geometry.affine[:3, :3]
    shear = abs(np.linalg.det(axes / np.linalg.norm(axes, axis=0)))  # 1 where the axes are at right angles
    voxel_ml, tumour = float(geometry.spacing_mm.prod() * shear) / 1000, tissues[bounding_box(tissues).slices]
    return {
        region: int(np.count_nonzero(np.isin(tumour, anatomy.tissues_of(region)))) * voxel_ml
        for region in anatomy.regions
    }


def record_volumes(path: Path, case: str, volumes: Mapping[str, float]) -> None:
    """Set the volumes of one case. Other rows, and columns that the user has added, stay."""
    with leased(path.with_name(f".{path.name}.lease")):  # several commands may predict into one folder
        columns, rows = read_volumes_table(path)
        cells = {"case": as_text(case)} | {f"{region}_ml": f"{ml:.3f}" for region, ml in volumes.items()}
        own_rows = [row for row in rows if row["case"].strip() in (case, cells["case"])]
        for row in own_rows:
            row |= {column: "" for column in columns if column in _VOLUME_COLUMNS} | cells
        if not own_rows:
            rows.append(cells)
        columns = list(dict.fromkeys([*columns, *cells]))
        write_atomically(path, to_csv([columns, *([row.get(column, "") for column in columns] for row in rows)]))


def read_volumes_table(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    """The columns and rows, also after a spreadsheet has saved them. A file that would lose anything is refused."""
    try:
        text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
        if not text.strip():
            return [], []
        for delimiter in ",;\t|":
            lines = [cells for cells in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if any(cells)]
            columns = [title.strip() for title in lines[0]] if lines else []
            is_ours = "case" in columns and not _VOLUME_COLUMNS.isdisjoint(columns)
            if is_ours and len(set(columns)) == len(columns) and not any(any(line[len(columns) :]) for line in lines):
                return columns, [_row(columns, cells) for cells in lines[1:]]
    except (UnicodeDecodeError, csv.Error):
        pass
    raise InputError(
        f"{path} is not a table that rows can be added to: UTF-8, with the header case,wt_ml,... on its first line.\n"
        "Move it away, or give another --out."
    )


def _row(columns: list[str], cells: list[str]) -> dict[str, str]:
    row = dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
    return {column: cell.replace(",", ".") if column in _VOLUME_COLUMNS else cell for column, cell in row.items()}
