"""MedNeXt: Roy et al., MICCAI 2023, from MONAI."""

from typing import Annotated, Literal

from monai.networks.nets.mednext import MedNeXt
from pydantic import Field
from torch import nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy

# Blocks and expansion ratios from the top level down to the bottleneck. The decoder mirrors the encoder.
SIZES = {
    "S": ((2, 2, 2, 2, 2), (2, 2, 2, 2, 2)),
    "B": ((2, 2, 2, 2, 2), (2, 3, 4, 4, 4)),
    "M": ((3, 4, 4, 4, 4), (2, 3, 4, 4, 4)),
    "L": ((3, 4, 8, 8, 8), (3, 4, 8, 8, 8)),
}


def build(
    size: Literal["S", "B", "M", "L"] = "S",
    width: Annotated[int, Field(gt=0, le=128)] = 32,
    levels: Annotated[int, Field(ge=2, le=5)] = 5,
    kernel: Literal[3, 5] = 3,
    anatomy: Anatomy = ADULT,
) -> nn.Module:
    (*blocks, deepest_blocks), (*ratios, deepest_ratio) = (by_level[:levels] for by_level in SIZES[size])
    network = MedNeXt(
        init_filters=width,
        in_channels=len(MODALITIES),
        out_channels=len(anatomy.regions),
        kernel_size=kernel,
        use_residual_connection=True,
        blocks_down=blocks,
        blocks_bottleneck=deepest_blocks,
        blocks_up=blocks[::-1],
        encoder_expansion_ratio=ratios,
        bottleneck_expansion_ratio=deepest_ratio,
        decoder_expansion_ratio=ratios[::-1],
    )
    return Contract(side_multiple=2 ** (levels - 1)).bind(network)
