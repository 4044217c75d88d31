"""DeepGlioSeg: Li et al., Frontiers in Oncology 15, 1449911, 2025 (doi 10.3389/fonc.2025.1449911).

The authors published no code and no counts. Where the paper is silent or contradicts itself, we chose:

- "embedding size 4096" as 4096 tokens, one for each cell of the 16x16x16 grid, each as wide as the level;
- self-contained CTPC modules, each with its own position embedding, and one head for every 16 channels;
- a CTPC module at each of the three decoder levels;
- a softmax over four disjoint labels.

docs/deepglioseg.md gives the reasons.
"""

from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from gliobench.config.contract import Contract, HeadName
from gliobench.config.labels import ADULT, MODALITIES, Anatomy
from gliobench.models.attention import PositionEmbedding, TransformerBlock, as_map, as_tokens, resized
from gliobench.models.heads import HEADS
from gliobench.models.layers import ConvBN, Residual

Mode = Literal["fused", "independent", "cnn", "transformer"]
Tokens = Literal["cells", "channels"]
Reduction = Literal["conv", "pool"]

TOKEN_STRIDES = (8, 4, 2, 1)  # every level reaches the same grid
HEAD_WIDTH = 16


def conv_block(channels: int) -> nn.Module:
    narrow = channels // 4
    layers = ConvBN(channels, narrow, 1), ConvBN(narrow, narrow, 3), ConvBN(narrow, channels, 1, relu=False)
    return nn.Sequential(Residual(*layers), nn.ReLU(inplace=True))


class TransformerBranch(nn.Module):
    """The feature fusion path: down to the grid, through one Transformer block, and back up."""

    def __init__(
        self,
        channels: int,
        stride: int,
        grid: int,
        tokens: Tokens,
        mlp_ratio: int,
        position: bool,
        reduction: Reduction,
    ) -> None:
        super().__init__()
        self.stride, self.grid, self.tokens = stride, (grid,) * 3, tokens
        reduce = ConvBN(channels, channels, stride, stride) if reduction == "conv" else AveragePool(stride)
        self.down = nn.Sequential(ConvBN(channels, channels, 1), reduce)
        self.position = PositionEmbedding(channels, grid) if position else nn.Identity()
        width = channels if tokens == "cells" else grid**3
        self.block = TransformerBlock(width, max(1, width // HEAD_WIDTH), mlp_ratio * width)
        self.up = ConvBN(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        coarse = self.position(self.down(x))
        sides = coarse.shape[2:]
        if self.tokens == "cells":
            coarse = as_map(self.block(as_tokens(coarse)), sides)
        else:
            coarse = resized(self.block(resized(coarse, self.grid).flatten(2)).unflatten(2, self.grid), sides)
        restored: Tensor = self.up(F.interpolate(coarse.to(x.dtype), scale_factor=self.stride, mode="nearest"))
        return restored


class AveragePool(nn.AvgPool3d):
    def forward(self, x: Tensor) -> Tensor:
        # CPUs have no 16-bit kernel for it.
        pooled: Tensor = F.avg_pool3d(x.float(), self.kernel_size).to(x.dtype)
        return pooled


class CTPC(nn.Module):
    """The CNN-Transformer parallel combination. It keeps its input's shape."""

    def __init__(self, channels: int, mode: Mode, branch: nn.Module | None) -> None:
        super().__init__()
        self.mode, self.branch = mode, branch
        self.first, self.second = (nn.Identity() if mode == "transformer" else conv_block(channels) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        local = self.first(x)
        if self.branch is None:
            joined: Tensor = self.second(local)
        elif self.mode == "independent":
            joined = self.second(local) + self.branch(x)
        else:
            joined = self.second(local + self.branch(local))
        return joined


class Up(nn.Module):
    """Joins the coarser level's map (2C channels) to the skip (C channels), giving C."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.rise = nn.Sequential(
            ConvBN(2 * channels, channels, 1),
            nn.ConvTranspose3d(channels, channels, 2, stride=2, bias=False),
            nn.BatchNorm3d(channels),
            nn.ReLU(inplace=True),
        )
        self.merge = ConvBN(2 * channels, channels, 1)

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        merged: Tensor = self.merge(torch.cat((skip, self.rise(coarse)), dim=1))
        return merged


class DeepGlioSeg(nn.Module):
    """DeepGlioSeg and its ablations.

    Args:
        width: Channels at full resolution; each of the three further levels doubles them.
        encoder, decoder: How their CTPC modules join the two branches: `fused` as in the paper,
            `independent` side by side, or with only the `cnn` or only the `transformer`.
        position: The learned position embedding.
        reduction: Reach the grid by a strided `conv`, or by average `pool`.
        tokens: One for each of the grid's `cells`, or, reading the paper literally, one for each of the `channels`.
        grid: The side of the grid that positions are learned on: an eighth of the training patch.
        bottleneck_pairs: Residual pairs of convolutions at the coarsest level.
        dropout: Of whole channels, after the first convolution.
    """

    def __init__(
        self,
        width: Annotated[int, Field(gt=0, le=128, multiple_of=HEAD_WIDTH)] = 16,
        encoder: Mode = "fused",
        decoder: Mode = "fused",
        position: bool = True,
        reduction: Reduction = "conv",
        tokens: Tokens = "cells",
        grid: Annotated[int, Field(gt=0, le=32, multiple_of=4)] = 16,
        mlp_ratio: Annotated[int, Field(ge=1, le=8)] = 4,
        bottleneck_pairs: Annotated[int, Field(ge=0, le=16)] = 4,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2,
        head: HeadName = "labels",
        anatomy: Anatomy = ADULT,
    ) -> None:
        super().__init__()
        self.contract = Contract(head, side_multiple=TOKEN_STRIDES[0])
        branch = partial(
            TransformerBranch, grid=grid, tokens=tokens, mlp_ratio=mlp_ratio, position=position, reduction=reduction
        )
        levels = [(width * 2**level, stride) for level, stride in enumerate(TOKEN_STRIDES)]
        deepest, rising = levels[-1][0], levels[-2::-1]

        def ctpc(channels: int, stride: int, mode: Mode) -> CTPC:
            return CTPC(channels, mode, None if mode == "cnn" else branch(channels, stride))

        stem = nn.Sequential(ConvBN(len(MODALITIES), width, 3), nn.Dropout3d(dropout))
        self.encoders = nn.ModuleList(
            nn.Sequential(ConvBN(c // 2, c, 3, stride=2) if c > width else stem, ctpc(c, stride, encoder))
            for c, stride in levels
        )
        self.bottleneck = nn.Sequential()
        for _ in range(bottleneck_pairs):
            pair = Residual(ConvBN(deepest, deepest, 3), ConvBN(deepest, deepest, 3, relu=False))
            self.bottleneck.append(pair).append(nn.ReLU(inplace=True))
        self.ups = nn.ModuleList(Up(c) for c, _ in rising)
        self.decoders = nn.ModuleList(ctpc(c, stride, decoder) for c, stride in rising)
        self.head = nn.Conv3d(width, len(HEADS[head](anatomy).channels), 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            x = encoder(x)
            skips.append(x)
        x = self.bottleneck(skips.pop())
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(up(skips.pop(), x))
        logits: Tensor = self.head(x)
        return logits
