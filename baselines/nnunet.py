"""nnU-Net's networks for BraTS: the plain one (Isensee et al., Nature Methods 2021), and the one with a residual
encoder of size M (Isensee et al., MICCAI 2024). Both are held to nnU-Net's own in tests.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy
from gliobench.models.layers import instance_norm

SLOPE = 0.01  # of the leaky ReLU
RESIDUAL_BLOCKS = (1, 3, 4, 6, 6, 6, 6)  # at each level

Width = Annotated[int, Field(gt=0, le=128)]
Levels = Annotated[int, Field(ge=2, le=len(RESIDUAL_BLOCKS))]


class ConvNorm(nn.Module):
    """A convolution, instance normalisation and, unless a residual sum comes first, leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, *, relu: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv3d(inputs, outputs, kernel, stride, kernel // 2, bias=kernel > 1)
        self.norm = nn.InstanceNorm3d(outputs, affine=True)
        self.slope = SLOPE if relu else 1.0

    def forward(self, x: Tensor) -> Tensor:
        return instance_norm(self.conv(x), self.norm, self.slope)


class ResidualBlock(nn.Module):
    """ResNet-D's basic block, whose shortcut pools before it projects. It starts out as the shortcut alone."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first, self.second = ConvNorm(inputs, outputs, stride=stride), ConvNorm(outputs, outputs, relu=False)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(nn.AvgPool3d(stride))
        if inputs != outputs:
            self.shortcut.append(ConvNorm(inputs, outputs, kernel=1, relu=False))
        nn.init.zeros_(self.second.norm.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu_(self.second(self.first(x)) + self.shortcut(x), SLOPE)


class Upsample(nn.ConvTranspose3d):
    """Doubles the resolution. Its bias is added apart, since on a CPU the convolution is slow to find its gradient."""

    bias: nn.Parameter

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 2, stride=2)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        x = F.conv_transpose3d(x, self.weight, stride=2)
        return x.add_(self.bias.to(x.dtype).view(-1, 1, 1, 1))


class UNet(nn.Module):
    """The decoder that both networks share, on `encoders`. In training mode it returns the logits of every level."""

    def __init__(self, encoders: Sequence[nn.Module], widths: Sequence[int], depth: int, anatomy: Anatomy) -> None:
        """`depth` is the number of convolutions at each level of the decoder."""
        super().__init__()
        self.contract = Contract(side_multiple=2 ** (len(widths) - 1))
        rising = widths[-2::-1]
        self.encoders = nn.ModuleList(encoders)
        self.decoders = nn.ModuleList(
            nn.Sequential(ConvNorm(2 * width, width), *(ConvNorm(width, width) for _ in range(depth - 1)))
            for width in rising
        )
        self.upsamples = nn.ModuleList(Upsample(below, width) for below, width in pairwise(widths[::-1]))
        self.heads = nn.ModuleList(nn.Conv3d(width, len(anatomy.regions), 1) for width in rising)
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
                nn.init.kaiming_normal_(layer.weight, SLOPE)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        skips = []
        for encoder in self.encoders:
            skips.append(x := encoder(x))
        skips.pop()
        logits: list[Tensor] = []
        for upsample, decoder, head in zip(self.upsamples, self.decoders, self.heads, strict=True):
            x = decoder(torch.cat((upsample(x), skips.pop()), dim=1))
            if self.training or not skips:
                logits.insert(0, head(x))
        return logits if self.training else logits[0]


def plain(width: Width = 32, levels: Levels = 6, anatomy: Anatomy = ADULT) -> nn.Module:
    widths = _widths(width, levels)
    encoders = [
        nn.Sequential(ConvNorm(inputs, outputs, stride=2 if level else 1), ConvNorm(outputs, outputs))
        for level, (inputs, outputs) in enumerate(pairwise([len(MODALITIES), *widths]))
    ]
    return UNet(encoders, widths, depth=2, anatomy=anatomy)


def residual(width: Width = 32, levels: Levels = 6, anatomy: Anatomy = ADULT) -> nn.Module:
    widths = _widths(width, levels)
    encoders = [
        nn.Sequential(
            ResidualBlock(inputs, outputs, stride=2 if level else 1),
            *(ResidualBlock(outputs, outputs) for _ in range(RESIDUAL_BLOCKS[level] - 1)),
        )
        for level, (inputs, outputs) in enumerate(pairwise([width, *widths]))
    ]
    encoders[0].insert(0, ConvNorm(len(MODALITIES), width))  # the stem
    return UNet(encoders, widths, depth=1, anatomy=anatomy)


def _widths(width: int, levels: int) -> list[int]:
    """Each level doubles the channels, up to ten times those at full resolution."""
    return [min(width * 2**level, 10 * width) for level in range(levels)]
