"""Attention U-Net: Oktay et al., MIDL 2018, in MONAI's variant.

It strides where the original pools, gates every skip, and has no deep supervision.
"""

from typing import Annotated

from monai.networks.nets.attentionunet import AttentionUnet
from pydantic import Field
from torch import nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy


def build(
    width: Annotated[int, Field(gt=0, le=256, multiple_of=2)] = 16,
    levels: Annotated[int, Field(ge=2, le=6)] = 5,
    anatomy: Anatomy = ADULT,
) -> nn.Module:
    widths = [width * 2**level for level in range(levels)]
    network = AttentionUnet(3, len(MODALITIES), len(anatomy.regions), widths, strides=[2] * (levels - 1))
    return Contract(side_multiple=2 ** (levels - 1)).bind(network)
