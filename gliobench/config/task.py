"""A task: which cases, how they are split and labelled, and the protocol that scores them."""

import os
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from gliobench.config.labels import ConventionName
from gliobench.config.schema import Frozen, read_toml
from gliobench.errors import choose

FOLDS = 5

Edition = Literal["brats2019", "brats2020", "brats2021", "brats2023"]
TaskName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]


class Task(Frozen):
    name: TaskName
    title: str = ""
    source: str = Field(default="Point --data at a folder of labelled cases in BraTS format.", exclude=True)
    """Shown when no data is found. It may name a folder, so it is never stored."""
    protocol: str = "brats2021"
    labels: ConventionName | None = None
    """The label convention. If omitted, it is inferred from the label files and the case names."""
    edition: Edition | None = None
    """Use this edition's training cases and the shipped folds. Without an edition, all cases found are split 7:1:2."""
    split_seed: int = 0
    cases: int | None = Field(default=None, ge=1, le=100_000)
    """How many cases a complete copy has, where no edition lists them."""
    phantoms: bool = False
    """The cases are generated, not read."""
    private: bool = True
    """If true, leaderboard records hold no case IDs and no per-case scores."""
    recipe: str | None = None
    """The default recipe, where the model's own would not suit."""


@cache
def shipped_tasks() -> dict[str, Task]:
    tables = [read_toml(file) for file in files("gliobench.tasks").iterdir() if file.name.endswith(".toml")]
    return {table["name"]: Task.parse(table, "task") for table in sorted(tables, key=lambda table: table["name"])}


def find_task(name: str | os.PathLike[str]) -> Task:
    """A shipped task, or the one in a TOML file."""
    if str(name).lower().endswith(".toml"):
        return Task.parse(read_toml(Path(name)), "task")
    return choose("task", str(name), shipped_tasks())
