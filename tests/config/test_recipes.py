from pathlib import Path

import pytest
from pydantic import ValidationError

from gliobench import InputError
from gliobench.cli.options import parse_settings
from gliobench.models.registry import MODELS, find_model

SCENET = find_model("scenet")


@pytest.mark.parametrize(
    ("model", "name"), [(model, name) for model in MODELS for name in MODELS[model].recipe_tables()]
)
def test_every_shipped_recipe_is_valid_and_unchanged(model, name):
    assert find_model(model).with_recipe(name).recipe_changes == {}


def test_the_default_is_the_papers_recipe_where_there_is_one():
    assert SCENET.with_recipe().recipe_name == "paper"
    assert find_model("unet3d").with_recipe().recipe_name == "common"
    assert find_model("nnunet-resenc").with_recipe().recipe_name == "nnunet"


def test_scenets_paper_recipe_has_what_the_paper_states():
    recipe = SCENET.with_recipe("paper").recipe
    assert (recipe.optimizer.name, recipe.optimizer.lr, recipe.train.batch) == ("ranger", 1e-4, 1)
    assert (recipe.data.patch, recipe.data.normalise) == ((128, 128, 128), "clipped-zscore")
    augment = recipe.augment
    assert (augment.flip.p, augment.intensity.scale, augment.intensity.shift, augment.noise.sigma) == (
        0.8,
        0.1,
        0.1,
        0.1,
    )
    assert recipe.loss.cross_entropy == 0
    assert recipe.train.total_steps(cases=1000) == 200_000


@pytest.mark.parametrize("name", ["common", "nnunet"])
def test_a_recipe_for_comparing_is_the_same_for_every_model(name):
    assert len({model.with_recipe(name).recipe.model_dump_json(exclude={"model"}) for model in MODELS.values()}) == 1


def test_settings_are_typed_and_recorded():
    typed = [
        "train.steps=1_000",
        "model.csam = False",
        "optimizer.name=adamw",
        "data.patch=[32, 48, 64]",
        "loss.dice=1",
    ]
    method = SCENET.with_recipe("paper", parse_settings(typed))
    assert method.recipe_changes == {
        "train.steps": 1000,
        "model.csam": False,
        "optimizer.name": "adamw",
        "data.patch": [32, 48, 64],
    }
    assert method.recipe.train.total_steps(cases=7) == 1000


def test_epochs_take_the_place_of_steps():
    assert (
        SCENET.with_recipe("common", {"train.epochs": 3}).recipe.train.total_steps(cases=7) == 11
    )  # 21 patches in batches of 2


def test_a_file_is_laid_over_its_base_and_under_the_settings():
    Path("Mine.TOML").write_bytes(b'\xef\xbb\xbfbase = "Quick"\r\n[train]\r\nsteps = 7\r\nbatch = 3\r\n')
    method = SCENET.with_recipe("Mine.TOML", {"train.batch": 5})
    assert (method.recipe_name, method.recipe_changes) == ("quick", {"train.steps": 7, "train.batch": 5})


def test_a_recipe_is_frozen():
    with pytest.raises(ValidationError):
        SCENET.with_recipe().recipe.train.batch = 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.stepz": 5}, "Did you mean 'train.steps'"),
        ({"trian.steps": 5}, "Did you mean 'train'"),
        ({"model.widht": 16}, "Did you mean 'model.width'"),
        ({"model.width": 20}, "'model.width'.*multiple of 16"),
        ({"train.steps": 0}, "'train.steps'.*greater than 0"),
        ({"optimizer.lr": float("nan")}, "'optimizer.lr'"),
        ({"augment.flip": 0.5}, "'augment.flip' is a section"),
        ({"train.steps": 5, "train.epochs": 5}, "either train.steps or train.epochs"),
        ({"loss.dice": 0}, "cannot both be 0"),
        ({"loss.deep_supervision": [0, 1]}, "must start with a weight above 0"),
        ({"loss.options.weight": 1}, "need a loss.factory"),
        ({"optimizer.momentum": 0.9}, "momentum is for sgd"),
        ({"augment.gamma.exponent": [1.5, 0.7]}, r"\[lowest, highest\]"),
        ({"augment.blur.sigma": [0, 1]}, "'augment.blur.sigma'"),
    ],
)
def test_a_mistake_names_its_key(settings, message):
    with pytest.raises(InputError, match=message):
        SCENET.with_recipe("paper", settings)
