"""The `dataset.json` of nnU-Net and of the Medical Segmentation Decathlon, which names the channels and labels."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gliobench.config.labels import CONVENTIONS, MODALITIES, MODALITY_NAMES, Convention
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


def described_convention(file: Path) -> Convention | None:
    """The convention that its `labels` describe, by tissue or by nested region; None if they fit none."""
    labels = _load(file).get("labels", {})
    try:
        # The Decathlon maps values to names. nnU-Net 2 maps names to a value, or to a region's values.
        named = dict((value, key) if key.strip().isdigit() else (key, value) for key, value in labels.items())
        values = {
            name.lower(): set(map(int, value if isinstance(value, list) else [value])) for name, value in named.items()
        }
    except (ValueError, AttributeError, TypeError, OverflowError):
        raise InputError(f"The labels in {file} must pair names with whole numbers, but are {labels}.") from None

    def values_named(pattern: str) -> set[int]:
        return set().union(*(numbers for name, numbers in values.items() if re.search(pattern, name.replace("_", " "))))

    oedema = values_named(r"edem|snfh|flair|^ed$") or values_named(r"whole|^wt$") - values_named(r"core|^tc$")
    enhancing = values_named(r"^(?!.*non).*enhanc|^et$")
    return next(
        (
            convention
            for convention in CONVENTIONS.values()
            if ({convention.oedema}, {convention.enhancing}) == (oedema, enhancing)
        ),
        None,
    )
