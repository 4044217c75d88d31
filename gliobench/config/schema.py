"""Frozen, validated descriptions, read from TOML, with mistakes explained in plain lines."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from importlib.resources.abc import Traversable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from gliobench.errors import InputError, unknown

Table = dict[str, Any]


class Frozen(BaseModel):
    """An immutable pydantic model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, table: Mapping[str, Any], what: str, prefix: str = "") -> Self:
        """Validate `table`. Error messages call it a `what`, such as "recipe", and put `prefix` before its keys."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            lines = [cls._explain(problem, what, prefix) for problem in error.errors()]
            raise InputError("\n".join(lines)) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some fields, validated like the original."""
        return type(self)(**(dict(self) | changes))

    @classmethod
    def _explain(cls, problem: ErrorDetails, what: str, prefix: str) -> str:
        path = [part for part in problem["loc"] if isinstance(part, str)]
        key = prefix + ".".join(path)
        if problem["type"] == "extra_forbidden":
            section: Any = cls
            for part in path[:-1]:
                section = section.model_fields[part].annotation
            parent = key.removesuffix(path[-1])
            return unknown(f"{what} key", key, (parent + name for name in section.model_fields))
        if problem["type"] == "missing":
            return f"The {what} lacks the key '{key}'."
        if problem["type"] == "model_type":
            return f"The {what} key '{key}' is a section: set a key inside it, as in {key}.<key>=<value>."
        if problem["type"] == "value_error":
            return f"Bad {what}: {problem['ctx']['error']}."
        return f"Bad value {problem['input']!r} for the {what} key '{key}'. {problem['msg']}."


def is_toml(name: object) -> bool:
    """Whether a task, recipe or sweep is given as a file, and not by the name of a shipped one."""
    return str(name).lower().endswith(".toml")


def read_toml(file: Traversable) -> Table:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as UTF-8 TOML: {error}") from None


def parse_settings(assignments: Iterable[str] | None) -> Table:
    """Parse KEY=VALUE strings. A value is read as TOML, or else as a string, so that words need no quotes."""
    settings: Table = {}
    for assignment in assignments or []:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"Expected KEY=VALUE, as in train.steps=1000, not '{assignment}'.")
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = text
    return settings


def setting_text(key: str, value: object) -> str:
    """The KEY=VALUE string that `parse_settings` reads back as this key and value."""
    bare = f"{key}={value}"
    if isinstance(value, str) and value.isprintable() and parse_settings([bare]) == {key: value}:
        return bare
    return f"{key}={json.dumps(value, separators=(',', ':'))}"


def flatten(table: Mapping[str, Any], prefix: str = "") -> Table:
    """Nested tables as dotted keys."""
    flat: Table = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> Table:
    """Dotted keys as nested tables. Where two keys conflict, the later one wins."""
    table: Table = {}
    for key, value in flat.items():
        *sections, leaf = key.split(".")
        inner = table
        for section in sections:
            if not isinstance(inner.get(section), dict):
                inner[section] = {}
            inner = inner[section]
        inner[leaf] = value
    return table
