"""The `dataset.json` of nnU-Net and of the Medical Segmentation Decathlon, which says what the labels mean."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from gliobench.errors import InputError
from gliobench.labels import CONVENTIONS, Convention


def descriptions_of(maps: Iterable[Path]) -> list[Path]:
    """Each `dataset.json` beside one of `maps`, or a folder above it."""
    folders = {folder for path in maps for folder in path.absolute().parents[:2]}
    return sorted(file for folder in folders if (file := folder / "dataset.json").is_file())


def described_convention(file: Path) -> Convention | None:
    """The convention that its `labels` describe, by tissue or by nested region; None if they fit none."""
    try:
        labels = json.loads(file.read_bytes()).get("labels", {})
        # The Decathlon maps values to names. nnU-Net 2 maps names to a value, or to a region's values.
        named = dict((value, key) if key.strip().isdigit() else (key, value) for key, value in labels.items())
        values = {
            name.lower(): set(map(int, each if isinstance(each, list) else [each])) for name, each in named.items()
        }
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"Cannot read the labels in {file}: {error}. Correct it, or give --truth-labels.") from None

    def called(pattern: str) -> set[int]:
        return set().union(*(each for name, each in values.items() if re.search(pattern, name.replace("_", " "))))

    oedema = called(r"edem|snfh|flair|^ed$") or called(r"whole|^wt$") - called(r"core|^tc$")
    enhancing = called(r"^(?!.*non).*enhanc|^et$")
    return next(
        (each for each in CONVENTIONS.values() if ({each.oedema}, {each.enhancing}) == (oedema, enhancing)), None
    )
