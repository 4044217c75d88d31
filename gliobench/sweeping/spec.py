"""A sweep's file: the models, tasks, recipes, options, folds and seeds whose product is to be run."""

import math
from collections.abc import Iterator
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field, JsonValue

from gliobench.config.schema import Frozen, Table, flatten, is_toml, read_toml
from gliobench.errors import InputError, choose
from gliobench.io.files import PathLike

T = TypeVar("T")

MAX_RUNS = 10_000

Several = Annotated[
    list[T], BeforeValidator(lambda given: given if isinstance(given, list) else [given]), Field(min_length=1)
]
Dotted = Annotated[T, BeforeValidator(lambda given: flatten(given) if isinstance(given, dict) else given)]


class Combination(NamedTuple):
    """One row of the sweep's table. It is run once for each fold and seed."""

    model: str
    task: str
    recipe: str | None
    options: Table


class PaperTable(Frozen):
    source: str
    table: int | str = ""


class SweepSpec(Frozen):
    title: str = ""
    models: Several[str]
    tasks: Several[str]
    recipes: Several[str] | None = None
    """If left out, each model uses its default recipe for the task."""
    options: Several[Dotted[dict[str, Several[JsonValue]]]] = Field(default_factory=lambda: [Table()])
    """Tables of recipe keys, each with its values. Every combination within a table is run."""
    folds: Several[int | Literal["all"]] | None = None
    seeds: Several[int] = Field(default_factory=lambda: [0])
    set: Dotted[dict[str, JsonValue]] = Field(default_factory=dict)
    """Recipe settings that apply to every run."""
    published: PaperTable | None = None
    """The rows of published.csv to show beside the measured ones."""

    def combinations(self) -> Iterator[Combination]:
        combinations = sum(math.prod(map(len, table.values())) for table in self.options)
        recipes: list[str | None] = [*self.recipes] if self.recipes else [None]
        axis_lengths = (len(self.models), len(self.tasks), len(recipes), len(self.folds or [0]), len(self.seeds))
        if (count := combinations * math.prod(axis_lengths)) > MAX_RUNS:
            raise InputError(f"This sweep has {count:,} runs, and the limit is {MAX_RUNS:,}.")
        for task, recipe, model, table in product(self.tasks, recipes, self.models, self.options):
            for values in product(*table.values()):
                yield Combination(model, task, recipe, dict(zip(table, values, strict=True)))


class _Series(Frozen):
    """Several sweeps, one after the other."""

    title: str = ""
    sweeps: Several[str]


def shipped_sweeps() -> dict[str, Table]:
    found = {file.name.removesuffix(".toml"): file for file in files("gliobench.sweeps").iterdir()}
    return {name: read_toml(file) for name, file in sorted(found.items()) if file.name.endswith(".toml")}


def find_specs(name: PathLike, overrides: Table) -> list[SweepSpec]:
    """Read a shipped sweep or a TOML file. `overrides` replace its keys, except that `set` is merged."""
    table = _read_sweep(name)
    tables = [_read_sweep(part) for part in _Series.parse(table, "sweep").sweeps] if "sweeps" in table else [table]
    specs = [
        SweepSpec.parse(part | {key: value for key, value in overrides.items() if key != "set"}, "sweep")
        for part in tables
    ]
    return [spec.replace(set=spec.set | flatten(overrides.get("set", {}))) for spec in specs]


def _read_sweep(name: PathLike) -> Table:
    return read_toml(Path(name)) if is_toml(name) else choose("sweep", str(name), shipped_sweeps())
