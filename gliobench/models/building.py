"""Building a model's network, and checking it against its contract before any data is read."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy
from gliobench.config.recipe import Loss, Recipe
from gliobench.errors import InputError, counted
from gliobench.models.factories import explain
from gliobench.models.heads import HEADS, Head
from gliobench.models.outputs import logits_of
from gliobench.models.registry import Model

T = TypeVar("T")

_DECLARE = "network.contract = gliobench.Contract"
_ANATOMY = "_gliobench_anatomy"  # the attribute by which a network remembers what it was built to segment


def build(model: Model, recipe: Recipe, anatomy: Anatomy = ADULT) -> nn.Module:
    try:
        network = model.factory.call(recipe.model, recipe.data.patch, anatomy)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Building {model.name} with {recipe.model} failed.\n{explain(error)}") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"{model.name} returned {type(network).__name__}. It must return a torch.nn.Module.")
    vars(network)[_ANATOMY] = anatomy
    return network


def contract_of(network: nn.Module) -> Contract:
    contract = getattr(network, "contract", Contract())
    if not isinstance(contract, Contract) or contract.head not in HEADS or contract.side_multiple < 1:
        raise InputError(f'The network\'s contract is {contract!r}. Write {_DECLARE}("regions" or "labels", 16).')
    return contract


def head_of(network: nn.Module) -> Head:
    return HEADS[contract_of(network).head](getattr(network, _ANATOMY, ADULT))


def parts_of(network: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The network's children by name, with each `ModuleList` replaced by its items."""
    for name, child in network.named_children():
        if isinstance(child, nn.ModuleList):
            yield from parts_of(child, f"{prefix}{name}.")
        else:
            yield prefix + name, child


def on_meta_device(model: Model, recipe: Recipe, anatomy: Anatomy, action: Callable[[nn.Module, torch.device], T]) -> T:
    """Call `action` on a new network on the meta device, which computes nothing, or on the CPU if it needs values."""

    def attempt(device: torch.device) -> T:
        with device:
            network = build(model, recipe, anatomy)
        return action(network.to(device), device)

    try:
        return attempt(torch.device("meta"))
    except Exception:
        if model.source_digest is None:  # every built-in model runs on the meta device, so the error is real
            raise
    return attempt(torch.device("cpu"))


def check_contract(model: Model, recipe: Recipe, anatomy: Anatomy = ADULT, training: bool = True) -> None:
    """Raise an error that explains the problem, if the network would not work under `recipe`."""

    def check(network: nn.Module, device: torch.device) -> None:
        contract, patch = contract_of(network), recipe.data.patch
        if contract.size not in (None, patch):
            raise InputError(f"{model.name} takes only {contract.size}, but data.patch is {list(patch)}.")
        if training and not any(parameter.requires_grad for parameter in network.parameters()):
            raise InputError(f"{model.name} has no parameters to train.")
        fits = contract.size or not any(side % contract.side_multiple for side in patch)
        advice = "" if fits else f"Set data.patch to sides that are multiples of {contract.side_multiple}."
        output = _check_forward(model, network.train(training), (recipe.train.micro_batch_size, *patch), device, advice)
        if not isinstance(output, Tensor):
            _check_forward(model, network.eval(), (1, *patch), device, advice)
        if not (recipe.infer.tiled or contract.size):
            sides = [count * contract.side_multiple for count in (2, 3, 2)]
            advice = f"Declare the input sizes that it accepts with {_DECLARE}(side_multiple=...) or (size=...)."
            _check_forward(model, network.eval(), (1, *sides), device, advice)
        if training:
            _check_loss(recipe.loss, contract, anatomy)

    on_meta_device(model, recipe, anatomy, check)


def _check_forward(
    model: Model, network: nn.Module, shape: tuple[int, ...], device: torch.device, advice: str
) -> object:
    batch, *sides = shape
    scans = torch.zeros(batch, len(MODALITIES), *sides, device=device)
    problem: str | None
    try:
        output = network(scans)
    except Exception as error:
        problem = f"fails with {explain(error)}"
    else:
        problem = _output_problem(network, scans, output)
    if problem:
        raise InputError(f"Given scans of shape {tuple(scans.shape)}, {model.name} {problem}\n{advice}".rstrip())
    return output


def _output_problem(network: nn.Module, scans: Tensor, output: object) -> str | None:
    head = contract_of(network).head
    expected = (len(scans), len(head_of(network).channels), *scans.shape[2:])
    if not (network.training or isinstance(output, Tensor)):
        return (
            f"returns a {type(output).__name__} in evaluation mode, where it must return one tensor of logits.\n"
            "Return the other outputs only if self.training."
        )
    scales = logits_of(output)
    if not (scales and all(isinstance(logits, Tensor) for logits in scales)):
        return (
            f"returns a {type(output).__name__} that is not understood. In training mode it must return logits, "
            "a list of logits from fine to coarse, or a dict with either of those under 'logits'."
        )
    logits = scales[0]
    for finer, coarser in pairwise(scales):
        if coarser.ndim != finer.ndim or coarser.shape[:2] != finer.shape[:2] or coarser.numel() > finer.numel():
            return (
                f"returns shape {tuple(coarser.shape)} after {tuple(finer.shape)}. A list holds logits with the same "
                "channels, from fine to coarse. Return anything else in a dict, beside 'logits'."
            )
    if logits.shape != expected:
        hint = _channels_hint(logits.shape[1], head_of(network)) if logits.shape[2:] == expected[2:] else ""
        return f"returns shape {tuple(logits.shape)}, where the head '{head}' needs {expected}.{hint}"
    if any(logits.grad_fn and logits.grad_fn.name().startswith(("Sigmoid", "Softmax")) for logits in scales):
        return "returns probabilities. It must return logits: remove the last sigmoid or softmax."
    return None


def _channels_hint(channels: int, head: Head) -> str:
    anatomy = head.anatomy
    if channels == len(anatomy.tissues):
        return f' For a softmax over the tissues, write {_DECLARE}("labels").'
    return (
        f"\nThis task's regions are {', '.join(anatomy.regions)}. A factory with a parameter `anatomy` is told them: "
        "use len(anatomy.regions) channels, or len(anatomy.tissues) for the head 'labels'."
    )


def _check_loss(loss: Loss, contract: Contract, anatomy: Anatomy) -> None:
    if loss.nested and contract.head != "labels":
        raise InputError("loss.nested is for a network with the head 'labels'; this one's regions are nested already.")
    # The count for three regions is accepted on every task, so that one recipe serves them all.
    channels, adult_channels = (
        1 + len(kind.regions) if loss.nested else len(HEADS[contract.head](kind).channels) for kind in (anatomy, ADULT)
    )
    if len(loss.weights) not in (0, channels, adult_channels):
        raise InputError(
            f"loss.weights has {counted(len(loss.weights), 'value')}, "
            f"but the head '{contract.head}' has {channels} channels.\n"
            "Give one weight for each, or loss.weights=[] for equal weights."
        )
