"""Other people's splits: nnU-Net's `splits_final.json`, MONAI's data lists, tables and plain lists of cases."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gliobench.config.texts import texts_in
from gliobench.data.case_names import CaseNames
from gliobench.data.manifests import PARTS, Part
from gliobench.errors import InputError
from gliobench.io.spreadsheets import MAX_BYTES, read_cells, squeezed

_PART_WORDS: dict[Part, str] = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}
_CASE_TITLE = re.compile(r"(case|brats\d*|scan|image|file)?(ids?|names?)|cases?")
_FILE_TITLE = re.compile(r"(images?|img|labels?|seg|mask|t1|t1ce?|t2|flair)(path|file)?|path|file")
_PATIENT_TITLE = re.compile(r"(brats\d*)?(patient|subject)(s|ids?)?")
_PART_TITLE = re.compile(r"part|split|set|subset|partition|phase")
_FOLD_TITLE = re.compile(r"(k|cv|test|val)?fold(id|no|number)?")
_FOLD_NUMBER = re.compile(r"(?:fold|split)?[ _-]?(\d{1,4})(?:[.,]0+)?", re.IGNORECASE)
_NEVER_HELD_OUT = -1  # as a fold's number, in MONAI and in scikit-learn
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".npy", ".npz", ".joblib")


class FoldCases(NamedTuple):
    """The case IDs of each part. nnU-Net and MONAI call the held-out fold `val`, and may have no `test`."""

    number: int
    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]


class SplitFile(NamedTuple):
    folds: list[FoldCases]
    unknown: list[str]
    """The names, as written, that stand for no known case. They are in no fold, and could be anybody's scans."""


class _Entry(NamedTuple):
    place: str
    names: list[str]
    """Whatever names one case: its ID, or the paths of its files."""
    part: Part | None
    fold: int | None
    is_of_one_fold: bool = False
    """Whether its whole file describes just that fold."""


def read_split(files: Path | Sequence[Path], names: CaseNames | None = None) -> SplitFile:
    """The folds in a file, or in several that make one split, as `train.txt` and `test.txt` do.

    Cases are spelt as `names` spells them. By default it knows only the cases of public cohorts.
    """
    names = names or CaseNames()
    by_case, unknown = list[tuple[str, _Entry]](), dict[str, None]()
    for file in [files] if isinstance(files, Path) else files:
        entries = _entries_of(file, names)
        if not entries:
            raise InputError(f"{file} lists no cases under train, val or test, or in folds.")
        for entry in entries:
            cases = dict.fromkeys(case for name in entry.names for case in names.cases_in(name))
            by_case += [(case, entry) for case in cases]
            if not cases:
                unknown[entry.names[0]] = None
    return SplitFile(_folds(by_case), list(unknown))


def _folds(by_case: list[tuple[str, _Entry]]) -> list[FoldCases]:
    """A fold's number may mean "has this part in that fold", as in nnU-Net, or "is held out in it", as in MONAI."""
    numbered = [(case, entry) for case, entry in by_case if entry.fold not in (None, _NEVER_HELD_OUT)]
    numbers = sorted({entry.fold for _, entry in numbered if entry.fold is not None}) or [0]
    parts = {entry.part for _, entry in numbered}
    recur = len({(case, entry.fold) for case, entry in numbered}) > len({case for case, _ in numbered})
    is_spelt_out = None not in parts and len(parts) > 1 and (recur or len(numbers) == 1)
    rotating = parts if parts.isdisjoint({None, "train"}) else {None, "train"}

    def part_in(number: int, entry: _Entry) -> Part | None:
        if entry.fold in (None, _NEVER_HELD_OUT):
            return entry.part or "train"
        if is_spelt_out or (entry.part and entry.is_of_one_fold):
            return entry.part if entry.fold == number else None
        if entry.part not in rotating:
            return entry.part
        if entry.fold != number:
            return "train"
        return "test" if entry.part == "test" else "val"

    def cases_of(number: int, part: Part) -> tuple[str, ...]:
        return tuple(dict.fromkeys(case for case, entry in by_case if part_in(number, entry) == part))

    return [FoldCases(number, *(cases_of(number, part) for part in PARTS)) for number in numbers]


