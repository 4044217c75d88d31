"""One code path serves every device. The meta device stands in for a GPU: it has no values to wait for."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gliobench.config.recipe import Recipe
from gliobench.inference.segmenter import Predictor, Scans
from gliobench.models.building import build
from gliobench.models.registry import MODELS, find_model
from gliobench.runtime.device import Hardware, fastest_precision
from gliobench.training.learner import Learner
from gliobench.training.sampling import Sampler

META = Hardware(torch.device("meta"), "float32")
EVERYTHING_ON = {
    **{f"augment.{name}.p": 1 for name in ("warp", "flip", "intensity", "noise", "drop_modality")},
    **{f"augment.{name}.p": 1 for name in ("zoom", "blur", "contrast", "low_resolution", "gamma")},
    "augment.brain_only": True,
    "augment.noise.sigma": 0.1,
    "data.stride": 2,
    "train.batch": 2,
}


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA refuses, which not every meta kernel does: operands on two devices."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        devices = {leaf.device for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf) and leaf.ndim}
        assert len(devices) <= 1, f"{operation} mixes {devices}"
        return operation(*args, **(kwargs or {}))


def learn_on_meta(toy, network, recipe, steps):
    learner = Learner(network, recipe, META)
    sampler = Sampler(list(toy.cases.values()), toy.scheme, recipe, 0, META)
    with OneDevice():
        return [learner.step(sampler.batch(step), 1e-3) for step in range(steps)]


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_step_and_a_prediction_stay_on_the_device(toy, model):
    recipe = model.with_recipe("toy", EVERYTHING_ON).recipe
    network = build(model, recipe)
    assert learn_on_meta(toy, network, recipe, steps=1)[0].is_meta
    with OneDevice(), torch.no_grad():
        assert Predictor(network, recipe, META).probabilities(Scans(toy.cases["Toy_000"])).is_meta


def test_deepgliosegs_loss_stays_on_the_device(toy):
    model = find_model("deepglioseg")
    recipe = model.with_recipe("paper", {"data.patch": 16, "train.pieces": 2}).recipe
    assert learn_on_meta(toy, build(model, recipe), recipe, steps=1)[0].is_meta


def test_nnunets_recipe_and_a_moving_average_stay_on_the_device(toy):
    model = find_model("nnunet")
    settings = {"model.levels": 3, "data.patch": 16, "train.ema": 0.9, "infer.flips": False}
    recipe = model.with_recipe("nnunet", EVERYTHING_ON | settings).recipe
    network = build(model, recipe)
    assert learn_on_meta(toy, network, recipe, steps=2)[-1].is_meta
    with OneDevice(), torch.no_grad():
        assert Predictor(network, recipe, META).probabilities(Scans(toy.cases["Toy_000"])).is_meta


def test_ranger_sliding_window_and_test_time_augmentation_stay_on_the_device(toy):
    model = find_model("unet3d")
    settings = {"optimizer.name": "ranger", "model.levels": 2, "infer.tiled": True, "infer.flips": True}
    recipe = model.with_recipe("toy", EVERYTHING_ON | settings).recipe
    network = build(model, recipe)
    assert learn_on_meta(toy, network, recipe, steps=7)[-1].is_meta  # past rectification and a lookahead
    with OneDevice(), torch.no_grad():
        assert Predictor(network, recipe, META).probabilities(Scans(toy.cases["Toy_000"])).is_meta


@pytest.mark.parametrize(
    ("fault", "message"), [(lambda y: y * torch.ones(y.shape[-1]), "mixes"), (lambda y: y / y.max().item(), "meta")]
)
def test_a_stray_tensor_and_a_host_sync_are_caught(toy, fault, message):
    model = find_model("unet3d")
    recipe = model.with_recipe("toy").recipe
    network = build(model, recipe)
    network.register_forward_hook(lambda _, __, output: fault(output))
    with pytest.raises((AssertionError, RuntimeError), match=message):
        learn_on_meta(toy, network, recipe, steps=1)


@pytest.mark.parametrize(("instructions", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_a_cpu_gets_bfloat16_only_with_the_instructions(monkeypatch, instructions, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": instructions}, raising=False)
    assert fastest_precision(torch.device("cpu")) == precision
    monkeypatch.delattr(torch.cpu, "get_capabilities")  # as before torch 2.11
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    assert fastest_precision(torch.device("cpu")) == precision


@pytest.mark.parametrize(
    ("sides", "kernel", "stride"),
    [((2, 4, 4), 3, 1), ((4, 1, 1), 3, 2), ((5, 1, 4), 5, 1), ((3, 3, 3), 3, 1), ((7, 7, 7), 7, 1)],
)
def test_sixteen_bit_gradients_are_right_on_thin_maps(sides, kernel, stride):
    torch.manual_seed(0)
    convolution = torch.nn.Conv3d(64, 64, kernel, stride, kernel // 2)
    hardware = Hardware(torch.device("cpu"), "bfloat16")
    x = torch.randn(2, 64, *sides).contiguous(memory_format=torch.channels_last_3d)
    (expected,) = torch.autograd.grad(convolution(x).square().sum(), convolution.weight)
    Learner(convolution, Recipe(train={"steps": 1}), hardware)
    for _ in range(3):
        with hardware.autocast():
            (got,) = torch.autograd.grad(convolution(x).float().square().sum(), convolution.weight)
        assert (got - expected).norm() < 0.02 * expected.norm()
