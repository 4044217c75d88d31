import json
from pathlib import Path

import pytest
import torch

import gliobench
from gliobench.config.official_cases import training_folds
from gliobench.config.task import find_task
from gliobench.io.files import digest
from gliobench.models.registry import MODELS, SHARED_RECIPES, find_model
from gliobench.pipeline.starting_weights import loads_weights
from gliobench.results.divisions import UNOFFICIAL_SCANS
from gliobench.results.provenance import Provenance
from gliobench.results.record import PartSizes, Record
from gliobench.results.shipped_recipes import shipped_recipe
from tests.support import BRIEF, link_case

SWIN_T = "fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1"
OWN_MODEL = """
import torch

def build(start: str = ""):
    network = torch.nn.Conv3d(4, 3, 3, padding=1)
    if start:
        network.load_state_dict(torch.load(start))
    return network
"""


@pytest.fixture
def finished(brief_run):
    """The result of a run on the whole of BraTS 2021, as if it had been made."""

    def finished(model="segresnet", recipe="common", settings=None, **changes):
        method = find_model(model).with_recipe(recipe, settings)
        return brief_run.result.replace(
            **{
                "model": method.model.name,
                "task": find_task("brats2021"),
                "cases": PartSizes(train=1000, val=0, test=251, missing=0),
                "recipe_name": recipe,
                "recipe": method.recipe,
                "recipe_changes": method.recipe_changes,
                "steps": method.recipe.train.total_steps(1000),
                "provenance": Provenance(has_batch_norm=False),
            }
            | changes
        ).judged()

    return finished


@pytest.mark.parametrize(
    ("settings", "changes", "division"),
    [
        ({}, {}, "closed"),
        (
            {"model.width": 8, "train.recompute": True, "train.precision": "float32", "train.compile": False},
            {},
            "closed",
        ),
        ({"train.pieces": 2}, {}, "closed"),
        ({"train.pieces": 2}, {"provenance": Provenance(has_batch_norm=True)}, "open"),
        ({"train.pieces": 2}, {"provenance": None}, "open"),
        ({}, {"steps": 134}, "open"),
        ({"train.stop_below": 0.5}, {"steps": 134, "provenance": None}, "open"),
        ({"train.batch": 160}, {}, "open"),
        ({"train.steps": 20_000_000}, {}, "open"),
        ({"infer.flips": True}, {}, "open"),
        (
            {},
            {
                "cases": PartSizes(train=999, val=0, test=251, missing=1),
                "provenance": None,
                "caveats": ["partial data"],
            },
            "open",
        ),
        ({}, {"provenance": Provenance(cohort_caveats=[UNOFFICIAL_SCANS])}, "open"),
        ({}, {"recipe_version": 1}, "open"),
        ({}, {"recipe_version": 99}, "open"),
        ({}, {"pretrained_digest": SWIN_T}, "other"),
        ({}, {"provenance": Provenance(loads_weights=True)}, "other"),
    ],
)
def test_a_run_is_judged_by_what_happened(finished, settings, changes, division):
    stored = json.loads(finished(settings=settings, **changes).text())
    summed_up = (stored["division"], stored["comparable"], stored["ranked"], bool(stored["caveats"]))
    assert summed_up == (division, division == "closed", division != "other", division != "closed")


def test_only_the_imagenet_weights_of_vt_unet_are_known_to_be_innocent(finished):
    assert finished("vt-unet", "paper", pretrained_digest=SWIN_T).division == "closed"
    assert (
        finished("vt-unet", "paper", {"train.pretrained": "copy.safetensors"}, pretrained_digest=SWIN_T).division
        == "closed"
    )
    assert (
        finished("vt-unet", "common", {"train.pretrained": "copy.safetensors"}, pretrained_digest=SWIN_T).division
        == "open"
    )
    assert finished("vt-unet", "paper", pretrained_digest="another").division == "other"


def test_a_factory_opens_a_run_and_a_teacher_unranks_it(finished):
    result = finished()
    for options, division in (({"weight": 1}, "open"), ({"teachers": ["PATH-123456.pt"]}, "other")):
        loss = result.recipe.loss.replace(factory="mine:loss", options=options)
        assert result.replace(recipe=result.recipe.replace(loss=loss)).division == division


