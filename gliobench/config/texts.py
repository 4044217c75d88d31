"""The texts inside a recipe's values or a JSON document, which may be nested to any depth."""

from collections.abc import Callable, Mapping
from typing import Any


def map_texts(change: Callable[[str], str], value: Any) -> Any:
    """`value`, with `change` applied to every text in it."""
    if isinstance(value, Mapping):
        return {change(key): map_texts(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def texts_in(value: Any) -> list[str]:
    if isinstance(value, Mapping | list | tuple):
        return [text for item in (value.values() if isinstance(value, Mapping) else value) for text in texts_in(item)]
    return [value] if isinstance(value, str) else []
