"""Wording that captions, legends and the methods paragraph share."""

from collections.abc import Sequence


def listed(words: Sequence[str]) -> str:
    """As in a sentence: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
