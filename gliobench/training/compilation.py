"""Whether a run's steps go through `torch.compile`, and going on without where that fails."""

import logging
import math
import os
import shutil
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from gliobench.config.recipe import Recipe
from gliobench.models.factories import explain
from gliobench.runtime.process_state import random_state_restored

T = TypeVar("T")

# Compiling takes minutes. For scale, 20,000 patches of 128³ train for half an hour at 0.1 s a patch.
MIN_VOXELS_TO_COMPILE = 20_000 * 128**3

log = logging.getLogger(__name__)


def is_worth_compiling(recipe: Recipe, training_cases: int, device: torch.device) -> bool:
    """Only for a long run on a GPU. On a CPU the compiled steps of both papers' networks are no faster."""
    voxels = recipe.train.total_steps(training_cases) * recipe.train.batch * math.prod(recipe.data.patch)
    return device.type == "cuda" and voxels >= MIN_VOXELS_TO_COMPILE and _has_triton(device)


def _has_triton(device: torch.device) -> bool:
    """Triton needs a Volta GPU (sm_70) or newer, and a C compiler with Python's headers to build its launcher."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return (
        bool(find_spec("triton")) and has_compiler and has_headers and torch.cuda.get_device_capability(device)[0] >= 7
    )


class TrainingForward:
    """A network's forward pass in training. Prediction is never compiled, since its input shapes vary."""

    def __init__(self, network: nn.Module, device: torch.device, compile: bool) -> None:
        self._network, self._device, self._is_on_trial = network, device, compile
        self._forward = torch.compile(network, dynamic=False) if compile else network

    @property
    def is_compiled(self) -> bool:
        return self._forward is not self._network

    def __call__(self, scans: Tensor) -> object:
        return self._forward(scans)

    def with_fallback(self, passes: Callable[[], T]) -> T:
        """Run a step's forward and backward `passes`. The first step compiles both, and is redone if that fails."""
        if not self._is_on_trial:
            return passes()
        self._is_on_trial = False
        buffers = [buffer.clone() for buffer in self._network.buffers()]
        try:
            with random_state_restored(self._device):
                return passes()
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning(f"torch.compile failed, so training goes on without it. {explain(error)}")
        self._forward = self._network
        self._network.zero_grad()
        for buffer, before in zip(self._network.buffers(), buffers, strict=True):
            buffer.copy_(before)
        return passes()
