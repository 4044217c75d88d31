"""Tables of text, as Markdown, CSV or LaTeX. Cells are escaped, so that none acts as markup or as a formula."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

from gliobench.errors import InputError
from gliobench.io.files import PathLike, write_atomically
from gliobench.io.spreadsheets import as_text, to_csv
from gliobench.reporting.latex import latex_text

BLANK = "-"
SUFFIXES = (".csv", ".tex", ".md")

_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?")


class Link(str):
    """In Markdown, a cell that leads to the page of this name."""


class Bold(str):
    """In Markdown and HTML, a cell in bold."""


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    rows: list[list[str]]
    """An empty string marks a missing value."""

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, str]]) -> Self:
        """Build a table from rows that map column titles to cells. Empty columns are left out."""
        listed = list(rows)
        titles: list[str] = []
        for row in sorted(listed, key=len, reverse=True):
            for before, title in pairwise([None, *row]):
                if title and title not in titles:
                    titles.insert(titles.index(before) + 1 if before else len(titles), title)
        header = [title for title in titles if any(row.get(title) for row in listed)]
        return cls(header, [[row.get(title, "") for title in header] for row in listed])

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether its cells start with a number."""
        return [all(_NUMBER.match(cell) for cell in column if cell) for column in zip(*self.rows, strict=True)]

    @property
    def shown(self) -> list[list[str]]:
        return [[cell or BLANK for cell in row] for row in self.rows]

    def only(self, titles: Iterable[str]) -> "TextTable":
        positions = [self.header.index(title) for title in titles]
        header, *rows = ([row[position] for position in positions] for row in [self.header, *self.rows])
        return TextTable(header, rows)

    def without(self, titles: Container[str]) -> "TextTable":
        return self.only(title for title in self.header if title not in titles)

    def split(self, letters: int) -> list["TextTable"]:
        """Tables of about this width at most, which all start with the first column. Titles are taken to wrap."""
        widths = {
            title: 3 + max(map(len, [*title.split(), *cells]))
            for title, *cells in zip(self.header, *self.rows, strict=True)
        }
        first, *others = self.header
        parts: list[list[str]] = [[]]
        for title in others:
            if parts[-1] and sum(widths[name] for name in (first, *parts[-1], title)) > letters:
                parts.append([])
            parts[-1].append(title)
        return [self.only([first, *titles]) for titles in parts]

    def markdown(self) -> str:
        rule = ["---:" if numeric else "---" for numeric in self.numeric]
        title, *rows = ([_markdown_cell(cell) for cell in row] for row in [self.header, *self.shown])
        return "\n".join(f"| {' | '.join(cells)} |" for cells in [title, rule, *rows])

    def csv(self) -> str:
        rows = [self.header, *self.rows]
        return to_csv([cell if _NUMBER.fullmatch(cell) else as_text(cell) for cell in row] for row in rows)

    def latex(self) -> str:
        """A `tabular`, for the package booktabs."""
        title, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in [self.header, *self.shown])
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", title, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def export(self, file: PathLike) -> None:
        """Write the table in the format that the file's suffix names."""
        texts = (self.csv(), self.latex(), self.markdown() + "\n")
        write_atomically(Path(file), texts[SUFFIXES.index(export_suffix(file))])


def stacked(tables: Mapping[str, TextTable], heading: str) -> TextTable:
    """`tables` as one table. If there are several, an added first column holds their titles."""
    return TextTable.of(
        {heading: title if len(tables) > 1 else ""} | dict(zip(table.header, row, strict=True))
        for title, table in tables.items()
        for row in table.rows
    )


def export_tables(tables: Mapping[str, TextTable], file: PathLike) -> None:
    stacked(tables, "Table").export(file)


def export_suffix(file: PathLike) -> str:
    if (suffix := Path(file).suffix.lower()) not in SUFFIXES:
        raise InputError(f"Cannot export to {file}. Give a name that ends in {', '.join(SUFFIXES)}.")
    return suffix


def markdown_text(value: str) -> str:
    """`value` on one line, with nothing in it that Markdown or HTML would act on."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", " ".join(value.split()))


def _markdown_cell(cell: str) -> str:
    if isinstance(cell, Bold):
        return f"**{markdown_text(cell)}**"
    return f"[{markdown_text(cell)}]({cell}.md)" if isinstance(cell, Link) else markdown_text(cell)


def _latex_cell(cell: str) -> str:
    if cell.startswith("-") and _NUMBER.fullmatch(cell):
        return f"$-${cell[1:]}"
    return latex_text(cell)
