"""What a network costs: parameters and multiply-accumulates, counted without computing anything."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from gliobench.files import PathLike
from gliobench.labels import MODALITIES
from gliobench.registry import Model, find_model
from gliobench.schema import Frozen, Table

COUNTED_INPUT = (len(MODALITIES), 128, 128, 128)


class Profile(Frozen):
    model: str
    options: Table
    input: tuple[int, ...]
    params: int
    macs: int
    """Of convolutions, linear layers and attention products. The papers call these FLOPs."""


def profile(model: str, *, recipe: PathLike | None = None, settings: Mapping[str, Any] | None = None) -> Profile:
    """Count the parameters of `model`, as `recipe` sizes it, and its MACs for one 4x128x128x128 input."""
    entry = find_model(model)
    return count(entry, entry.recipe(recipe, settings).recipe.model)


def count(model: Model, options: Table) -> Profile:
    # On the meta device nothing is allocated, and fused attention, which counts as 0 on a CPU, is counted.
    with torch.device("meta"), torch.no_grad():
        network = model.build(options).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, *COUNTED_INPUT))
    return Profile(
        model=model.name,
        options=options,
        input=COUNTED_INPUT,
        params=sum(parameter.numel() for parameter in network.parameters()),
        macs=counter.get_total_flops() // 2,
    )
