"""What a check finds."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gliobench.errors import InputError, bulleted

Consequence = Literal["unusable", "rejected", "scored wrongly", "left out"]


class Problem(NamedTuple):
    outcome: Consequence
    """`unusable` is said of data, `rejected` and `scored wrongly` of what a portal would do."""
    cause: str
    name: str
    """Of the case or the file."""


def refuse_cases(problems: list[Problem]) -> None:
    if problems:
        raise InputError(
            f"Some cases cannot be used as they are:{bulleted([each.cause for each in problems])}"
            "Put that right, or move those cases away. `gliobench check` lists every problem."
        )


@dataclass(frozen=True)
class CheckResult:
    cases: int
    """The usable cases of a data folder, or the official cases that an archive has a file for."""
    problems: list[Problem]
    facts: dict[str, str] = field(default_factory=dict)
    """About a cohort, by title."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def grouped(self) -> dict[tuple[Consequence, str], list[str]]:
        """Names by outcome and cause."""
        groups = defaultdict(list)
        for outcome, cause, name in sorted(self.problems):
            groups[outcome, cause].append(name)
        return groups
