"""A case made of files that the user names one by one, whatever they are called."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from gliobench.config.labels import MODALITY_NAMES
from gliobench.data.discovery import Case
from gliobench.errors import InputError

_UNNAMED = "patient"
_LONGEST_NAME = 200


def case_of_files(scans: Mapping[str, Path], modalities: Sequence[str], name: str | None) -> Case:
    """`scans` must have a file for each of `modalities`. Without a `name`, the case is named after the files."""
    if missing := [modality for modality in modalities if modality not in scans]:
        raise InputError(
            f"Give {' and '.join(f'--{modality} FILE' for modality in missing)}. "
            f"If the patient has no such scan, say so with --without {','.join(missing)}."
        )
    name = _shared_name(list(scans.values())) if name is None else name
    if not re.fullmatch(rf"[^./\\][^/\\]{{0,{_LONGEST_NAME}}}", name) or not name.isprintable():
        raise InputError(f"--name is {name!r}. It becomes a file's name, so it has no slash and no dot in front.")
    return Case(name, {modality: scans[modality] for modality in modalities}, None, {})


def _shared_name(files: list[Path]) -> str:
    """The words that all the files' names start with, up to a modality; or else the name of their folder."""
    names = [re.split(r"([\W_]+)", re.sub(r"(?i)\.nii(\.gz)?$", "", file.name)) for file in files]
    shared = takewhile(
        lambda words: len(set(words)) == 1 and words[0].lower() not in MODALITY_NAMES, zip(*names, strict=False)
    )
    folders = {file.absolute().parent.name for file in files}
    candidates = ["".join(words[0] for words in shared), folders.pop() if len(folders) == 1 else ""]
    return next((name for candidate in candidates if (name := candidate.strip("._- "))), _UNNAMED)
