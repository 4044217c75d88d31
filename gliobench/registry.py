"""The models by name, each with its citation and recipes. Describing a model does not import it."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import create_model

from gliobench.errors import choose
from gliobench.files import PathLike
from gliobench.recipe import Recipe
from gliobench.schema import Frozen, Table, flatten, nest, read_toml

if TYPE_CHECKING:
    from gliobench.models.contract import Network

SHARED_RECIPES = ("common", "quick", "toy")
_LENGTH_KEYS = {"train.steps", "train.epochs"}


@dataclass(frozen=True)
class NamedRecipe:
    """A recipe, as a shipped one and the keys in which it departs from that."""

    name: str
    changes: Table
    recipe: Recipe


@dataclass(frozen=True)
class Model:
    name: str
    factory: str
    """`module:callable`. The TOML file beside the module, and of its name, holds the model's recipes."""
    summary: str
    citation: str

    def build(self, options: Mapping[str, Any]) -> "Network":
        return self._factory()(**self._validated(options))

    def recipe_tables(self) -> dict[str, Table]:
        """Each recipe as written: the shared one, overlaid with the model's table of that name."""
        package, _, module = self.factory.partition(":")[0].rpartition(".")
        own = read_toml(files(package) / f"{module}.toml")
        shared = {name: read_toml(files("gliobench.recipes") / f"{name}.toml") for name in SHARED_RECIPES}
        names = sorted(own | shared, key=lambda name: (name != "paper", name))
        return {name: _overlay(shared.get(name, {}), own.get(name, {})) for name in names}

    @property
    def default_recipe(self) -> str:
        return "paper" if "paper" in self.recipe_tables() else "common"

    def recipe(
        self,
        source: PathLike | None = None,
        settings: Mapping[str, Any] | None = None,
        default: str | None = None,
    ) -> NamedRecipe:
        """The shipped recipe or TOML file `source`, with `settings` (dotted keys) laid over it."""
        name = str(source or "")
        from_file: Table = {}
        if name.lower().endswith(".toml"):
            from_file = read_toml(Path(name))
            name = str(from_file.pop("base", ""))
        name = (name or default or self.default_recipe).lower()
        base = choose(f"{self.name} recipe", name, self.recipe_tables())
        recipe = self._resolved(_overlay(_overlay(base, from_file), settings or {}))
        before, after = (flatten(each.model_dump(mode="json")) for each in (self._resolved(base), recipe))
        changes = {key: value for key, value in after.items() if value not in (before.get(key), None)}
        return NamedRecipe(name, changes, recipe)

    def _resolved(self, table: Table) -> Recipe:
        recipe = Recipe.parse(table, "recipe")
        # The factory's defaults are written out, so that a stored run never depends on them.
        return recipe.model_copy(update={"model": self._validated(recipe.model)})

    def _validated(self, options: Mapping[str, Any]) -> Table:
        """`options`, checked against the factory's signature and completed from it."""
        parameters = inspect.signature(self._factory()).parameters
        fields: Table = {name: (each.annotation, each.default) for name, each in parameters.items()}
        schema = create_model("Options", __base__=Frozen, **fields)
        return schema.parse(options, "recipe", prefix="model.").model_dump()

    def _factory(self) -> Callable[..., "Network"]:
        factory: Callable[..., Network] = pkgutil.resolve_name(self.factory)
        return factory


def _overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> Table:
    kept, added = flatten(base), flatten(top)
    if _LENGTH_KEYS & added.keys():
        kept = {key: value for key, value in kept.items() if key not in _LENGTH_KEYS}
    return nest(kept | added)


MODELS = {
    model.name: model
    for model in (
        Model(
            "scenet",
            "gliobench.models.scenet:SCENet",
            "U-Net with shuffled stacks of small kernels, attention on the skips, ASPP and EvoNorm",
            "Guo et al., Applied Sciences 14(23), 11365, 2024",
        ),
        Model(
            "unet3d",
            "gliobench.baselines.unet3d:UNet3D",
            "The original 3D U-Net",
            "Çiçek et al., MICCAI 2016",
        ),
    )
}


def find_model(name: str) -> Model:
    return choose("model", name, MODELS)
