"""The error for a user's mistake, and the phrases its messages share."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class InputError(Exception):
    """Something the user can fix. The message names the cause and the fix, and needs no traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a `name` that is not a known `kind`, with the nearest spelling and all the choices."""
    choices = list(known)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"Unknown {kind} '{name}'.{hint}\nChoose from: {', '.join(choices)}."


def choose(kind: str, name: str, known: Mapping[str, T]) -> T:
    """The entry called `name`, in any letter case."""
    if name.lower() not in known:
        raise InputError(unknown(kind, name, known))
    return known[name.lower()]


def missing_extra(option: str, extra: str) -> InputError:
    return InputError(f'{option} needs a package that is not installed. In the clone, run: pip install ".[{extra}]"')


def counted(count: int, noun: str) -> str:
    """The count with its noun in the singular or plural: "1 case", "1,251 cases"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abridged(items: Sequence[str], separator: str = ", ", most: int = 8) -> str:
    """The first few items, and how many more there are."""
    more = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*items[:most], *more])


def bulleted(problems: Sequence[str], most: int = 8) -> str:
    """The first few problems, each on an indented line of its own."""
    return "\n  " + abridged([problem.replace("\n", "\n  ") for problem in problems], "\n  ", most) + "\n"
