"""A user's own loss, optimiser and augmentation."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import gliobench
from gliobench import InputError
from gliobench.config.labels import PAEDIATRIC
from gliobench.models.building import build
from gliobench.pipeline.experiment import Experiment
from gliobench.runtime.device import Hardware
from gliobench.training.learner import Learner
from gliobench.training.sampling import Sampler
from tests.training import example
from tests.training.test_devices import learn_on_meta
from tests.training.test_loop import before_step, interrupt, logged

CPU = Hardware(torch.device("cpu"), "float32")
BRIEF = {"train.steps": 8, "train.validations": 2, "data.patch": 16}
MORE_PARTS = """
import random

import numpy as np
from torch import nn


class Rising(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, output, targets):
        return self.calls.add_(1).item() * (output[0].sigmoid() - targets).square().mean()


def unseeded():
    return lambda scans, labels, _: (scans * random.random() + np.random.rand() + torch.randn_like(scans), labels)


class WithVolume(nn.Conv3d):
    def __init__(self, anatomy):
        super().__init__(4, len(anatomy.regions), 1)
        self.volume = nn.Parameter(torch.ones(()))

    def forward(self, scans):
        logits = super().forward(scans)
        return {"logits": logits, "volume": self.volume * 1, "note": "text"} if self.training else logits


def volume_loss():
    return lambda output, targets: output["volume"] * targets.shape[1]


class Forgetful(torch.optim.SGD):
    steps = 0

    def step(self):
        self.steps += 1
        self.param_groups[0]["params"][0].data.add_(self.steps)


