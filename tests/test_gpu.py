"""Tests that need a GPU. `--device cpu` runs them without one, to check the tests themselves."""

import json
from pathlib import Path

import pytest
import torch

import gliobench
from gliobench.inference.segmenter import Predictor
from gliobench.models.registry import MODELS
from gliobench.pipeline.experiment import Experiment
from gliobench.runtime.device import Hardware, fastest_precision
from gliobench.training import loop
from gliobench.training.augmentation import to_batch
from gliobench.training.learner import Learner
from gliobench.training.sampling import Sampler

CPU = Hardware(torch.device("cpu"), "float32")
# Kernels add in any order on a GPU, so two runs with one seed drift apart.
DICE_BETWEEN_RUNS = 0.03

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def device(device, pytestconfig):
    if device.type != "cuda" and not pytestconfig.option.device:
        pytest.skip("no CUDA device")
    return device


@pytest.fixture(scope="module")
def train(device, phantoms):
    def train(**settings):
        settings = {"train.steps": 150, "train.validations": 1} | settings
        return gliobench.run("scenet", "toy", data=phantoms, out="run", device=str(device), settings=settings).result

    return train


@pytest.mark.parametrize("model", MODELS)
@torch.no_grad()
def test_every_model_gives_what_it_gives_on_a_cpu(model, device):
    experiment = Experiment.of(model, "toy", None, None, seed=0)
    recipe = experiment.method.recipe
    scans = torch.randn(1, 4, *recipe.data.patch)

    def probabilities(hardware):
        predictor = Predictor(hardware.place(experiment.network()).eval(), recipe, hardware)
        return predictor.forward(scans.to(hardware.device)).cpu()

    for precision, tolerance in [("float32", 1e-3), (fastest_precision(device), 1e-2)]:
        assert (probabilities(Hardware(device, precision)) - probabilities(CPU)).abs().mean() < tolerance


def test_augmenting_gives_what_it_gives_on_a_cpu(toy, device):
    settings = {"augment.warp.p": 0.5, "augment.warp.degrees": 30, "train.batch": 8}
    recipe = MODELS["scenet"].with_recipe("toy", settings).recipe
    (scans, tissues), (expected_scans, expected_tissues) = (
        to_batch(
            Sampler(list(toy.cases.values()), toy.scheme, recipe, 0, hardware).batch(0), recipe.data.patch, hardware
        )
        for hardware in (Hardware(device, "float32"), CPU)
    )
    torch.testing.assert_close(scans.cpu(), expected_scans, atol=1e-3, rtol=0)
    assert (tissues.cpu() != expected_tissues).sum() < 10


def test_toy_learning_resumes_and_repeats_within_the_tolerance(train, monkeypatch):
    unbroken = train()
    Path("run").rename("unbroken")
    real = loop.Trainer._save

    def save_and_stop(trainer):
        real(trainer)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop.Trainer, "_save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train()
    before = Path("run/log.jsonl").read_text()
    resumed = train()
    assert 0 < json.loads(before.splitlines()[-1])["step"] < resumed.steps
    assert Path("run/log.jsonl").read_text().startswith(before)
    assert unbroken.mean_dice > 0.8
    assert resumed.mean_dice == pytest.approx(unbroken.mean_dice, abs=DICE_BETWEEN_RUNS)
    assert gliobench.verify("run").ok


def test_toy_learning_in_float16(train, device):
    if device.type != "cuda":
        pytest.skip("a CPU emulates float16, far too slowly")
    assert train(**{"train.precision": "float16"}).mean_dice > 0.8


def test_scenets_paper_recipe_trains_within_24_gb(toy, device, narrowing):
    experiment, hardware = (
        Experiment.of("scenet", "custom", None, narrowing, seed=0),
        Hardware(device, fastest_precision(device)),
    )
    recipe = experiment.method.recipe
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    learner = Learner(experiment.network(), recipe, hardware)
    for samples in Sampler(list(toy.cases.values()), toy.scheme, recipe, 0, hardware).batches(range(2)):
        assert learner.step(samples, recipe.optimizer.lr).isfinite()
    assert hardware.peak_memory_bytes() < 24e9
