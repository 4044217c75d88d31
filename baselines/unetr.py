"""UNETR: Hatamizadeh et al., WACV 2022, from MONAI. Its position embedding fixes the input's size."""

from typing import Annotated

from monai.networks.nets.unetr import UNETR
from pydantic import Field
from torch import nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy


def build(
    patch: tuple[int, int, int],
    width: Annotated[int, Field(gt=0, le=128)] = 16,
    token_width: Annotated[int, Field(gt=0, le=3072, multiple_of=12)] = 768,
    anatomy: Anatomy = ADULT,
) -> nn.Module:
    network = UNETR(
        len(MODALITIES), len(anatomy.regions), patch, width, token_width, mlp_dim=4 * token_width, num_heads=12
    )
    for name, parameter in network.named_parameters():
        # MONAI's blocks carry a norm for cross-attention that UNETR never uses.
        parameter.requires_grad_("cross_attn" not in name)
    return Contract(side_multiple=16, size=patch).bind(network)
