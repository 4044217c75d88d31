"""The network that nnU-Net plans for BraTS (Isensee et al., Nature Methods 2021), as MONAI's DynUNet.

It is the layout alone: not nnU-Net's planning, deep supervision, augmentation or ensembling.
"""

from typing import Annotated

from monai.networks.nets.dynunet import DynUNet
from pydantic import Field
from torch import nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy


def build(
    width: Annotated[int, Field(gt=0, le=128)] = 32,
    levels: Annotated[int, Field(ge=3, le=7)] = 6,
    anatomy: Anatomy = ADULT,
) -> nn.Module:
    widths = [min(width * 2**level, 10 * width) for level in range(levels)]
    halvings = [2] * (levels - 1)
    network = DynUNet(3, len(MODALITIES), len(anatomy.regions), [3] * levels, [1, *halvings], halvings, filters=widths)
    return Contract(side_multiple=2 ** (levels - 1)).bind(network)
