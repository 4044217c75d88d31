"""Which case a name in somebody else's list stands for. It may be a path, have a suffix, or be in other letters."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from gliobench.config.editions import EDITIONS
from gliobench.config.official_cases import has_known_patient, official_case
from gliobench.config.visits import patient_of_visit
from gliobench.data.file_names import MAP, read_name

_FILE_ENDING = re.compile(r"(\.(nii|gz|nrrd|mha|npy|npz|b2nd|pkl|pt|h5|hdf5))+$", re.IGNORECASE)
_NNUNET_CHANNEL = re.compile(r"_000\d$")
_BRATS = re.compile(r"brats(?:(?!brats)[\w-])+", re.IGNORECASE)
_TRACK_IDS = tuple(dict.fromkeys(edition.ids for edition in EDITIONS.values() if edition.ids))


class CaseNames:
    """Recognises `cases`, their `files`, and the cases of public cohorts, whose IDs give their patients."""

    def __init__(self, cases: Iterable[str] = (), files: Mapping[Path, str] | None = None) -> None:
        self._cases = {case.lower(): case for case in cases}
        self._owners: dict[tuple[str, ...], set[str]] = {}
        for file, case in (files or {}).items():
            for ending in _endings(file.absolute().as_posix()):
                self._owners.setdefault(ending, set()).add(case)

    def cases_in(self, name: str) -> list[str]:
        """Normally one case, in its own spelling. None if the name is unknown, and several if it holds several IDs."""
        path = name.strip().replace("\\", "/")
        if known := [self._cases[key] for reading in _readings(path) if (key := reading.lower()) in self._cases]:
            return known[:1] if len(_brats_ids(path)) < 2 else self._spelt(_brats_ids(path))
        # The list may come from another machine, where only the end of each path is the same.
        owners = next((self._owners[ending] for ending in _endings(path) if ending in self._owners), set())
        if brats := _brats_ids(path):
            return self._spelt(brats)
        if len(owners) == 1:
            return list(owners)
        return [reading for reading in _readings(path) if patient_of_visit(reading)][-1:]

    def _spelt(self, cases: list[str]) -> list[str]:
        return [self._cases.get(case.lower(), case) for case in cases]


def _endings(path: str) -> list[tuple[str, ...]]:
    """The whole path first, and the file's name last."""
    parts = PurePosixPath(path.lower()).parts
    return [parts[start:] for start in range(len(parts))]


def _readings(name: str) -> Iterator[str]:
    """The IDs that `name` could stand for, the most literal first. No other suffix is dropped: it may be a visit's."""
    path = PurePosixPath(name)
    stem = _FILE_ENDING.sub("", path.name)
    yield stem
    if patient_of_visit(visit := f"{path.parent.name}_{stem}") and not patient_of_visit(stem):
        yield visit
    yield _NNUNET_CHANNEL.sub("", stem)
    named = read_name(path.parent / f"{stem}.nii.gz")
    if named and named.kind != MAP:
        yield named.case
    elif stem != path.name and not re.search(r"\d", stem):  # as in P01/image.nii.gz
        yield path.parent.name


def _brats_ids(name: str) -> list[str]:
    """The BraTS IDs anywhere in `name`. They are distinctive enough to be found among any prefixes and suffixes."""
    found = []
    for text in _BRATS.findall(name):
        ends = [separator.start() for separator in re.finditer(r"[_-]|$", text)]
        found += [case for end in reversed(ends) if (case := _brats_spelling(text[:end]))][:1]
    return list(dict.fromkeys(found))


def _brats_spelling(name: str) -> str | None:
    if (official := official_case(name)) and official.case.lower() == name.lower():
        return official.case
    spellings = (spelling for ids in _TRACK_IDS if (spelling := ids.spelling(name)))
    return next(spellings, name if has_known_patient(name) else None)
