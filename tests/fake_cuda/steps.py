"""Steps and predictions on fake CUDA tensors, which follow CUDA's dispatch and autocast rules, and hold no values."""

import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

from gliobench.inference.segmenter import Predictor, Scans
from gliobench.models.building import build
from gliobench.models.registry import MODELS
from gliobench.runtime import distributed
from gliobench.runtime.device import Hardware
from gliobench.runtime.torchrun import TorchrunProcess
from gliobench.training import data_parallel
from gliobench.training.learner import Learner
from gliobench.training.sampling import Sampler
from tests.training.test_devices import EVERYTHING_ON

GPU, CPU = torch.device("cuda", 0), Hardware(torch.device("cpu"), "float32")
aten = torch.ops.aten
both_precisions = pytest.mark.parametrize("precision", ["bfloat16", "float16"])


class NoWaiting(TorchDispatchMode):
    """Refuses the copies that wait for the device. Fake tensors themselves refuse `item` and `nonzero`."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation is aten._fused_sgd_.default:  # it has no fake kernel, and works in place
            return None
        output = operation(*args, **kwargs)
        if operation in (aten._to_copy.default, aten.copy_.default):
            source, is_async = (args[1], any(args[2:])) if operation is aten.copy_.default else (args[0], False)
            if source.is_cuda != output.is_cuda:
                assert output.is_cuda and (is_async or kwargs.get("non_blocking")), f"{operation} waits"  # noqa: PT018
        return output


@pytest.fixture(autouse=True)
def _a_gpu(monkeypatch):
    class HostGenerator(torch.Generator):
        def __new__(cls, _device="cpu"):
            return super().__new__(cls)

    monkeypatch.setattr(torch, "Generator", HostGenerator)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    with torch.autograd.set_multithreading_enabled(False):
        yield


def step_and_predict(toy, model, recipe_name, settings, precision, fault=None):
    recipe, hardware = MODELS[model].with_recipe(recipe_name, settings).recipe, Hardware(GPU, precision)
    samples = Sampler(list(toy.cases.values()), toy.scheme, recipe, 0, CPU).batch(0)
    network, computed_in = build(MODELS[model], recipe), set()
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv3d):
            layer.register_forward_hook(lambda _, __, maps: computed_in.add(maps.dtype))
    if fault:
        network.register_forward_hook(lambda _, __, logits: fault(logits))
    with FakeTensorMode(allow_non_fake_inputs=True):
        move_to_gpu(network)
        learner = Learner(network, recipe, hardware)
        assert learner.scaler.is_enabled() == (precision == "float16")
        with NoWaiting():
            loss = learner.step(samples, 1e-3)
        with torch.no_grad(), learner.for_prediction():
            probabilities = Predictor(network, recipe, hardware).probabilities(Scans(toy.cases["Toy_000"]))
    assert getattr(torch, precision) in computed_in
    assert {(tensor.device, tensor.dtype) for tensor in (loss, probabilities)} == {(GPU, torch.float32)}


def move_to_gpu(network):
    """`Module.to` cannot turn a real tensor into a fake one. This also leaves `Hardware.place` nothing to copy."""
    for module in network.modules():
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            layout = torch.channels_last_3d if tensor.ndim == 5 else torch.contiguous_format
            moved = torch.empty(tensor.shape, dtype=tensor.dtype, device=GPU, memory_format=layout)
            is_weight = isinstance(tensor, torch.nn.Parameter)
            setattr(module, name, torch.nn.Parameter(moved, tensor.requires_grad) if is_weight else moved)
    network.to = lambda *_, **__: network


@both_precisions
@pytest.mark.parametrize("model", MODELS)
def test_every_model(toy, model, precision):
    step_and_predict(toy, model, "toy", {"train.batch": 1, "infer.overlap": 0}, precision)


@both_precisions
@pytest.mark.parametrize(
    ("model", "recipe", "settings"),
    [
        ("nnunet", "nnunet", EVERYTHING_ON | {"augment.gamma.inverted_p": 1, "train.ema": 0.9, "model.levels": 3}),
        ("scenet", "paper", {"model.levels": 2, "optimizer.name": "adamw", "infer.average": "logits"}),
        ("deepglioseg", "paper", {"train.batch": 2, "train.pieces": 1, "infer.flips": False}),
    ],
)
def test_every_loss_augmentation_and_blending(toy, model, recipe, settings, precision):
    step_and_predict(toy, model, recipe, {"data.patch": 32, "data.stride": 2} | settings, precision)


@pytest.mark.parametrize("optimizer", ["muon", "ranger"])
def test_an_optimiser_that_is_not_fused_waits_only_under_float16(toy, optimizer):
    """It counts its steps on the host, which must therefore learn whether the gradients overflowed."""
    settings = {"optimizer.name": optimizer, "model.levels": 2}
    step_and_predict(toy, "scenet", "toy", settings, "bfloat16")
    with pytest.raises(DataDependentOutputException):
        step_and_predict(toy, "scenet", "toy", settings, "float16")


@pytest.mark.parametrize(
    "fault",
    [
        lambda logits: logits / logits.max().item(),
        lambda logits: logits + logits[logits > 0].sum(),
        lambda logits: logits + torch.ones(1).to(logits.device),
        lambda logits: logits + logits.max().cpu(),
    ],
)
def test_a_wait_is_caught(toy, fault):
    with pytest.raises((DataDependentOutputException, DynamicOutputShapeException, AssertionError), match=r"aten\."):
        step_and_predict(toy, "unet3d", "toy", {}, "bfloat16", fault)


def only_graph(model, recipe, precision):
    """With `fullgraph`, a break raises before the backend is reached. Running the graph would only take time."""

    def keep_and_stop(graph, _):
        graphs.append(graph)
        raise RuntimeError("traced")

    recipe, hardware, graphs = MODELS[model].with_recipe(recipe).recipe, Hardware(GPU, precision), []
    network = build(MODELS[model], recipe)
    torch._dynamo.reset()
    with FakeTensorMode(allow_non_fake_inputs=True):
        move_to_gpu(network)
        Learner(network, recipe.resolved(precision, compile=False), hardware)
        scans = torch.empty(recipe.train.micro_batch_size, *recipe.data.patch, 4, device=GPU).movedim(-1, 1)
        with hardware.autocast(), pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="traced"):
            torch.compile(network, backend=keep_and_stop, fullgraph=True)(scans)
    return graphs[0]


@pytest.mark.parametrize(
    ("model", "recipe", "precision"),
    [("scenet", "paper", "bfloat16"), ("deepglioseg", "paper", "float16"), ("nnunet", "nnunet", "bfloat16")],
)
def test_the_network_is_one_graph(model, recipe, precision):
    assert "conv3d" in only_graph(model, recipe, precision).code


def test_deepglioseg_is_one_graph_with_batch_norm_over_two_ranks(monkeypatch):
    monkeypatch.setattr(distributed, "_process", TorchrunProcess(world_size=2))
    monkeypatch.setattr(data_parallel, "DistributedDataParallel", lambda network, **_: network)
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        graph = only_graph("deepglioseg", "paper", "bfloat16")
    finally:
        torch.distributed.destroy_process_group()
    assert "conv3d" in graph.code
    assert any("all_reduce" in part.code for part in graph.children() if isinstance(part, torch.fx.GraphModule))
