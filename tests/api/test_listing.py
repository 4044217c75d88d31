import gliobench
from gliobench.models.registry import installed_models


def test_every_recipe_that_a_model_takes_is_listed():
    taken = {name for model in installed_models().values() for name in model.recipe_tables()}
    assert {row["name"] for row in gliobench.list("recipes")["recipes"]} == taken
