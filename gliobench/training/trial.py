"""Trying a user's loss, optimiser and augmentation on made-up tensors on the CPU, before any data is read."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from gliobench.config.labels import MODALITIES, Anatomy
from gliobench.config.recipe import Recipe
from gliobench.errors import InputError
from gliobench.models.building import build, head_of, on_meta_device
from gliobench.models.factories import ROLES, explain
from gliobench.models.heads import Head
from gliobench.models.outputs import map_tensors
from gliobench.models.registry import Model
from gliobench.runtime.process_state import seed_torch
from gliobench.runtime.torchrun import torchrun_process
from gliobench.training.checkpoints import decode, encode
from gliobench.training.extensions import OwnAugmentation, OwnLoss, own_optimizer

_CPU = torch.device("cpu")
_AUGMENTED_SAMPLES = 6


def try_extensions(model: Model, recipe: Recipe, anatomy: Anatomy) -> None:
    """Raise an error that explains the problem, if one of them would fail, or would make a run unrepeatable."""
    for name, section in recipe.extensions.items():
        subject = f"The {ROLES[name].noun} {section.factory}"
        try:
            with torch.random.fork_rng(devices=[]):
                seed_torch(0, _CPU)
                problem = _TRIALS[name](model, recipe, anatomy)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{subject} fails with {explain(error)}") from error
        if problem:
            raise InputError(f"{subject} {problem}")


def _loss_problem(model: Model, recipe: Recipe, anatomy: Anatomy) -> str | None:
    size, patch = recipe.train.micro_batch_size, recipe.data.patch

    def forward(network: nn.Module, device: torch.device) -> tuple[object, Head]:
        return network.train()(torch.zeros(size, len(MODALITIES), *patch, device=device)), head_of(network)

    shapes, head = on_meta_device(model, recipe, anatomy, forward)
    output = map_tensors(_made_up_like, shapes)
    targets = head.targets(torch.stack([_made_up_tissues(patch, anatomy, sample) for sample in range(size)]))
    loss = OwnLoss(recipe, anatomy)
    if any(parameter.requires_grad for parameter in loss.parameters()):
        return "has parameters, which nothing would train. Put them in the network, and return them in its dict."
    state = deepcopy(loss.state_dict())

    def value_of(output: object, targets: Tensor) -> Tensor:
        loss.load_state_dict(state)
        seed_torch(0, _CPU)
        value: Tensor = loss(output, targets.clone())
        return value

    value = value_of(output, targets)
    if not isinstance(value, Tensor) or value.ndim:
        kind = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        return f"returns {kind}. It must return a tensor of one number, such as a mean."
    if not value.requires_grad:
        return "returns a value without a gradient. Compute it from `output` with torch, without detach or item."
    value.backward()
    if not torch.allclose(value, value_of(output, targets), rtol=1e-6, atol=0, equal_nan=True):
        return (
            "gives another value each time for the same input, so a run could not be resumed.\n"
            "Draw random numbers with torch, and keep any state in the buffers of an nn.Module."
        )
    world_size = torchrun_process().world_size
    if world_size > 1 and not size % world_size:
        shards = [partial(_shard, size=size, samples=slice(rank, None, world_size)) for rank in range(world_size)]
        by_rank = torch.stack([value_of(map_tensors(shard, output), shard(targets)) for shard in shards])
        if not torch.allclose(value, by_rank.mean(), rtol=1e-4, atol=1e-7, equal_nan=True):
            return (
                f"is not a mean over the samples of a batch, so {world_size} processes would not match one.\n"
                "Compute it for each sample and take the mean, or train in one process."
            )
    return None


def _shard(tensor: Tensor, size: int, samples: slice) -> Tensor:
    return tensor[samples] if tensor.shape[:1] == (size,) else tensor


def _made_up_like(tensor: Tensor) -> Tensor:
    """Between 0 and 1, which suits logits, probabilities and variances alike."""
    if not tensor.is_floating_point():
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    return torch.rand(tensor.shape, requires_grad=True).clone()


def _made_up_tissues(patch: tuple[int, ...], anatomy: Anatomy, sample: int) -> Tensor:
    """Nested boxes, one for each tissue, which are smaller in each further sample."""
    tissues = torch.zeros(patch, dtype=torch.uint8)
    for depth, tissue in enumerate(anatomy.tissues[1:], start=1):
        margins = [side * (depth + sample) // (2 * (len(anatomy.tissues) + sample)) for side in patch]
        tissues[*(slice(margin, side - margin) for margin, side in zip(margins, patch, strict=True))] = tissue
    return tissues


def _optimizer_problem(model: Model, recipe: Recipe, anatomy: Anatomy) -> str | None:
    network = build(model, recipe, anatomy)
    optimizer = own_optimizer(network, recipe)
    trained = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if not trained <= set(network.parameters()):
        return "trains parameters that are not those of the network that it was given."
    if not all(group.get("lr") is not None for group in optimizer.param_groups) or not any(
        group["lr"] for group in optimizer.param_groups
    ):
        return "has no learning rate `lr` for the schedule to scale."

    def step(network: nn.Module, optimizer: torch.optim.Optimizer, seed: int) -> None:
        seed_torch(seed, _CPU)
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter) if parameter.requires_grad else None
        optimizer.step()
        network.zero_grad()

    step(network, optimizer, seed=1)
    saved = decode(bytes(encode({"network": network.state_dict(), "optimizer": optimizer.state_dict()})))
    resumed = build(model, recipe, anatomy)
    resumed_optimizer = own_optimizer(resumed, recipe)
    resumed.load_state_dict(saved["network"])
    resumed_optimizer.load_state_dict(saved["optimizer"])
    step(network, optimizer, seed=2)
    step(resumed, resumed_optimizer, seed=2)
    if not all(map(torch.equal, network.parameters(), resumed.parameters())):
        return "keeps state that its state_dict lacks, so a run could not be resumed. Keep it in `self.state`."
    return None


def _augmentation_problem(model: Model, recipe: Recipe, anatomy: Anatomy) -> str | None:
    augmentation, patch = OwnAugmentation(recipe, anatomy, _CPU), recipe.data.patch
    original = torch.randn(len(MODALITIES), *patch), _made_up_tissues(patch, anatomy, 0)

    def augmented(seed: int) -> tuple[Tensor, Tensor]:
        scans, tissues = map(torch.clone, original)
        augmentation.apply(scans, tissues, seed)
        return scans, tissues

    for seed in range(_AUGMENTED_SAMPLES):
        scans, tissues = augmented(seed)
        if not scans.isfinite().all():
            return "returns scans that are not finite. They are normalised, so about half of their values are negative."
        if unknown := set(tissues.unique().tolist()) - set(anatomy.tissues):
            meanings = ", ".join(f"{int(tissue)} {tissue.word}" for tissue in anatomy.tissues)
            return f"returns the label {min(unknown)}. The labels are {meanings}."
        if not all(map(torch.equal, (scans, tissues), augmented(seed))):
            return (
                "gives another result each time for the same generator, so a run could not be resumed.\n"
                "Draw from `generator`, or seed your own generator from it at each call."
            )
    return None


_TRIALS: dict[str, Callable[[Model, Recipe, Anatomy], str | None]] = {
    "loss": _loss_problem,
    "optimizer": _optimizer_problem,
    "augment": _augmentation_problem,
}
