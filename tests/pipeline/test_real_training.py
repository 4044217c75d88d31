"""Minutes of training on real scans."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gliobench
from gliobench.models import pretrained
from gliobench.models.building import build
from gliobench.models.registry import MODELS
from gliobench.runtime.device import Hardware, fastest_precision, pick_device
from gliobench.training.learner import Learner
from gliobench.training.sampling import Sampler
from tests.support import REAL, link_case, needs_real_data

pytestmark = [pytest.mark.slow, needs_real_data]
SCANS = REAL / "scans/brats2018"
FIT_IN_FLOAT32 = {"scenet", "attention-unet", "unetr", "vt-unet", "segresnet", "dynunet", "nnunet"}


@pytest.mark.parametrize(("model", "floor"), [("scenet", 0.75), ("deepglioseg", 0.7)])
def test_quick_learns_real_tumours(model, floor):
    assert gliobench.run(model, "custom", data=SCANS, recipe="quick").result.scores["dice_wt"].mean >= floor


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_default_recipe_takes_a_step_at_full_size(model):
    hardware = Hardware(pick_device(), fastest_precision(pick_device()))
    # In float32 the maps are twice as large, and some networks fit in 24 GiB only with activation checkpointing.
    needs_recompute = hardware.precision == "float32" and model.name not in FIT_IN_FLOAT32
    recipe = model.with_recipe(settings={"train.recompute": True} if needs_recompute else {}).recipe
    cohort = gliobench.prepare("custom", data=SCANS)
    network = build(model, recipe)
    if recipe.train.pretrained:
        pretrained.start_from(network, pretrained.fetch(recipe.train.pretrained))
    before = torch.cat([parameter.detach().flatten() for parameter in network.parameters()])
    learner = Learner(network, recipe, hardware)
    batch = Sampler(list(cohort.cases.values()), cohort.scheme, recipe, 0, hardware).batch(0)
    assert learner.step(batch, recipe.optimizer.lr).isfinite()
    assert learner.is_finite()
    assert not torch.equal(before, torch.cat([parameter.flatten().cpu() for parameter in network.parameters()]))


def test_the_paper_recipe_steps_and_predicts_at_full_size_within_24_gib():
    for source in sorted(SCANS.iterdir())[:3]:
        link_case(source, Path("data"), source.name)
    # In a process of its own, since peak memory is the whole process's.
    command = [sys.executable, "-m", "gliobench", "run", "scenet", "custom", "--out", "run", "--set", "train.steps=2"]
    subprocess.run(command, check=True)
    result = json.loads(Path("run/result.json").read_text())
    assert (result["recipe_name"], result["params"], result["steps"]) == ("paper", 102_237_831, 2)
    assert result["peak_memory_bytes"] < 24 * 2**30
