"""The shipped recipe that a stored run claims to follow, and where the run's resolved recipe departs from it."""

from functools import cache

from gliobench.config.recipe import Recipe
from gliobench.config.schema import Table, flatten, nest
from gliobench.models.registry import MODELS, SHARED_RECIPES, differences, shipped_table


def recipe_owner(model: str, name: str) -> str:
    """Each model's `paper` recipe is another recipe. A shared one belongs to no model, so none can redefine it."""
    return "" if name in SHARED_RECIPES else model


@cache
def shipped_recipe(owner: str, name: str, version: int) -> Recipe | None:
    """None if gliobench has never shipped such a recipe."""
    if not owner:
        table = flatten(shipped_table("base")) | flatten(shipped_table(name))
    elif owner in MODELS and name in (tables := MODELS[owner].recipe_tables()):
        table = flatten(tables[name])
    else:
        return None
    if not 1 <= version <= (latest := table.pop("version")):
        return None
    for number in reversed(range(version, latest)):
        earlier = shipped_table("history").get(str(number), {})
        table |= flatten(earlier.get("base", {})) | flatten(earlier.get(name, {}))
    return Recipe.parse(nest(table), "recipe")


def departures(recipe: Recipe, shipped: Recipe) -> Table:
    """By dotted key, outside `model`."""
    return {key: value for key, value in differences(shipped, recipe).items() if not key.startswith("model.")}
