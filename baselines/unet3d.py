"""3D U-Net: Çiçek, Abdulkadir, Lienkamp, Brox and Ronneberger, MICCAI 2016.

We pad every convolution, where the original crops, so that the output has the input's size.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from gliobench.config.contract import Contract, HeadName
from gliobench.config.labels import ADULT, MODALITIES, Anatomy
from gliobench.models.heads import HEADS
from gliobench.models.layers import ConvBN


def conv_pair(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(ConvBN(inputs, middle, 3, bias=True), ConvBN(middle, outputs, 3, bias=True))


class UNet3D(nn.Module):
    """The 3D U-Net.

    Args:
        width: Channels at full resolution; each level doubles them.
        levels: Resolutions, the bottleneck's included.
        head: A sigmoid for each of the `regions`, or the original's softmax over the `labels`.
    """

    def __init__(
        self,
        width: Annotated[int, Field(gt=0, le=256, multiple_of=2)] = 64,
        levels: Annotated[int, Field(ge=2, le=6)] = 4,
        head: HeadName = "regions",
        anatomy: Anatomy = ADULT,
    ) -> None:
        super().__init__()
        self.contract = Contract(head, side_multiple=2 ** (levels - 1))
        widths = [width * 2**level for level in range(levels)]
        rising = widths[-2::-1]
        self.encoders = nn.ModuleList(conv_pair(c // 2 if c > width else len(MODALITIES), c // 2, c) for c in widths)
        self.upsamples = nn.ModuleList(nn.ConvTranspose3d(2 * c, 2 * c, 2, stride=2) for c in rising)
        self.decoders = nn.ModuleList(conv_pair(3 * c, c, c) for c in rising)
        self.head = nn.Conv3d(width, len(HEADS[head](anatomy).channels), 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for encoder in self.encoders:
            skips.append(encoder(F.max_pool3d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for upsample, decoder in zip(self.upsamples, self.decoders, strict=True):
            x = decoder(torch.cat((skips.pop(), upsample(x)), dim=1))
        logits: Tensor = self.head(x)
        return logits