rng = np.random.default_rng()
"""


@pytest.fixture(autouse=True)
def _files(monkeypatch):
    example.install(monkeypatch)
    append(MORE_PARTS)


def append(text):
    with Path("my_parts.py").open("a") as file:
        file.write(text)


def run(data, settings, out=None):
    return gliobench.run("my_method:build", "custom", data=data, recipe="toy", settings=BRIEF | settings, out=out)


def first_step(toy, model, settings, anatomy=None):
    method = Experiment.of(model, "toy", None, BRIEF | settings, seed=0).method
    torch.manual_seed(0)
    learner = Learner(build(method.model, method.recipe, anatomy or toy.scheme.anatomy), method.recipe, CPU)
    samples = Sampler(list(toy.cases.values()), toy.scheme, method.recipe, 0, CPU).batch(0)
    return learner, learner.step(samples, learner.peak_learning_rate / 2).item()


def test_the_example_learns_and_is_ranked_beside_nnunet(phantoms):
    short = {"train.steps": 60, "train.validations": 0}
    mine = gliobench.run("my_method:build", "toy", data=phantoms, recipe="my_recipe.toml", settings=short)
    theirs = gliobench.run("nnunet", "toy", data=phantoms, settings=short)
    assert min(mine.result.mean_dice, theirs.result.mean_dice) > 0.7
    page = Path("runs/leaderboard/toy.md").read_text()
    assert all(finished.result.ranked and f"{finished.result.mean_dice:.4f}" in page for finished in (mine, theirs))


@pytest.mark.parametrize(
    "settings",
    [example.EVERYTHING, {"loss.factory": "my_parts:Rising", "augment.factory": "my_parts:unseeded"}],
    ids=["the example", "buffers and global generators"],
)
def test_a_resumed_run_ends_with_the_same_bits(cohort, monkeypatch, settings):
    states = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    unbroken = run(cohort, settings, "unbroken")
    assert states == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002
    calls = before_step(monkeypatch, 5, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(cohort, settings, "broken")
    assert run(cohort, settings, "broken").result.weights_digest == unbroken.result.weights_digest
    assert len(calls) == 5 + 4
    assert [line["loss"] for line in logged("broken")] == [line["loss"] for line in logged("unbroken")]


def test_the_example_stays_on_the_device(toy):
    experiment = Experiment.of("my_method:build", "toy", None, BRIEF | example.EVERYTHING, seed=0)
    assert learn_on_meta(toy, experiment.network(), experiment.method.recipe, steps=2)[-1].is_meta


def test_the_loss_gets_the_whole_output_and_the_heads_targets_and_is_added(toy):
    own = {"loss.factory": "my_parts:volume_loss"}
    alone = own | {"loss.dice": 0, "loss.cross_entropy": 0}
    losses = [first_step(toy, "my_parts:WithVolume", settings)[1] for settings in ({}, own, alone)]
    assert losses[1:] == pytest.approx([losses[0] + 3, 3])
    assert first_step(toy, "my_parts:WithVolume", alone, PAEDIATRIC)[1] == 6


def test_the_schedule_scales_each_groups_own_rate(toy):
    settings = {"optimizer.factory": "my_parts:slow_biases", "optimizer.options.lr": 0.4}
    learner, _ = first_step(toy, "my_method:build", settings)
    assert [group["lr"] for group in learner.optimizer.param_groups] == pytest.approx([0.2, 0.05])


def test_the_augmentation_reaches_the_batch(toy):
    never, always = (
        first_step(toy, "my_method:build", {"augment.factory": "my_parts:quarter_turns", "augment.options.p": p})[1]
        for p in (0, 1)
    )
    assert first_step(toy, "my_method:build", {})[1] == never != always


def test_an_edit_makes_a_new_run_and_the_finished_one_needs_the_network_alone(cohort):
    settings = {"augment.factory": "./my_parts.py:quarter_turns", "train.steps": 2}
    first = run(cohort, settings)
    stored = first.result.recipe.augment
    assert (stored.factory, stored.options) == ("my_parts:quarter_turns", {"p": 0.5})
    assert run(cohort, settings | first.result.recipe_changes).folder == first.folder
    append("edited = True")
    assert run(cohort, settings).folder != first.folder
    with pytest.raises(InputError, match=r"augment\.digest was"):
        run(cohort, settings, out=first.folder)
    with pytest.raises(InputError, match="is not the code that"):
        run(cohort, first.result.recipe_changes)
    Path("my_parts.py").unlink()
    assert gliobench.evaluate(first.folder, "custom", data=cohort).scores == first.scores
    assert gliobench.verify(first.folder).ok


def test_resuming_a_strangers_run_calls_no_factory_of_its_choice(cohort, monkeypatch):
    before_step(monkeypatch, 1, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(cohort, {}, "run")
    plan = json.loads(Path("run/plan.json").read_text()) | {"recipe_version": 1}
    plan["recipe"]["loss"] |= {"factory": "os:makedirs", "options": {"name": "made"}}
    Path("run/plan.json").write_text(json.dumps(plan))
    with pytest.raises(InputError, match="asks to call os:makedirs"):
        run(cohort, {}, "run")
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("section", "body", "message"),
    [
        ("loss", "3", r"returned int\. It must return a function loss\(output, targets\)"),
        ("loss", "1 / 0", "ZeroDivisionError"),
        ("loss", "lambda output, targets: output.mean()", "The loss my_parts:broken fails with AttributeError"),
        ("loss", "lambda output, targets: output[0] - targets", r"returns shape \(2, 3, 16, 16, 16\)"),
        ("loss", "lambda output, targets: output[0].mean().item()", "returns a float"),
        ("loss", "lambda output, targets: (output[0] > 0).float().mean()", "without a gradient"),
        ("loss", "lambda output, targets: output[0].mean() * rng.random()", "could not be resumed"),
        ("loss", "nn.Bilinear(1, 1, 1)", "has parameters"),
        ("optimizer", "None", "returned NoneType"),
        ("optimizer", "torch.optim.SGD(network)", "TypeError"),
        ("optimizer", "torch.optim.SGD(nn.Linear(1, 1).parameters())", "not those of the network"),
        ("optimizer", "torch.optim.SGD(network.parameters(), lr=0)", "no learning rate"),
        ("optimizer", "torch.optim.LBFGS(network.parameters())", "closure"),
        ("optimizer", "Forgetful(network.parameters())", "could not be resumed"),
        ("augment", "lambda scans, labels: (scans, labels)", "fails with TypeError"),
        ("augment", "lambda scans, labels, _: scans", r"returned \(4, 16, 16, 16\)\. It must"),
        ("augment", "lambda scans, labels, _: (scans[:, 1:], labels[1:])", r"returned \(4, 15, 16, 16\)"),
        ("augment", "lambda scans, labels, _: (scans.sqrt(), labels)", "not finite"),
        ("augment", "lambda scans, labels, _: (scans, labels + 1)", "returns the label 4"),
        ("augment", "lambda scans, labels, _: (scans * rng.random(), labels)", "could not be resumed"),
    ],
)
def test_a_broken_part_is_explained_before_data_is_read(section, body, message):
    append(f"def broken({'network' if section == 'optimizer' else ''}):\n    return {body}")
    with pytest.raises(InputError, match=message):
        run("no such folder", {f"{section}.factory": "my_parts:broken"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss.options.wieght": 1}, r"Did you mean 'loss\.options\.weight'"),
        ({"augment.options.p": "often"}, r"'augment\.options\.p'"),
        ({"optimizer.lr": 0.1}, r"optimizer\.lr would have no effect"),
        ({"loss.factory": "absent:loss"}, "no module 'absent' for the loss"),
        ({"loss.factory": "my_parts:slow_biases"}, "is called with its options, and returns a function loss"),
    ],
)
def test_a_mistake_in_the_recipe_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        run("no such folder", example.EVERYTHING | settings)


def test_a_loss_over_the_whole_batch_is_refused_only_under_torchrun(monkeypatch):
    append("def pooled():\n    return lambda output, targets: output[0].sum() / targets.sum()")
    settings = BRIEF | {"loss.factory": "my_parts:pooled"}
    Experiment.of("my_method:build", "toy", None, settings, seed=0)
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0", "TORCHELASTIC_RUN_ID": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="2 processes would not match one"):
        Experiment.of("my_method:build", "toy", None, settings, seed=0)
