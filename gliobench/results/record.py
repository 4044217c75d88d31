"""The stored description of a run: its plan, its result, and the record that a leaderboard keeps."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, JsonValue, SerializerFunctionWrapHandler, computed_field, field_serializer, model_validator

from gliobench.config.probe import Probe
from gliobench.config.recipe import HARDWARE_KEYS, Recipe, Train
from gliobench.config.schema import Frozen, Table, flatten
from gliobench.config.task import SchemeName, Task
from gliobench.errors import InputError
from gliobench.io.files import digest, write_atomically
from gliobench.results.divisions import Division, Verdict, judge
from gliobench.results.provenance import Provenance
from gliobench.scoring.table import CaseScores, Mean, mean_dice

FORMAT_VERSION = 1
_LONGEST_NAME = 80
JUDGED = ("ranked", "comparable", "caveats")
"""The keys that sum up where a run stands. How training ends can still change them."""


class Stored(Frozen):
    """A JSON file that every later release must read."""

    format_version: int = FORMAT_VERSION

    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def write(self, path: Path) -> None:
        write_atomically(path, self.text())

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            table = json.loads(path.read_bytes())
            newer = table["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged, or gliobench did not write it.") from None
        if newer:
            raise InputError(
                f"{path} has format version {table['format_version']}, and this gliobench reads up to "
                f"{FORMAT_VERSION}. Upgrade gliobench."
            )
        return cls.parse(table, path.name)


def file_name_of(title: str) -> str:
    return re.sub(r"\W+", "-", title).strip("-").encode()[:80].decode(errors="ignore") or "model"


def checked_name(name: str | None) -> str | None:
    """What `--name` was given, on one line."""
    if name is None:
        return None
    tidy = " ".join(unicodedata.normalize("NFC", name).split())
    if not (0 < len(tidy) <= _LONGEST_NAME and tidy.isprintable()):
        raise InputError(f"--name must have from 1 to {_LONGEST_NAME} printable characters, not {name!r}.")
    return tidy


class PartSizes(Frozen):
    train: int
    val: int
    test: int
    missing: int


class Plan(Stored):
    """Everything that decides a run's scores, known before it starts. It holds no path and no case ID."""

    model: str = Field(min_length=1)
    variant: str | None = Field(default=None, pattern=r"^[\w-]+$")
    given_name: str | None = Field(default=None, min_length=1)
    """The row's name, from `--name`."""
    model_digest: str | None = None
    """The digest of the code of a model that does not ship with gliobench."""
    pretrained_digest: str | None = None
    """The digest of the weights that training started from. None means from scratch."""
    evaluates: list[str] = Field(default_factory=list)
    """For an evaluation, a digest of each ensemble member's weights and settings. Empty for a run that trains."""
    from_maps: bool = False
    """Whether this scores another system's label maps. Its recipe, cost and steps are then unknown."""
    declared: bool = False
    """Whether `--fold` declared that a system from elsewhere trained on the other folds only."""
    tuned_on_val: bool = False
    """Whether `tune` chose the changes to `infer.` and `post.`, on the val part."""
    task: Task
    recipe_name: str = Field(pattern=r"^[\w-]+$")
    recipe_version: int = 1
    recipe_changes: dict[str, JsonValue]
    """The dotted keys in which `recipe` departs from the shipped recipe of that name."""
    recipe: Recipe
    fold: int
    seed: int
    protocol: str
    labels: SchemeName
    """The label scheme of the predictions."""
    cases: PartSizes
    split_digest: str
    data_digest: str
    test_digest: str
    """The digest of the test cases' reference maps. Runs that share it were scored against the same maps."""
    provenance: Provenance | None = None
    """None in a run from before there were divisions."""
    ranked: bool = True
    """False in the division `other`."""
    comparable: bool = False
    """True in the closed division of an official task."""
    caveats: list[str] = Field(default_factory=list)
    """Why it is not comparable. An older run keeps these three as they were stored: `verdict` has today's."""

    @model_validator(mode="before")
    @classmethod
    def _as_stored(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        table = {key: value for key, value in table.items() if key != "division"}  # it is decided anew
        # Label maps have no recipe. This one is never run, shown or stored.
        return table | {"recipe": Recipe(train=Train(steps=1))} if table.get("from_maps") else table

    @field_serializer("recipe", mode="wrap")
    def _known_recipe(self, recipe: Recipe, serialise: SerializerFunctionWrapHandler) -> object:
        return {} if self.from_maps else serialise(recipe)

    @property
    def steps_taken(self) -> int:
        """Until the run has finished, those that are planned."""
        return self.recipe.train.total_steps(self.cases.train)

    @property
    def verdict(self) -> Verdict:
        return judge(self)

    def judged(self) -> Self:
        """With the keys that sum up its verdict filled in."""
        verdict = self.verdict
        comparable = verdict.division == "closed" and not verdict.caveats
        return self.replace(ranked=verdict.division != "other", comparable=comparable, caveats=verdict.caveats)

    def uncompiled(self) -> Self:
        """As it runs where `torch.compile` fails, and training goes on without it."""
        return self.replace(recipe=self.recipe.replace(train=self.recipe.train.replace(compile=False)))

    @property
    def title(self) -> str:
        """The name that it was given, or else its model's."""
        return self.given_name or self.model_title

    @property
    def model_title(self) -> str:
        """The model, as it was asked for."""
        variant = f"-{self.variant}" if self.variant else ""
        return self.model + variant + (f" (ensemble of {len(self.evaluates)})" if len(self.evaluates) > 1 else "")

    @property
    def status(self) -> str:
        return self.verdict.status

    @property
    def name(self) -> str:
        """Readable, and different for runs that differ in anything typed on the command line."""
        return self.name_for(str(self.fold))

    def name_for(self, fold: str) -> str:
        name = f"{file_name_of(self.title)}-{self.task.name}-{self.recipe_name}-fold{fold}-seed{self.seed}"
        if self.from_maps:
            name = f"{file_name_of(self.title)}-{self.task.name}" + (f"-fold{fold}" if self.declared else "")
        fixed_cases = (self.task.edition or self.task.phantoms) and not self.cases.missing
        departures: list[object] = [self.recipe_changes, self.model_digest, self.evaluates]
        departures += filter(None, [self.given_name, self.tuned_on_val and "tuned", self.declared and "declared"])
        if self.task.case_ids:  # any copy of such a task is complete, and two may differ in their labels alone
            departures.append(self.data_digest)
        if fixed_cases and not any(departures):
            return name
        if self.evaluates:
            name += "-eval"
        return f"{name}-{digest([*departures, self.split_digest])[:6]}"

    def identity(self, resolved: bool = True) -> Table:
        """What must be the same for one run to resume another, by dotted key.

        With `resolved=False`, the keys that a recipe may leave to the hardware are left out.
        """
        descriptive = {"task": {"title", "recipe"}} | dict.fromkeys(("recipe_changes", "provenance", *JUDGED), True)
        keys = flatten(self.model_dump(mode="json", include=set(Plan.model_fields), exclude=descriptive))
        return {
            key: value for key, value in keys.items() if resolved or key.removeprefix("recipe.") not in HARDWARE_KEYS
        }


class Membership(Frozen):
    part: Literal["train", "val", "test"]
    patient: str
    marks: list[str]
    """Identifiers that recognise the same patient in another cohort, or under another name."""
    group: str = ""
    """The case's group in the manifest."""
    tumour_ml: float | None = None
    """The tumour volume in the reference map, for a test case."""


class PatientsFile(Stored):
    """The patient of each case of a run. This never leaves the run folder."""

    cases: dict[str, Membership]


class DataFile(Stored):
    """Where a run's scans were. This never leaves the run folder."""

    path: str


class Environment(Frozen):
    versions: dict[str, str]
    commit: str | None
    hardware: str


class Result(Plan):
    """A finished run: `result.json`."""

    scores: dict[str, Mean]
    """By column of `cases.csv`."""
    params: int
    macs: int
    """Multiply-accumulate operations for one 4x128x128x128 input."""
    steps: int
    """The training steps taken. Early stopping can make them fewer than planned."""
    weights_step: int
    weights_digest: str
    network_probe: Probe | None = None
    """The network's output on a fixed input, which shows whether today's code still computes the same thing."""
    seconds: dict[str, float]
    peak_memory_bytes: int
    environment: Environment
    checksummed: bool = False
    """Whether the run wrote a list of its files' checksums."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def division(self) -> Division:
        return self.verdict.division

    @property
    def steps_taken(self) -> int:
        return self.steps

    @property
    def mean_dice(self) -> float:
        return mean_dice(self.scores) or 0.0


class Submitted(Frozen):
    """An ensemble, a package or a folder of label maps, which has a portal's scores and no others."""

    title: str
    digest: str
    members: list[Result]


class PortalScores(Stored):
    """A portal's scores on an edition's validation set."""

    protocol: str = Field(pattern=r"^[\w-]+$")
    missing: int
    scores: dict[str, Mean]
    per_case: dict[str, CaseScores]
    system: Submitted | None = None
    """What was submitted, unless it is the one run whose folder or record holds these scores."""


class Record(Result):
    """A leaderboard's entry."""

    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """95 % bootstrap confidence intervals, by column and for `mean_dice`. They are computed when the run is added,
    because a private task's record keeps no per-case scores.
    """
    per_case: dict[str, CaseScores] | None
    """None for a private task."""
    same_patient: list[list[str]] = Field(default_factory=list)
    """The cases of each patient who has several. No patient is named, and a private task has none."""
    official: list[PortalScores] = Field(default_factory=list)
