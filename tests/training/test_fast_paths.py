"""Every way of going faster or saving memory, against the plain way."""

from copy import deepcopy
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

from gliobench.models.registry import MODELS
from gliobench.pipeline import planned_run
from gliobench.pipeline.experiment import Experiment
from gliobench.results.folder import RunFolder
from gliobench.runtime.device import Hardware
from gliobench.training import compilation
from gliobench.training.learner import Learner
from gliobench.training.sampling import Sampler
from tests.plain import plainly

CPU = Hardware(torch.device("cpu"), "float32")


def gradients(network, scans):
    torch.manual_seed(0)
    logits = network(scans)
    logits.sin().sum().backward()
    flat = [parameter.grad.flatten() for parameter in network.parameters() if parameter.grad is not None]
    return logits.detach(), torch.cat(flat), torch.cat([tensor.flatten() for tensor in network.state_dict().values()])


@pytest.mark.parametrize("model", ["scenet", "deepglioseg", "dynunet", "mednext", "attention-unet"])
def test_a_network_in_its_fast_layout_is_the_plain_one(model):
    network = Experiment.of(model, "toy", None, None, seed=0).network().double()
    plain, scans = plainly(network), torch.randn(2, 4, 16, 16, 16, dtype=torch.float64)
    fast = gradients(CPU.place(network), scans.contiguous(memory_format=torch.channels_last_3d))
    assert list(map(type, plain.modules())) != list(map(type, network.modules()))
    for got, expected in zip(fast, gradients(plain, scans), strict=True):
        assert (got - expected).norm() < 1e-8 * expected.norm()


@pytest.mark.parametrize("norm", [nn.InstanceNorm3d(4, affine=True), nn.GroupNorm(4, 4), nn.BatchNorm3d(4)], ids=str)
def test_norms_keep_the_layout_both_ways(norm):
    x = torch.randn(2, 4, 5, 6, 7).contiguous(memory_format=torch.channels_last_3d).requires_grad_()
    y = CPU.place(norm)(x)
    assert all(
        tensor.is_contiguous(memory_format=torch.channels_last_3d) for tensor in (y, *torch.autograd.grad(y, x, y))
    )


@pytest.mark.parametrize("is_learning", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1},
        {"kernel_size": 1, "stride": 2, "bias": False},
        {"kernel_size": 3, "padding": 1, "groups": 2},
        {"kernel_size": (1, 3, 2), "padding": (0, 2, 1), "dilation": 2},
        {"kernel_size": 3, "padding": "same"},
        {"kernel_size": 3, "padding": 1, "padding_mode": "reflect"},
    ],
    ids=str,
)
def test_a_convolution_on_one_thread_is_the_plain_one(request, options, is_learning):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    plain = nn.Conv3d(4, 6, **options)
    fast, x = CPU.place(deepcopy(plain)), torch.randn(1, 4, 5, 6, 7).contiguous(memory_format=torch.channels_last_3d)
    with torch.set_grad_enabled(is_learning):
        torch.testing.assert_close(fast(x), plain(x))
        torch.testing.assert_close(fast(x[0]), plain(x[0]))
        if options == {"kernel_size": 1} or not (is_learning or type(fast) is nn.Conv3d):
            assert fast(x).is_contiguous(memory_format=torch.channels_last_3d)


def learn(toy, model, settings):
    """The loss and the weights after a step, and the bytes that were kept for its backward pass."""
    experiment = Experiment.of(model, "toy", None, settings, seed=0)
    recipe, kept = experiment.method.recipe, {}
    learner = Learner(experiment.network(), recipe, CPU)
    learner.optimizer = torch.optim.SGD(learner.network.parameters())
    samples = Sampler(list(toy.cases.values()), toy.scheme, recipe, 0, CPU).batch(0)

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = learner.step(samples, 0.1).item()
    return loss, torch.cat([tensor.flatten() for tensor in learner.network.state_dict().values()]), sum(kept.values())


@pytest.mark.parametrize("model", MODELS)
def test_activation_checkpointing_keeps_less_and_changes_nothing(toy, model):
    dropout = {"model.dropout": 0.2} if model == "deepglioseg" else {}
    plain, recomputed = (learn(toy, model, dropout | {"train.recompute": enabled}) for enabled in (False, True))
    assert recomputed[0] == plain[0]
    torch.testing.assert_close(recomputed[1], plain[1], atol=1e-6, rtol=0)
    assert recomputed[2] < 0.7 * plain[2]


@pytest.mark.parametrize(
    ("model", "backend", "settings"),
    [
        ("scenet", "aot_eager", {"model.levels": 2}),
        pytest.param("deepglioseg", "aot_eager", {"train.recompute": True}, marks=pytest.mark.slow),
        pytest.param("scenet", "inductor", {"model.levels": 2}, marks=pytest.mark.slow),
    ],
)
def test_a_compiled_step_is_one_graph_and_the_plain_step(toy, monkeypatch, model, backend, settings):
    real, graphs = torch.compile, torch._dynamo.utils.counters["stats"]
    monkeypatch.setattr(
        torch, "compile", lambda *arguments, **options: real(*arguments, **options, backend=backend, fullgraph=True)
    )
    before = graphs["unique_graphs"]
    plain, compiled = (learn(toy, model, settings | {"train.compile": enabled}) for enabled in (False, True))
    assert graphs["unique_graphs"] == before + 1
    assert compiled[0] == pytest.approx(plain[0], rel=1e-5)
    torch.testing.assert_close(compiled[1], plain[1], atol=1e-4, rtol=0)


def test_auto_compiles_only_a_long_run_of_our_own_network_on_a_gpu(brief_run, monkeypatch):
    monkeypatch.setattr(compilation, "_has_triton", lambda _: True)
    monkeypatch.setattr(planned_run, "fastest_precision", lambda _: "float32")

    def plan_with(recipe_name):
        recipe = MODELS["scenet"].with_recipe(recipe_name, {"train.compile": "auto"}).recipe
        return brief_run.result.model_copy(update={"recipe": recipe})

    def compiles(plan, device):
        return planned_run._resolve_auto(plan, RunFolder(Path("new")), torch.device(device)).train.compile

    long, short = plan_with("common"), plan_with("toy")
    outside = long.model_copy(update={"model_digest": "0"})
    asked = [(long, "cuda"), (long, "cpu"), (short, "cuda"), (outside, "cuda")]
    assert [compiles(plan, device) for plan, device in asked] == [True, False, False, False]