@pytest.mark.parametrize("model", MODELS)
def test_every_shipped_model_can_enter_the_closed_table_of_common(finished, model):
    assert finished(model).division == "closed"


def test_a_shared_recipe_changes_only_with_its_version():
    """If this fails, raise the recipe's version, and put the old values into history.toml."""
    found = {
        version: digest(
            [shipped_recipe("", name, version).model_dump(exclude_defaults=True) for name in SHARED_RECIPES]
        )[:12]
        for version in (1, 2)
    }
    assert found == {1: "340edc4ae071", 2: "76747b35dbd5"}
    latest = {name: find_model("scenet").with_recipe(name).recipe_version for name in SHARED_RECIPES}
    assert latest == {"common": 2, "nnunet": 2, "quick": 3, "toy": 2}
    assert digest(shipped_recipe("", "quick", 3).model_dump(exclude_defaults=True))[:12] == "78103ac1d6f7"
    assert shipped_recipe("", "common", 3) is None


def test_records_of_version_1_are_held_to_the_recipe_of_their_day(oldest_records):
    old = [Record.read(path) for path in oldest_records.glob("*.json")]
    assert [record.recipe_version for record in old] == [1] * 21
    # Their own files change the patch, the batch or the inference of the recipe toy.
    assert {record.model for record in old if record.division != "closed"} == {"swin-unetr", "vt-unet"}


def test_stopping_early_lowers_a_run_that_still_verifies(cohort):
    settings = BRIEF | {"train.steps": 300, "train.stop_below": 100}
    run = gliobench.run("scenet", "custom", data=cohort, recipe="toy", settings=settings)
    assert "stopped early, at step 2 of 300" in run.result.caveats
    assert gliobench.verify(run.folder).ok


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
def test_an_outside_model_can_neither_redefine_a_recipe_nor_bring_weights(cohort):
    Path("redefining.py").write_text(OWN_MODEL)
    Path("redefining.recipes.toml").write_text("[common]\ntrain.steps = 3\ndata.patch = 16\n")
    run = gliobench.run("redefining.py", "custom", data=cohort, recipe="common")
    assert (run.result.division, run.result.recipe_changes) == ("open", {"model.start": ""})
    assert "shortened to 3 of 250,000 steps" in run.result.caveats
    assert "train.steps=3" in run.leaderboard_page.read_text()

    torch.save(torch.nn.Conv3d(4, 3, 3).state_dict(), "no-ending")
    loading = gliobench.run(
        "redefining.py", "custom", data=cohort, recipe="common", settings={"model.start": "no-ending"}
    )
    assert (loading.result.division, loading.result.ranked) == ("other", False)


def test_trained_weights_are_told_from_seeded_and_hand_made_ones():
    trained = torch.nn.Conv3d(4, 8, 3).state_dict()

    def build(change, seed=0):
        torch.manual_seed(seed)
        network = torch.nn.Sequential(torch.nn.Conv3d(4, 8, 3), torch.nn.BatchNorm3d(8), torch.nn.LazyConv3d(3, 1))
        change(network[0])
        return network

    innocent = [
        lambda layer: None,
        lambda layer: torch.nn.init.dirac_(layer.weight),
        lambda layer: torch.nn.init.orthogonal_(layer.weight),
        lambda layer: torch.nn.init.trunc_normal_(layer.weight, generator=torch.Generator().manual_seed(1)),
    ]
    with torch.random.fork_rng():
        assert [loads_weights(lambda change=change: build(change)) for change in innocent] == [False] * 4
        assert loads_weights(lambda: build(lambda layer: layer.load_state_dict(trained)))


def test_phantoms_under_brats_names_are_noticed(phantoms):
    by_fold = {fold: case for case, fold in training_folds("brats2021").items()}
    for source, case in zip(sorted(phantoms.iterdir()), by_fold.values(), strict=False):
        link_case(source, Path("data"), case)
    run = gliobench.run("scenet", "brats2021", recipe="toy", settings=BRIEF, partial=True)
    assert UNOFFICIAL_SCANS in run.result.caveats
    assert "are not the official ones" in run.leaderboard_page.read_text()
