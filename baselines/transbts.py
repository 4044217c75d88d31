"""TransBTS: Wang, Chen, Ding, Yu, Zha and Li, MICCAI 2021, after the layout of the authors' code.

We leave out 263,680 parameters of theirs that never affect the output, switch the stem's dropout off in
evaluation, and resize the position embedding for inputs other than 128x128x128.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from gliobench.config.contract import Contract, HeadName
from gliobench.config.labels import ADULT, MODALITIES, Anatomy
from gliobench.models.attention import PositionEmbedding, TransformerBlock, as_map, as_tokens
from gliobench.models.heads import HEADS
from gliobench.models.layers import ConvBN, Residual

ENCODER_BLOCKS = (1, 2, 2, 4)
GROUPS = 8
ATTENTION_HEADS = 8


def encoder_block(channels: int) -> Residual:
    block = Residual()
    for _ in range(2):
        block.extend(
            [nn.GroupNorm(GROUPS, channels), nn.ReLU(inplace=True), nn.Conv3d(channels, channels, 3, padding=1)]
        )
    return block


def decoder_block(channels: int) -> Residual:
    return Residual(*(ConvBN(channels, channels, 3, bias=True) for _ in range(2)))


class Middle(nn.Module):
    """The Transformer over the coarsest level's cells, with the convolutions that lead in and out."""

    def __init__(self, channels: int, layers: int, grid: int, dropout: float) -> None:
        super().__init__()
        width = 4 * channels
        self.embed = nn.Sequential(
            nn.BatchNorm3d(channels),
            nn.ReLU(inplace=True),
            nn.Conv3d(channels, width, 3, padding=1),
            PositionEmbedding(width, grid),
            nn.Dropout(dropout),
        )
        self.blocks = nn.Sequential(
            *(TransformerBlock(width, ATTENTION_HEADS, 8 * width, dropout, qkv_bias=False) for _ in range(layers))
        )
        self.restore = nn.Sequential(
            ConvBN(width, channels, 3, bias=True), ConvBN(channels, channels, 3, bias=True), decoder_block(channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        restored: Tensor = self.restore(as_map(self.blocks(as_tokens(self.embed(x))), x.shape[2:]))
        return restored


class TransBTS(nn.Module):
    """TransBTS.

    Args:
        width: Channels at full resolution. Tokens are 32 times as wide.
        layers: Transformer blocks.
        grid: The side of the grid that positions are learned on: an eighth of the training patch.
        dropout: In the Transformer. The stem drops whole channels at twice this rate.
    """

    def __init__(
        self,
        width: Annotated[int, Field(gt=0, le=64, multiple_of=GROUPS)] = 16,
        layers: Annotated[int, Field(ge=1, le=24)] = 4,
        grid: Annotated[int, Field(gt=0, le=32)] = 16,
        dropout: Annotated[float, Field(ge=0, lt=0.5)] = 0.1,
        head: HeadName = "labels",
        anatomy: Anatomy = ADULT,
    ) -> None:
        super().__init__()
        self.contract = Contract(head, side_multiple=2 ** (len(ENCODER_BLOCKS) - 1))
        widths = [width * 2**level for level in range(len(ENCODER_BLOCKS))]
        rising = widths[-2::-1]
        stem = nn.Sequential(nn.Conv3d(len(MODALITIES), width, 3, padding=1), nn.Dropout3d(2 * dropout))
        self.encoders = nn.ModuleList(
            nn.Sequential(
                nn.Conv3d(c // 2, c, 3, 2, 1) if c > width else stem, *(encoder_block(c) for _ in range(blocks))
            )
            for c, blocks in zip(widths, ENCODER_BLOCKS, strict=True)
        )
        self.middle = Middle(widths[-1], layers, grid, dropout)
        self.ups = nn.ModuleList(nn.Sequential(nn.Conv3d(2 * c, c, 1), nn.ConvTranspose3d(c, c, 2, 2)) for c in rising)
        self.decoders = nn.ModuleList(nn.Sequential(nn.Conv3d(2 * c, c, 1), decoder_block(c)) for c in rising)
        self.head = nn.Conv3d(width, len(HEADS[head](anatomy).channels), 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for encoder in self.encoders:
            maps.append(encoder(maps[-1]))
        x = self.middle(maps.pop())
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat((maps.pop(), up(x)), dim=1))
        logits: Tensor = self.head(x)
        return logits
