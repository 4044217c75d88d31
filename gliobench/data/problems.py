"""The problems that a check finds in a data folder or a submission."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gliobench.errors import InputError, bulleted

Consequence = Literal["unusable", "rejected", "scored wrongly", "left out"]


class Problem(NamedTuple):
    outcome: Consequence
    """`unusable` and `left out` describe data. `rejected` and `scored wrongly` describe what a portal would do."""
    cause: str
    name: str
    """The case or the file that has the problem."""


def refuse_cases(problems: list[Problem]) -> None:
    if problems:
        raise InputError(
            f"Some cases cannot be used as they are:{bulleted([problem.cause for problem in problems])}"
            "Fix those cases, move them out of the folder, or say which file is which in a manifest.\n"
            "`gliobench check` lists every problem."
        )


@dataclass(frozen=True)
class CheckResult:
    cases: int
    """The number of usable cases in a data folder, or of official cases that an archive has a file for."""
    problems: list[Problem]
    facts: dict[str, str] = field(default_factory=dict)
    """Summary lines about a cohort, keyed by their titles."""
    notes: list[str] = field(default_factory=list)
    """What deserves a look, but would not stop a run."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def grouped(self) -> dict[tuple[Consequence, str], list[str]]:
        """Names by outcome and cause."""
        groups = defaultdict(list)
        for outcome, cause, name in sorted(self.problems):
            groups[outcome, cause].append(name)
        return groups
