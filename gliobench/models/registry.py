"""The models by name, each with its citation, recipes and variants. Describing a model does not import it."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from typing import Any

from gliobench.config.recipe import Extensible, Recipe
from gliobench.config.schema import Table, flatten, is_toml, nest, read_toml
from gliobench.config.texts import texts_in
from gliobench.errors import InputError, choose
from gliobench.io.files import PathLike
from gliobench.models.code_identity import current_digest
from gliobench.models.factories import ROLES, Factory
from gliobench.models.source import is_installed

SHARED_RECIPES = ("common", "nnunet", "quick", "toy")
ENTRY_POINTS = "gliobench.models"

_LENGTH_KEYS = {"train.steps", "train.epochs"}
_NOT_RECIPES = {"variants", "published"}
_BUILT_IN_OPTIMIZER_KEYS = {f"optimizer.{key}" for key in ("name", "lr", "weight_decay", "momentum", "amsgrad")}
_DIGEST_LENGTH = 16  # it is shown among a run's changes


@dataclass(frozen=True)
class Model:
    name: str
    factory: Factory
    summary: str = ""
    citation: str = ""
    variant: str | None = None
    shared_recipe: str = "common"
    """Its default, unless it has a `paper` recipe."""
    source_digest: str | None = None
    """The digest of a user's code, so that editing it makes a different run. None for built-in models."""

    @property
    def tables(self) -> Table:
        """`<module>.recipes.toml`, beside the module: the model's recipes, `variants` and `published` costs."""
        file = self.factory.file.with_suffix(".recipes.toml")
        return read_toml(file) if file.exists() else {}

    def variants(self) -> dict[str, Table]:
        """Ablations and other sizes: each a `summary`, and settings to lay over any recipe."""
        return dict(self.tables.get("variants", {}))

    @property
    def variant_settings(self) -> Table:
        variant = self.variants().get(self.variant, {}) if self.variant else {}
        return {key: value for key, value in variant.items() if key != "summary"}

    def recipe_tables(self) -> dict[str, Table]:
        """Each recipe as written: the base, then the shared one, then the model's table of that name."""
        return _recipe_tables({name: table for name, table in self.tables.items() if name not in _NOT_RECIPES})

    @property
    def default_recipe(self) -> str:
        return "paper" if "paper" in self.recipe_tables() else self.shared_recipe

    def with_recipe(
        self, source: PathLike | None = None, settings: Mapping[str, Any] | None = None, default: str | None = None
    ) -> "Method":
        """The shipped recipe or TOML file `source`, with `settings` (dotted keys) laid over it."""
        name, from_file = _read_source(source, default or self.default_recipe)
        base = choose(f"{self.name} recipe", name, self.recipe_tables())
        version = base.pop("version")
        table = _overlay(base, self.variant_settings)
        recipe = self._resolved(_overlay(_overlay(table, from_file), settings or {}))
        # A factory may have options without defaults, and then the base alone cannot be resolved.
        unchanged = self._resolved(base) if self.name in MODELS else Recipe.parse(base, "recipe")
        changes = differences(unchanged, recipe)
        if recipe.optimizer.factory and (ignored := sorted(_BUILT_IN_OPTIMIZER_KEYS & changes.keys())):
            raise InputError(
                f"{ignored[0]} would have no effect, since {recipe.optimizer.factory} makes the optimiser.\n"
                "Give that function an argument for it, and set optimizer.options.<name>."
            )
        return Method(self, recipe, name, version, changes)

    def _resolved(self, table: Table) -> Recipe:
        recipe = Recipe.parse(table, "recipe")
        # The factory's defaults are written out, so that a stored run never depends on them.
        extensions = {name: _resolved_extension(name, section) for name, section in recipe.extensions.items()}
        return recipe.replace(model=self.factory.options(recipe.model), **extensions)


def shared_recipe(source: PathLike | None, settings: Mapping[str, Any] | None, default: str | None) -> Recipe:
    """As `Model.with_recipe`, for work that needs no model."""
    name, from_file = _read_source(source, default or "common")
    if name == "paper":
        raise InputError("Each model has its own recipe `paper`. Name the model too.")
    base = choose("recipe", name, _recipe_tables({}))
    del base["version"]
    return Recipe.parse(_overlay(_overlay(base, from_file), settings or {}), "recipe")


def _recipe_tables(own: Mapping[str, Table]) -> dict[str, Table]:
    shared = {name: shipped_table(name) for name in SHARED_RECIPES}
    names = sorted({*own, *shared}, key=lambda name: (name != "paper", name))
    return {name: _overlay(_overlay(shipped_table("base"), shared.get(name, {})), own.get(name, {})) for name in names}


def _read_source(source: PathLike | None, default: str) -> tuple[str, Table]:
    """The name of the shipped recipe that `source` is or is based on, and what its file changes."""
    name = str(source or "")
    from_file: Table = {}
    if is_toml(name):
        from_file = read_toml(Path(name))
        name = str(from_file.pop("base", ""))
    return (name or default).lower(), from_file


def _resolved_extension(name: str, section: Extensible) -> Extensible:
    factory = Factory.named(section.factory, ROLES[name])
    digest = current_digest(factory)[:_DIGEST_LENGTH]
    if section.digest not in ("", digest):
        raise InputError(
            f"{factory.file} is not the code that {name}.digest={section.digest} stands for.\n"
            f"Restore it, or leave {name}.digest out to run the code as it is now."
        )
    return section.replace(factory=str(factory), options=factory.options(section.options), digest=digest)