def _entries_of(file: Path, names: CaseNames) -> list[_Entry]:
    if file.suffix.lower() in _PICKLES:
        raise InputError(
            f"{file} may be a pickle, and opening one runs any code in it. If you trust it, save it as JSON. "
            f"For nnU-Net's splits_final.pkl, in its folder:\n  python -c \"import json, pickle; json.dump(pickle.load("
            "open('splits_final.pkl', 'rb')), open('splits_final.json', 'w'), default=list)\""
        )
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give splits_final.json, a MONAI data list, a table or lists of cases.")
    entries = list(_json_entries(file, names) if file.suffix.lower() == ".json" else _text_entries(file))
    if all(entry.fold is None for entry in entries):
        entries = [entry._replace(fold=_fold_of_file(file), is_of_one_fold=True) for entry in entries]
    return [entry if entry.part else _placed_by_file_name(entry, file) for entry in entries]


def _fold_of_file(file: Path) -> int | None:
    """As in `fold0.txt`, `train_0.txt` or `fold_0/val.txt`."""
    fold = re.search(r"(?:fold|split|train|val|test)[a-z]*[ _-]?(\d)(?!\d)", file.stem.lower())
    fold = fold or re.fullmatch(r"(?:fold|split)[ _-]?(\d{1,2})", file.absolute().parent.name.lower())
    return int(fold[1]) if fold else None


