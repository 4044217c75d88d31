"""The `dataset.json` of nnU-Net and of the Medical Segmentation Decathlon, which names the channels and labels."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gliobench.config.labels import (
    MODALITIES,
    MODALITY_NAMES,
    LabelScheme,
    Tissue,
    scheme_of,
    tissue_called,
)
from gliobench.errors import InputError
from gliobench.io.spreadsheets import squeezed


def descriptions_of(maps: Iterable[Path]) -> list[Path]:
    """Every `dataset.json` in the folder of one of the label `maps`, or in the folder above that."""
    folders = {folder for path in maps for folder in path.absolute().parents[:2]}
    return sorted(file for folder in folders if (file := folder / "dataset.json").is_file())


def _load(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read {file} as a JSON object: {error}.") from None


def described_channels(file: Path) -> tuple[int, ...]:
    """The channel of each of `MODALITIES`."""
    described = _load(file)
    names = described.get("channel_names") or described.get("modality")
    pairs = names.items() if isinstance(names, dict) else []
    channels = {MODALITY_NAMES.get(squeezed(str(name))): int(index) for index, name in pairs if index.isdigit()}
    if len(pairs) != len(MODALITIES) or {channels.get(name) for name in MODALITIES} != set(range(len(MODALITIES))):
        raise InputError(f"{file} gives the channels as {names}. Expected T1, T1ce, T2 and FLAIR, in any order.")
    return tuple(channels[modality] for modality in MODALITIES)


def described_scheme(files: Iterable[Path]) -> LabelScheme | None:
    """The label scheme that these files agree on. None if they name no tissue at all."""
    schemes = {scheme: file for file in files if (scheme := _scheme_in(file))}
    if len(schemes) > 1:
        details = "".join(f"\n  {file}: {scheme}" for scheme, file in schemes.items())
        raise InputError(f"These label maps come from data sets with different labels. Keep them apart.{details}")
    return next(iter(schemes), None)


def _scheme_in(file: Path) -> LabelScheme | None:
    named = _named_labels(file)
    pairs, whole, core = list[tuple[int, Tissue]](), set[int](), set[int]()
    for name, values in named.items():
        if re.search(r"whole|\bwt\b", name):
            whole = values
        elif tissue := tissue_called(name):
            pairs += [(value, tissue) for value in values]
        elif re.search(r"core|\btc\b", name):
            core = values
    if not (pairs or whole or core):
        return None
    # Nested regions name their tissues only by what each adds to the next.
    known = {0, *(value for value, _ in pairs)}
    pairs += [(value, Tissue.NECROSIS) for value in core - known]
    pairs += [(value, Tissue.OEDEMA) for value in whole - core - known if core]
    meanings = {tissue: value for value, tissue in pairs}
    if meanings.keys() == {Tissue.OEDEMA, Tissue.ENHANCING}:  # the third then has the number that BraTS leaves for it
        pairs += [(value, Tissue.NECROSIS) for value in {1, 2} - set(meanings.values())]
    return scheme_of(pairs, f"{file}, with the labels {', '.join(named)},")


def _named_labels(file: Path) -> dict[str, set[int]]:
    """The Decathlon maps values to names. nnU-Net 2 maps names to a value, or to a region's values."""
    labels = _load(file).get("labels", {})
    try:
        pairs = [(value, key) if key.strip().isdigit() else (key, value) for key, value in labels.items()]
        return {
            name.lower().replace("_", " "): set(map(int, value if isinstance(value, list) else [value]))
            for name, value in pairs
        }
    except (ValueError, AttributeError, TypeError, OverflowError):
        raise InputError(f"The labels in {file} must pair names with whole numbers, but are {labels}.") from None
