"""Tables as people's spreadsheets save them: any separator or .xlsx, a title above the header, empty rows."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from gliobench.errors import InputError
from gliobench.io.archives import Readable

MAX_BYTES = 2**26
MAX_ROWS = 100_000
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
_MAX_TITLE_ROWS = 100
_MAX_COLUMNS = 1000

_Rows = Iterator[tuple[str, list[str]]]
"""Each row's place, for errors, and its cells."""


class Line(NamedTuple):
    place: str
    """The file and line, for errors."""
    cells: dict[str, str]
    """The cells, keyed by our name for their column. A line that is cut short lacks the last ones."""
    others: list[str]
    """The non-empty cells of the columns that we do not recognise."""


def squeezed(cell: str) -> str:
    """`cell` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", cell.lower())


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe in front keeps it text."""
    return re.sub(r"^(?=[=+\-@\t\r'])", "'", cell)


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def read_table(
    file: Readable, names: Mapping[str, str], is_header: Callable[[set[str]], bool], expected: str
) -> tuple[list[str], list[Line]]:
    """The known columns, and the lines below the header. `names` maps each `squeezed` title to our column name."""

    def known(header: list[str]) -> dict[int, str]:
        return {index: names[squeezed(cell)] for index, cell in enumerate(header) if squeezed(cell) in names}

    (place, header), *rows = read_cells(file, lambda header: is_header(set(known(header).values())), expected)
    columns = known(header)
    if len(set(columns.values())) < len(columns):
        raise InputError(f"{place}: two columns mean the same. Keep one of each.")
    return list(columns.values()), [_line(place, cells, columns) for place, cells in rows]


def read_cells(file: Readable, is_header: Callable[[list[str]], bool], expected: str) -> list[tuple[str, list[str]]]:
    """The header and the non-empty rows below it, each with its place in the file."""
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if file.name.lower().endswith((".xls", ".ods")):
        raise InputError(f"Cannot read the format of {file}. Save it as .xlsx or as 'CSV UTF-8'.")
    is_workbook, tables = file.name.lower().endswith((".xlsx", ".xlsm")), []
    if len(content) > MAX_BYTES or (content.count(b"\n") > MAX_ROWS and not is_workbook):
        raise _past_limit(file)
    try:
        for rows in _worksheets(file, content) if is_workbook else _by_separator(file, content):
            if header := next((row for row in islice(rows, _MAX_TITLE_ROWS) if is_header(row[1])), None):
                tables.append([header, *(row for row in rows if any(row[1]) and row[1] != header[1])])
                if not is_workbook:
                    break
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {file}: {error}. Save it as 'CSV UTF-8'.") from None
    if not tables:
        raise InputError(f"{file} has no header with {expected}.")
    if len(tables) > 1:
        raise InputError(f"Both {tables[0][0][0]} and {tables[1][0][0]} start such a table. Keep it on one sheet.")
    return tables[0]


def _by_separator(file: Readable, content: bytes) -> Iterator[_Rows]:
    text = content.decode("utf-8-sig")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        yield ((f"{file}, line {reader.line_num}", [cell.strip() for cell in cells]) for cells in reader)


def _worksheets(file: Readable, content: bytes) -> Iterator[_Rows]:
    from openpyxl import load_workbook  # few commands meet a workbook

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_BYTES:
            raise _past_limit(file)
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            workbook = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {}
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                sheets[sheet.title] = [
                    ["" if cell is None else str(cell).strip() for cell in row[:_MAX_COLUMNS]]
                    for row in islice(sheet.iter_rows(values_only=True), MAX_ROWS + 1)
                ]
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError):
        raise InputError(
            f"{file} is damaged, has a password, or is no Excel workbook. Save it as 'CSV UTF-8'."
        ) from None
    for title, rows in sheets.items():
        if len(rows) > MAX_ROWS and any(rows[-1]):
            raise _past_limit(file)
        yield ((f"{file}, sheet {title}, line {number}", cells) for number, cells in enumerate(rows, 1))


def _past_limit(file: Readable) -> InputError:
    return InputError(f"{file} is past the limit of {MAX_ROWS:,} rows or {MAX_BYTES // 2**20} MiB.")


def _line(place: str, cells: list[str], columns: dict[int, str]) -> Line:
    known = {columns[index]: cell for index, cell in enumerate(cells) if index in columns}
    return Line(place, known, [cell for index, cell in enumerate(cells) if cell and index not in columns])