def _placed_by_file_name(entry: _Entry, file: Path) -> _Entry:
    """A plain list is called something like `test.txt`, or is one fold."""
    parts = {part for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", file.stem) if (part := _part_called(word))}
    if entry.fold is not None and not entry.is_of_one_fold:
        return entry
    if len(parts) > 1 or (not parts and entry.fold is None):
        raise InputError(
            f"{entry.place}: nothing says whether {entry.names[0]} was trained on or held out.\n"
            "Call a plain list train.txt, val.txt, test.txt or fold0.txt, or start it with the line 'train', 'val' or "
            "'test'. A table needs the column 'case', and 'part' or 'fold'."
        )
    return entry._replace(part=parts.pop() if parts else None)


def _part_called(word: str) -> Part | None:
    ending = "(set|cases|ids|files|list|data)?"
    return next(
        (part for part, words in _PART_WORDS.items() if re.fullmatch(f"({words}){ending}", squeezed(word))), None
    )


def _fold_called(word: str) -> int | None:
    return int(match[1]) if (match := _FOLD_NUMBER.fullmatch(word.strip())) else None


def _stated(place: str, names: list[str], part: str, fold: str) -> _Entry:
    """An entry from the text of its part and of its fold. Either may be empty, or hold what the other would."""
    entry = _Entry(place, names, None, None)
    for text in filter(None, (part, fold)):
        if named := _part_called(text):
            entry = entry._replace(part=named)
        elif text in ("-1", "-1.0"):
            entry = entry._replace(fold=_NEVER_HELD_OUT)
        elif (text == fold or not text.isdecimal()) and (number := _fold_called(text)) is not None:
            entry = entry._replace(fold=number)
        else:
            raise InputError(f"{place}: cannot place '{text}'. A part is train, val or test, and a fold is a number.")
    return entry


def _json_entries(file: Path, names: CaseNames) -> Iterator[_Entry]:
    def walk(node: object, entry: _Entry) -> Iterator[_Entry]:
        """`entry` has what the keys above `node` have said."""
        if isinstance(node, list):
            for index, child in enumerate(node):
                is_fold = isinstance(child, dict) and any(map(_part_called, child))
                yield from walk(child, entry._replace(fold=index) if is_fold else entry)
        elif isinstance(node, dict):
            own = _stated(entry.place, [], *(_text_under(node, title) for title in (_PART_TITLE, _FOLD_TITLE)))
            entry = entry._replace(part=own.part or entry.part, fold=entry.fold if own.fold is None else own.fold)
            yield from walk_keys(node, entry)
        elif node is not None:
            yield entry._replace(names=[str(node)])

    def walk_keys(node: dict[str, object], entry: _Entry) -> Iterator[_Entry]:
        if not any(_part_called(key) or _fold_called(key) is not None or key == "folds" for key in node):
            keys = _naming([squeezed(key) for key in node])
            if not (found := [text for index in keys for text in texts_in(list(node.values())[index])]):
                raise InputError(f"{file} has an entry with no 'image', 'label' or 'case', and no 'train' or 'test'.")
            yield entry._replace(names=found)
            return
        for key, child in node.items():
            if part := _part_called(key):
                yield from walk(child, entry._replace(part=part))
            elif (number := _fold_called(key)) is not None:
                yield from walk(child, entry._replace(fold=number))
            elif key == "folds" and isinstance(child, list | dict):
                yield from walk(child, entry)
            elif isinstance(child, list) and any(map(names.cases_in, texts_in(child))):
                raise InputError(f"{file} lists cases under '{key}'. Call that train, val or test, or remove it.")

    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is past the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        yield from walk(
            json.loads(file.read_bytes(), object_pairs_hook=_each_key_once), _Entry(str(file), [], None, None)
        )
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {file} as JSON: {error}.") from None


def _each_key_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Python would keep only the last of two lists under one key."""
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key '{max(keys, key=keys.count)}' is given twice")
    return dict(pairs)


def _text_under(node: dict[str, object], title: re.Pattern[str]) -> str:
    values = (value for key, value in node.items() if title.fullmatch(squeezed(key)))
    return next((str(value) for value in values if isinstance(value, str | int | float)), "")


def _naming(titles: list[str]) -> list[int]:
    """Which of the columns or keys name the case. A patient's does only where no other can."""
    found = [
        index for index, title in enumerate(titles) if _CASE_TITLE.fullmatch(title) or _FILE_TITLE.fullmatch(title)
    ]
    return found or [index for index, title in enumerate(titles) if _PATIENT_TITLE.fullmatch(title)]


def _text_entries(file: Path) -> Iterator[_Entry]:
    def is_header(cells: list[str]) -> bool:
        titles = [squeezed(cell) for cell in cells]
        return sum(map(bool, titles)) > 1 and (bool(_naming(titles)) or all(map(_part_called, filter(None, titles))))

    rows = None
    with suppress(InputError):  # whatever is wrong with the file itself is raised again below
        rows = read_cells(file, is_header, "")
    return (
        _table_entries(rows)
        if rows
        else _list_entries(read_cells(file, any, "the column 'case', and no list of cases"))
    )


def _table_entries(rows: list[tuple[str, list[str]]]) -> Iterator[_Entry]:
    """A column of cases with `part`, `fold`, or `fold0`, `fold1`... that hold parts. Or a column of cases per part."""
    (header_place, header), *lines = rows
    titles = [squeezed(title) for title in header]
    naming = _naming(titles)
    by_fold = {index: title for index, title in enumerate(header) if _fold_called(title) is not None}

    def column(title: re.Pattern[str]) -> list[int]:
        indices = [index for index in range(len(titles)) if title.fullmatch(titles[index])]
        if len(indices) > 1:
            raise InputError(
                f"{header_place}: '{header[indices[0]]}' and '{header[indices[1]]}' mean the same. Keep one."
            )
        return indices

    columns = column(_PART_TITLE), column(_FOLD_TITLE)
    for place, cells in lines:
        cells = cells + [""] * (len(header) - len(cells))
        if not naming:
            yield from (_stated(place, [cell], title, "") for title, cell in zip(header, cells, strict=False) if cell)
            continue
        names = [cells[index] for index in naming if cells[index]]
        part, fold = ("".join(cells[index] for index in indices) for indices in columns)
        statements = [(cells[index], title) for index, title in by_fold.items() if cells[index]] or [(part, fold)]
        if not names or (statements == [("", "")] and (any(columns) or by_fold)):
            raise InputError(f"{place} has no {'part or fold' if names else 'case'}. Fill it in, or remove the line.")
        yield from (_stated(place, names, *statement) for statement in statements)


def _list_entries(rows: list[tuple[str, list[str]]]) -> Iterator[_Entry]:
    """Names, under headings like `train` or `[test]` if there are any. A line may also end in its part."""
    heading = None
    for place, cells in rows:
        cells = [cell.strip() for text in cells for cell in re.split(r"[;\t]", text) if cell.strip()]
        part = next(filter(None, map(_part_called, cells)), None)
        names = [cell for cell in cells if not (_part_called(cell) or _naming([squeezed(cell)]))]
        if not names:
            heading = part or heading
        elif not cells[0].startswith("#"):
            yield from (_Entry(place, [name], part or heading, None) for name in names)
