"""Swin UNETR: Hatamizadeh et al., BrainLes 2021, from MONAI."""

from typing import Annotated

import torch
from monai.networks.nets.swin_unetr import SwinUNETR
from pydantic import Field
from torch import nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy

COARSEST_STRIDE = 32


def build(
    patch: tuple[int, int, int],
    width: Annotated[int, Field(gt=0, le=192, multiple_of=12)] = 48,
    window: Annotated[int, Field(ge=2, le=8)] = 7,
    recompute: bool = True,
    anatomy: Anatomy = ADULT,
) -> nn.Module:
    """`recompute` turns on activation checkpointing for attention: without it, `common` takes 23 GiB on a CPU."""
    with torch.device("cpu"):  # its constructor reads tensors' values, which meta tensors do not have
        network = SwinUNETR(
            len(MODALITIES), len(anatomy.regions), feature_size=width, window_size=window, use_checkpoint=recompute
        )
    if max(patch) == COARSEST_STRIDE:
        # The bottleneck then has one voxel, which instance norm would set to 0. Normalise over its channels instead.
        bottleneck = network.encoder10.layer
        bottleneck.norm1, bottleneck.norm2 = (nn.GroupNorm(1, 16 * width, affine=False) for _ in range(2))
    return Contract(side_multiple=COARSEST_STRIDE).bind(network)
