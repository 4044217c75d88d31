"""A sweep's results as a paper shows them: a main table, and the published figures in a table of their own."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from gliobench.io.files import write_atomically
from gliobench.reporting.latex import fitted, latex_prose
from gliobench.reporting.main_table import MainTable
from gliobench.reporting.phrases import listed
from gliobench.reporting.text_tables import TextTable, export_suffix, export_tables, markdown_text
from gliobench.sweeping.summary import SweepTable

_PUBLISHED = "Published figures are the authors' own. They were scored on different cases from the measured ones."
_LETTERS_ACROSS = 90

_Item = MainTable | tuple[str, TextTable | None]


def shown_tables(tables: Mapping[str, SweepTable]) -> Iterator[tuple[str, TextTable | None]]:
    """Each caption with its table, for a terminal."""
    for item in _items(tables, ratio_decimals=4):
        if isinstance(item, MainTable):
            yield (
                " ".join([item.caption.replace(" Bold is the best mean.", ""), *item.study.caveats]),
                item.text_table(),
            )
        else:
            yield item


def export_sweep(tables: Mapping[str, SweepTable], file: Path) -> None:
    """A CSV file is for programs, and keeps every column in one table."""
    if (suffix := export_suffix(file)) == ".csv":
        export_tables(tables, file)
        return
    items = _items(tables, ratio_decimals=3)
    stem = "".join(char if char.isascii() and char.isalnum() else "-" for char in file.stem)
    texts = (
        _latex(item, f"{stem}-{number}") if suffix == ".tex" else _markdown(item)
        for number, item in enumerate(items, start=1)
    )
    write_atomically(file, "\n".join(texts))


def _items(tables: Mapping[str, SweepTable], ratio_decimals: int) -> Iterator[_Item]:
    for title, table in tables.items():
        studies = table.studies(title)
        yield from (MainTable(study, ratio_decimals) for study in studies)
        if not studies:
            yield f"{title}. Not run: {listed(table.unfinished())}.", None
        if published := table.published:
            yield f"{title}. {_PUBLISHED}", published


def _markdown(item: _Item) -> str:
    if isinstance(item, MainTable):
        return item.markdown()
    caption, table = item
    return f"Table: {markdown_text(caption)}\n" + (f"\n{table.markdown()}\n" if table else "")


def _latex(item: _Item, label: str) -> str:
    if isinstance(item, MainTable):
        return item.latex(label)
    caption, table = item
    body = fitted([part.latex() for part in table.split(_LETTERS_ACROSS)], r"0.75\textheight") if table else ""
    opening = f"\\begin{{table*}}[tp]\n\\centering\\sloppy\n\\caption{{{latex_prose(caption)}}}\n"
    return f"{opening}\\smallskip\\footnotesize\n{body}\\end{{table*}}\n"
