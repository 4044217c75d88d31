"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from gliobench.errors import InputError

Model = Annotated[
    str, Parameter(help="A name from `gliobench list models`, `package.module:factory` or `file.py:factory`.")
]
Sources = Annotated[list[Path], Parameter(help="A run folder, several as an ensemble, or a file of weights.")]
ModelOfWeights = Annotated[str | None, Parameter(help="For a file of weights: the model that they belong to.")]
RecipeOfWeights = Annotated[str | None, Parameter(help="For a file of weights: the recipe to run them with.")]
Task = Annotated[str, Parameter(help="A name from `gliobench list tasks`, or a TOML file.")]
Recipe = Annotated[str | None, Parameter(help="A name from `gliobench list recipes`, or a TOML file.")]
Settings = Annotated[
    list[str] | None,
    Parameter(name="--set", help="KEY=VALUE: change one key of the recipe, as in `train.steps=1000`. Repeatable."),
]
Data = Annotated[
    Path | None, Parameter(help="The folder of scans, or a manifest. Default: `$GLIOBENCH_DATA`, then `./data`.")
]
DataOfRun = Annotated[Path | None, Parameter(help="The folder of scans. Default: the folder that the run used.")]
Finished = Annotated[Path, Parameter(help="The folder of a finished run, or of `--fold all`.")]
Export = Annotated[Path | None, Parameter(help="Also write the table to this `.csv`, `.tex` or `.md` file.")]
Cache = Annotated[
    Path | None, Parameter(help="The folder for prepared cases. Default: `$GLIOBENCH_CACHE`, then `./cache`.")
]
Device = Annotated[str, Parameter(help="`cpu`, `cuda` or `cuda:N`. `auto` uses a CUDA GPU if there is one.")]
Edition = Annotated[str, Parameter(help="A BraTS task from `gliobench list tasks`, such as `brats2024-peds`.")]
Labels = Annotated[
    str | None,
    Parameter(
        help="The label scheme, if the files do not show it: `brats`, `brats2023`, `nnunet`, `brats2024`, `peds`, "
        "or written out like `enhancing=1,necrosis=2,oedema=3`."
    ),
]
Jobs = Annotated[int | None, Parameter(help="How many cases to read in parallel. Default: one per core.")]
Partial = Annotated[bool, Parameter(help="Accept a data set with cases missing; results are marked not comparable.")]


def parse_fold(text: str) -> int | Literal["all"]:
    if text.lower() != "all" and not text.isdecimal():
        raise InputError(f"--fold takes a fold's number, or all, not '{text}'.")
    return int(text) if text.isdecimal() else "all"


def parse_settings(assignments: list[str] | None) -> dict[str, object]:
    from gliobench.config import schema  # imported here so that --help need not load pydantic

    return schema.parse_settings(assignments)