@dataclass(frozen=True)
class Method:
    """A model, and the recipe that it is trained and run by."""

    model: Model
    recipe: Recipe
    recipe_name: str
    """The shipped recipe that `recipe` is based on."""
    recipe_version: int
    recipe_changes: Table
    """The dotted keys in which `recipe` differs from the shipped one."""


def differences(before: Recipe, after: Recipe) -> Table:
    was, now = (flatten(recipe.model_dump(mode="json")) for recipe in (before, after))
    return {key: value for key, value in now.items() if value not in (was.get(key), None)}


@cache
def shipped_table(name: str) -> Table:
    return read_toml(files("gliobench.config.recipes") / f"{name}.toml")


def _overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> Table:
    kept, added = flatten(base), flatten(top)
    if _LENGTH_KEYS & added.keys():
        kept = {key: value for key, value in kept.items() if key not in _LENGTH_KEYS}
    return nest(kept | added)


def _paper(name: str, factory: str, summary: str, citation: str) -> Model:
    return Model(name, Factory(f"gliobench.models.{name}", factory), summary, citation)


def _baseline(name: str, factory: str, summary: str, citation: str) -> Model:
    return Model(name, Factory(f"gliobench.baselines.{name.replace('-', '_')}", factory), summary, citation)


def _nnunet(name: str, factory: str, summary: str, citation: str) -> Model:
    return Model(name, Factory("gliobench.baselines.nnunet", factory), summary, citation, shared_recipe="nnunet")


MODELS = {
    model.name: model
    for model in (
        _paper("scenet", "SCENet", "U-Net with shuffled kernel stacks and attention on the skips", "Guo et al., 2024"),
        _paper(
            "deepglioseg", "DeepGlioSeg", "U-Net that fuses a CNN and a Transformer at each level", "Li et al., 2025"
        ),
        _baseline("unet3d", "UNet3D", "The original 3D U-Net", "Çiçek et al., 2016"),
        _baseline("attention-unet", "build", "U-Net with gated skips, as MONAI has it", "Oktay et al., 2018"),
        _baseline("unetr", "build", "Vision Transformer encoder, convolutional decoder", "Hatamizadeh et al., 2022"),
        _baseline("transbts", "TransBTS", "U-Net with a Transformer in its bottleneck", "Wang et al., 2021"),
        _baseline("vt-unet", "VTUNet", "Swin Transformer throughout, with cross-attention", "Peiris et al., 2022"),
        _baseline("segresnet", "build", "Residual U-Net, without its VAE branch", "Myronenko, 2018"),
        _baseline("swin-unetr", "build", "Swin encoder, convolutional decoder", "Hatamizadeh et al., 2022"),
        _baseline("dynunet", "build", "nnU-Net's layout, without its planning or ensembling", "Isensee et al., 2021"),
        _baseline("mednext", "build", "U-Net of ConvNeXt blocks", "Roy et al., 2023"),
        _nnunet("nnunet", "plain", "nnU-Net's own network, with deep supervision", "Isensee et al., 2021"),
        _nnunet("nnunet-resenc", "residual", "nnU-Net with a residual encoder, size M", "Isensee et al., 2024"),
    )
}


def installed_models() -> dict[str, Model]:
    """The built-in models, and those that other packages offer as entry points."""
    offered = {
        entry.name.lower(): Model(entry.name.lower(), Factory(entry.module, entry.attr), f"From {entry.value}")
        for entry in entry_points(group=ENTRY_POINTS)
    }
    return MODELS | {name: model for name, model in offered.items() if name not in MODELS}


def with_variants(models: Mapping[str, Model]) -> dict[str, Model]:
    """Each model, followed by its variants as `<model>-<variant>`."""
    named = {}
    for model in models.values():
        named[model.name] = model
        for variant, table in model.variants().items():
            named[f"{model.name}-{variant}"] = replace(model, variant=variant, summary=table.get("summary", ""))
    return named


def find_model(name: str) -> Model:
    """A model or variant that `gliobench list` shows, or a user's `module:factory` as it is on disk now."""
    return _with_digest(_named_model(name))


def _with_digest(model: Model) -> Model:
    return model if model.name in MODELS else replace(model, source_digest=current_digest(model.factory))


def _named_model(name: str) -> Model:
    if ":" in name or name.endswith(".py"):
        factory = Factory.named(name)
        return Model(str(factory), factory)
    if name.lower() in MODELS:
        return MODELS[name.lower()]
    models = installed_models()
    family = {key: model for key, model in models.items() if name.lower().startswith(key)}
    return choose("model", name, models | with_variants(family))


def stored_model(name: str, options: Mapping[str, Any]) -> Model:
    """The model that a run folder names.

    The folder may come from a stranger, so it must not be able to call a standard library function, or to pass
    arbitrary text to an installed package.
    """
    model = _named_model(name)
    if ":" not in model.name:
        return _with_digest(model)
    is_standard = model.factory.module.partition(".")[0] in sys.stdlib_module_names
    # A single word cannot be a path, a URL or a command line.
    has_only_words = all(re.fullmatch(r"[\w-]*", text) for text in texts_in(options))
    if (is_installed(model.factory.file) and not has_only_words) or is_standard:
        raise InputError(
            f"This run asks to call {name} with {dict(options)}, which may do more than build a network.\n"
            "If you trust it, give its model.safetensors in place of the run, with --model and --set."
        )
    return _with_digest(model)
