"""A user's own loss, optimiser and augmentation, each made by the factory that the recipe names."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gliobench.config.labels import Anatomy
from gliobench.config.recipe import Recipe
from gliobench.errors import InputError
from gliobench.models.building import head_of
from gliobench.models.factories import ROLES, Factory, explain
from gliobench.models.outputs import map_tensors
from gliobench.runtime.process_state import seed_torch


class OwnLoss(nn.Module):
    """A module, so that the buffers of a loss that has any move to the device, and are kept in checkpoints."""

    def __init__(self, recipe: Recipe, anatomy: Anatomy) -> None:
        super().__init__()
        self.loss = _make("loss", recipe, anatomy)

    def forward(self, output: object, targets: Tensor) -> Any:
        # Under mixed precision the network returns 16 bits, too few for sums over millions of voxels.
        return self.loss(map_tensors(lambda maps: maps.float() if maps.is_floating_point() else maps, output), targets)


class OwnAugmentation:
    def __init__(self, recipe: Recipe, anatomy: Anatomy, device: torch.device) -> None:
        augment = _make("augment", recipe, anatomy)
        self._augment = augment.to(device) if isinstance(augment, nn.Module) else augment
        self._name = recipe.augment.factory

    @torch.no_grad()
    def apply(self, scans: Tensor, tissues: Tensor, seed: int) -> None:
        """Change one sample's `scans`, (4, D, H, W), and `tissues`, (D, H, W), in place."""
        with _globals_seeded(seed + 1, scans.device):
            returned = self._augment(scans.contiguous(), tissues.clone(), torch.Generator().manual_seed(seed))
        pair = returned if isinstance(returned, tuple | list) else [returned]
        shapes = [tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__ for value in pair]
        if shapes != [scans.shape, tissues.shape]:
            raise InputError(
                f"The augmentation {self._name} returned {', '.join(map(str, shapes))}. It must return scans and "
                f"labels of the shapes that it was given, {tuple(scans.shape)} and {tuple(tissues.shape)}."
            )
        scans.copy_(pair[0])
        tissues.copy_(pair[1].round() if pair[1].is_floating_point() else pair[1])


def own_optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    optimizer: torch.optim.Optimizer = _make("optimizer", recipe, head_of(network).anatomy, network)
    return optimizer


def _make(section: str, recipe: Recipe, anatomy: Anatomy, *leading: object) -> Any:
    settings, role = recipe.extensions[section], ROLES[section]
    factory = Factory.named(settings.factory, role)
    try:
        with _globals_seeded(0, torch.device("cpu")):  # what it draws is then the same on resuming, and on every rank
            made = factory.call(settings.options, recipe.data.patch, anatomy, *leading)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Calling {factory} with {settings.options} failed. It must return {role.product}.\n{explain(error)}"
        ) from error
    if not (isinstance(made, torch.optim.Optimizer) if section == "optimizer" else callable(made)):
        raise InputError(f"{factory} returned {type(made).__name__}. It must return {role.product}.")
    return made


@contextmanager
def _globals_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Other libraries' transforms draw from the global generators. Seed those, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            seed_torch(seed, device)
            random.seed(seed)
            np.random.seed(divmod(seed, 2**32))  # noqa: NPY002
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
