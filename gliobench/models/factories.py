"""The factory of a model, loss, optimiser or augmentation: finding it by name, and checking its options."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import create_model

from gliobench.config.labels import Anatomy
from gliobench.config.schema import Frozen, Table
from gliobench.errors import InputError

SUPPLIED = ("patch", "anatomy")
"""A factory with such a parameter is given the recipe's `data.patch`, or the task's `Anatomy`. They are no options."""


class Role(NamedTuple):
    """What a factory is for."""

    noun: str
    product: str
    options_key: str
    leading: int = 0
    """How many arguments it is called with before its options."""


ROLES = {
    "model": Role("model", "a new network", "model"),
    "loss": Role("loss", "a function loss(output, targets)", "loss.options"),
    "optimizer": Role("optimiser", "a torch optimiser for the network that it is given", "optimizer.options", 1),
    "augment": Role("augmentation", "a function augment(scans, labels, generator)", "augment.options"),
}
"""By the recipe's section."""


@dataclass(frozen=True)
class Factory:
    module: str
    attribute: str
    role: Role = ROLES["model"]

    @classmethod
    def named(cls, name: str, role: Role = ROLES["model"]) -> "Factory":
        """`package.module:factory`, `file.py:factory`, or `file.py` for the `build` in it."""
        place, _, attribute = name.rpartition(":") if ":" in name else (name, "", "build")
        folder = Path.cwd()
        if place.endswith(".py"):
            file = Path(place).resolve()
            if not file.is_file():
                raise InputError(f"The {role.noun} file {place} does not exist.")
            within = file.with_suffix("").relative_to(folder).parts if file.is_relative_to(folder) else ()
            importable = within and all(part.isidentifier() for part in within)
            folder, place = (folder, ".".join(within)) if importable else (file.parent, file.stem)
        if not all(part.replace("-", "_").isidentifier() for part in f"{place}.{attribute}".split(".")):
            raise InputError(f"'{name}' is not the name of a factory. Write package.module:factory or file.py:factory.")
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # last, so that a file here cannot stand in for an installed package
        return cls(place, attribute, role)

    def __str__(self) -> str:
        return f"{self.module}:{self.attribute}"

    @property
    def file(self) -> Path:
        """Found without importing the module itself."""
        try:
            spec = find_spec(self.module)
        except ModuleNotFoundError:
            spec = None
        if spec is None or spec.origin is None:
            raise InputError(
                f"There is no module '{self.module}' for the {self.role.noun} {self}.\n"
                "Work in the folder that holds it, install it, or add its folder to PYTHONPATH."
            )
        return Path(spec.origin)

    def load(self) -> Callable[..., object]:
        try:
            factory = attrgetter(self.attribute)(import_module(self.module))
        except Exception as error:
            raise InputError(f"Cannot load the {self.role.noun} {self} from {self.file}:\n{explain(error)}") from error
        if not callable(factory) or hasattr(factory, "_parameters"):
            raise InputError(f"{self} must be a function or class that makes {self.role.product} when it is called.")
        loaded: Callable[..., object] = factory
        return loaded

    def options(self, given: Mapping[str, Any]) -> Table:
        """`given`, checked against the signature and completed with its defaults, as JSON would hold them."""
        return self._parse(given).model_dump(mode="json")

    def call(self, options: Mapping[str, Any], patch: tuple[int, ...], anatomy: Anatomy, *leading: object) -> object:
        factory = self.load()
        wanted = inspect.signature(factory).parameters
        supplied = {name: value for name, value in zip(SUPPLIED, (patch, anatomy), strict=True) if name in wanted}
        return factory(*leading, **dict(self._parse(options)), **supplied)

    def _parse(self, given: Mapping[str, Any]) -> Frozen:
        fields: Table = {
            name: (
                Any if parameter.annotation is parameter.empty else parameter.annotation,
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for name, parameter in list(inspect.signature(self.load()).parameters.items())[self.role.leading :]
            if name not in SUPPLIED
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and _has_json_default(parameter)
        }
        schema = create_model("Options", __base__=_Options, __module__=self.module, **fields)
        try:
            return schema.parse(given, "recipe", prefix=f"{self.role.options_key}.")
        except InputError as error:
            if all(name in given for name, (_, default) in fields.items() if default is ...):
                raise
            raise InputError(f"{error}\n{self} is called with its options, and returns {self.role.product}.") from None


class _Options(Frozen, arbitrary_types_allowed=True, protected_namespaces=()):
    pass


def _has_json_default(parameter: inspect.Parameter) -> bool:
    """A parameter whose default is a class or a function, say, cannot be recorded, and keeps that default."""
    try:
        json.dumps(None if parameter.default is parameter.empty else parameter.default)
    except TypeError:
        return False
    return True


def explain(error: Exception) -> str:
    """An exception from a user's own code, in one line."""
    return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
