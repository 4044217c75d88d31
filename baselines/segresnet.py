"""SegResNet: Myronenko, BrainLes 2018, from MONAI, without the VAE branch. The paper's width is 32."""

from typing import Annotated

from monai.networks.nets.segresnet import SegResNet
from pydantic import Field
from torch import nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy


def build(
    width: Annotated[int, Field(gt=0, le=256, multiple_of=8)] = 16,
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2,
    anatomy: Anatomy = ADULT,
) -> nn.Module:
    network = SegResNet(3, width, len(MODALITIES), len(anatomy.regions), dropout_prob=dropout)
    return Contract(side_multiple=8).bind(network)
