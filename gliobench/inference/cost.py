"""What a network costs in parameters and multiply-accumulates (MACs), counted without computing anything."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from gliobench.config.labels import ADULT, MODALITIES, Anatomy
from gliobench.config.recipe import Infer, Recipe
from gliobench.inference.sliding_window import Forward, volume_inference
from gliobench.models.building import contract_of, on_meta_device
from gliobench.models.registry import Model

COUNTED_SIDES = (128, 128, 128)


class Cost(NamedTuple):
    params: int
    macs: int
    """Of convolutions, linear layers and attention products."""
    passes: int


def count_cost(
    model: Model,
    recipe: Recipe,
    anatomy: Anatomy = ADULT,
    sides: tuple[int, ...] = COUNTED_SIDES,
    infer: Infer | None = None,
) -> Cost:
    """The cost of predicting a volume of `sides` under `infer`. The default is one pass, if the network allows it."""

    @torch.no_grad()
    def measure(network: nn.Module, device: torch.device) -> Cost:
        shapes: list[torch.Size] = []

        def record_shape(scans: Tensor) -> Tensor:
            shapes.append(scans.shape)
            return scans

        infer_volume: Forward = volume_inference(
            record_shape, contract_of(network), recipe.data.patch, infer or Infer(overlap=0)
        )
        infer_volume(torch.empty(1, len(MODALITIES), *sides, device="meta"))
        # All passes have the same shape. Fused attention on a CPU would be counted as 0, so use the unfused kind.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            network.eval()(torch.zeros(shapes[0], device=device))
        params = sum(parameter.numel() for parameter in network.parameters())
        return Cost(params, len(shapes) * counter.get_total_flops() // 2, len(shapes))

    return on_meta_device(model, recipe, anatomy, measure)
