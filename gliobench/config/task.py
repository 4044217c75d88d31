"""A task: which cases, how they are split and labelled, and the protocol that scores them."""

import os
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from gliobench.config.editions import EDITIONS, CaseIds, find_edition
from gliobench.config.labels import ADULT, Anatomy, LabelScheme, find_scheme
from gliobench.config.protocols import find_protocol
from gliobench.config.schema import Frozen, is_toml, read_toml
from gliobench.errors import choose

FOLDS = 5

EditionName = Annotated[str, AfterValidator(lambda name: find_edition(name).name)]
TaskName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
SchemeName = Annotated[str, AfterValidator(lambda text: find_scheme(text).name)]


class Task(Frozen):
    name: TaskName
    title: str = ""
    source: str = Field(default="Point --data at a folder of labelled cases in BraTS format.", exclude=True)
    """Shown when no data is found. It may name a folder, so it is never stored."""
    protocol: str = "brats2021"
    labels: SchemeName | None = None
    """The label scheme. If neither this nor the protocol states it, it is inferred from the files and their names."""
    edition: EditionName | None = None
    """Use this edition's training cases and the shipped folds. Without an edition, all cases found are split 7:1:2."""
    split_seed: int = 0
    skull_stripped: bool = True
    """Whether the scans are 0 outside the brain. Paediatric scans keep their skull from 2024 on."""
    cases: int | None = Field(default=None, ge=1, le=100_000)
    """How many cases a complete copy has, where no edition lists them."""
    phantoms: bool = False
    """The cases are generated, not read."""
    private: bool = True
    """If true, leaderboard records hold no case IDs and no per-case scores."""
    recipe: str | None = None
    """The default recipe, where the model's own would not suit."""

    @model_validator(mode="after")
    def _protocol_scores_the_labels(self) -> Self:
        protocol = find_protocol(self.protocol)
        protocol.regions(self.scheme or protocol.labels)
        return self

    @property
    def scheme(self) -> LabelScheme | None:
        """The label scheme, if it is stated."""
        return find_scheme(self.labels) if self.labels else find_protocol(self.protocol).stated_scheme

    @property
    def case_ids(self) -> CaseIds | None:
        """For an edition without an official list: the IDs of its cases. Any copy of it is taken as it is."""
        return EDITIONS[self.edition].ids if self.edition else None

    @property
    def anatomy(self) -> Anatomy:
        """As far as it is known before the data is read."""
        return self.scheme.anatomy if self.scheme else ADULT


@cache
def shipped_tasks() -> dict[str, Task]:
    tables = [read_toml(file) for file in files("gliobench.tasks").iterdir() if file.name.endswith(".toml")]
    return {table["name"]: Task.parse(table, "task") for table in sorted(tables, key=lambda table: table["name"])}


def is_shipped(stored: Task) -> bool:
    """Whether a run stored a shipped task. What it stores lacks only the `source`."""
    return stored.name in shipped_tasks() and shipped_tasks()[stored.name].model_dump() == stored.model_dump()


def as_shipped(stored: Task) -> Task:
    return shipped_tasks()[stored.name] if is_shipped(stored) else stored


def find_task(name: str | os.PathLike[str]) -> Task:
    """A shipped task, or the one in a TOML file."""
    if is_toml(name):
        return Task.parse(read_toml(Path(name)), "task")
    return choose("task", str(name), shipped_tasks())
