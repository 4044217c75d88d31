"""A network for a training loop of one's own."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from gliobench.io.files import PathLike
from gliobench.pipeline.experiment import MAX_SEED, Experiment
from gliobench.runtime.process_state import process_state_restored

_CPU = torch.device("cpu")


def create_model(
    name: str,
    *,
    task: PathLike = "brats2021",
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> nn.Module:
    """The network that `run` would train, on the CPU. It maps scans (B, 4, D, H, W) to logits.

    Args:
        name: A model or variant from `gliobench list models`, or `module:factory`.
        task: It decides the output channels, and for `toy` the default recipe.
        recipe, settings: As for `run`. Options are settings too: `{"model.width": 16}`.
        seed: Start from the weights of a run with this seed. Default: draw from torch's generator, as any module does.
    """
    drawn_seed = int(torch.randint(MAX_SEED, ())) if seed is None else seed
    with process_state_restored(_CPU):
        return Experiment.of(name, task, recipe, settings, drawn_seed).network()
