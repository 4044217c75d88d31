"""CSV files as people's spreadsheets save them: any separator, a title above the header, empty rows."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from gliobench.errors import InputError
from gliobench.io.archives import Readable

MAX_BYTES = 2**26
MAX_ROWS = 100_000
_MAX_TITLE_ROWS = 100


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
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES or content.count(b"\n") > MAX_ROWS:
        raise InputError(f"{file} is past the limit of {MAX_ROWS:,} rows or {MAX_BYTES // 2**20} MiB.")
    try:
        text = content.decode("utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            rows = ((f"{file}, line {reader.line_num}", [cell.strip() for cell in cells]) for cells in reader)
            for _, (place, header) in zip(range(_MAX_TITLE_ROWS), rows, strict=False):
                columns = {index: names[squeezed(cell)] for index, cell in enumerate(header) if squeezed(cell) in names}
                if not is_header(set(columns.values())):
                    continue
                if len(set(columns.values())) < len(columns):
                    raise InputError(f"{place}: two columns mean the same. Keep one of each.")
                lines = [_line(place, cells, columns) for place, cells in rows if any(cells) and cells != header]
                return list(columns.values()), lines
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {file}: {error}. Save it as 'CSV UTF-8'.") from None
    raise InputError(f"{file} has no header with {expected}.")


def _line(place: str, cells: list[str], columns: dict[int, str]) -> Line:
    known = {columns[index]: cell for index, cell in enumerate(cells) if index in columns}
    return Line(place, known, [cell for index, cell in enumerate(cells) if cell and index not in columns])
