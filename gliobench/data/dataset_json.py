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
    """Each `dataset.json` beside one of `maps`, or a folder above it."""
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
    if len(pairs) != len(MODALITIES) or {channels.get(each) for each in MODALITIES} != set(range(len(MODALITIES))):
        raise InputError(f"{file} gives the channels as {names}. Expected T1, T1ce, T2 and FLAIR, in any order.")
    return tuple(channels[modality] for modality in MODALITIES)


def described_convention(file: Path) -> Convention | None:
    """The convention that its `labels` describe, by tissue or by nested region; None if they fit none."""
    labels = _load(file).get("labels", {})
    try:
        # The Decathlon maps values to names. nnU-Net 2 maps names to a value, or to a region's values.
        named = dict((value, key) if key.strip().isdigit() else (key, value) for key, value in labels.items())
        values = {
            name.lower(): set(map(int, each if isinstance(each, list) else [each])) for name, each in named.items()
        }
    except (ValueError, AttributeError, TypeError, OverflowError):
        raise InputError(f"The labels in {file} must pair names with whole numbers, but are {labels}.") from None

    def called(pattern: str) -> set[int]:
        return set().union(*(each for name, each in values.items() if re.search(pattern, name.replace("_", " "))))

    oedema = called(r"edem|snfh|flair|^ed$") or called(r"whole|^wt$") - called(r"core|^tc$")
    enhancing = called(r"^(?!.*non).*enhanc|^et$")
    return next(
        (each for each in CONVENTIONS.values() if ({each.oedema}, {each.enhancing}) == (oedema, enhancing)), None
    )
