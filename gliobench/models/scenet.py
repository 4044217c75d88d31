"""SCENet: Guo, Cao, Zhang and Yang, Applied Sciences 14(23), 11365, 2024 (doi 10.3390/app142311365).

The authors published no code. Where the paper is silent or contradicts itself, we chose:

- widths 48 to 768 with two SCER blocks a level, the only layout that fits the differences in Table 4;
- two SCER blocks in the bottleneck, where the text has two CSAM, which would lack their second input;
- EvoNorm-S0 in eight groups, also inside SCER, where the prose has it and equation 1 does not;
- CSAM's spatial gate pooled across channels, as in CBAM;
- ASPP with kernels 1, 3, 3, 3 and no image-pooling branch.

docs/scenet.md gives the reasons.
"""

from collections.abc import Callable
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy
from gliobench.models.layers import EVONORM_GROUPS, ChannelNorm, ConvBN, EvoNorm, interleave

Norm = Callable[[int], nn.Module]


def group_norm_relu(channels: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(EVONORM_GROUPS, channels), nn.ReLU(inplace=True))


class ConvNorm(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int, norm: Norm, bias: bool = True) -> None:
        super().__init__(nn.Conv3d(inputs, outputs, kernel, padding=kernel // 2, bias=bias), norm(outputs))


class SCER(nn.Module):
    """Half the channels pass untouched, half through a stack of small kernels; then they are shuffled."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        # Split on the last axis, so that the two gradients are joined channels-last too.
        kept, worked = (half.movedim(-1, 1) for half in x.movedim(1, -1).chunk(2, dim=-1))
        return interleave(kept, self.branch(worked.contiguous(memory_format=torch.channels_last_3d)))


class CSAM(nn.Module):
    """Gates the encoder's map by channel and the decoder's by position, both from their sum (eqs. 2, 3)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # On a pooled map only the centre tap meets data. The paper states 3x3x3, and the counts need it.
        self.channel = nn.Conv3d(channels, channels, 3, padding=1)
        self.spatial = nn.Conv3d(2, 1, 7, padding=3)

    def forward(self, encoded: Tensor, decoded: Tensor) -> Tensor:
        both = encoded + decoded
        by_channel = self.channel(both.mean((2, 3, 4), keepdim=True)).sigmoid()
        pooled = torch.stack((both.mean(1), both.max(1).values), dim=-1).movedim(-1, 1)
        by_position = self.spatial(pooled).sigmoid()
        gated: Tensor = encoded * by_channel + decoded * by_position
        return gated


class Gated(nn.Module):
    """CSAM between a module's input and its output."""

    def __init__(self, module: nn.Module, channels: int) -> None:
        super().__init__()
        self.module, self.csam = module, CSAM(channels)

    def forward(self, x: Tensor) -> Tensor:
        gated: Tensor = self.csam(x, self.module(x))
        return gated


class ASPP(nn.Module):
    """Four parallel convolutions with dilations 1, 2, 3 and 5."""

    def __init__(self, channels: int, norm: Norm) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Conv3d(channels, channels // 4, kernel, dilation=dilation, padding=dilation * (kernel // 2))
            for kernel, dilation in ((1, 1), (3, 2), (3, 3), (3, 5))
        )
        self.merge = ConvNorm(channels, channels, 1, norm)

    def forward(self, x: Tensor) -> Tensor:
        merged: Tensor = self.merge(torch.cat([branch(x) for branch in self.branches], dim=1))
        return merged


class Decoder(nn.Module):
    """Joins the coarser level's map (2C channels) to the encoder's (C channels), giving C."""

    def __init__(self, channels: int, halve_skip: bool, csam: bool, norm: Norm) -> None:
        super().__init__()
        joined = channels // 2 if halve_skip else channels
        self.skip = ConvNorm(channels, joined, 1, norm) if halve_skip else nn.Identity()
        self.up = ConvNorm(2 * channels, joined, 1, norm)
        self.csam = CSAM(joined) if csam else None
        self.convs = nn.Sequential(ConvNorm(2 * joined, channels, 3, norm), ConvNorm(channels, channels, 3, norm))

    def forward(self, encoded: Tensor, coarse: Tensor) -> Tensor:
        skip = self.skip(encoded)
        up = F.interpolate(self.up(coarse), scale_factor=2, mode="trilinear", align_corners=True)
        up = up.to(skip.dtype)  # CUDA's autocast interpolates in float32
        if self.csam is not None:
            skip = self.csam(skip, up)
        decoded: Tensor = self.convs(torch.cat((skip, up), dim=1))
        return decoded


class SCENet(nn.Module):
    """SCENet and its ablations.

    Args:
        width: Channels at full resolution; each level doubles them.
        levels: Resolutions, the bottleneck's included.
        scer, csam, aspp: The three modules of Table 3.
        evonorm: Off, group normalisation and ReLU take its place.
        scer_convs, scer_kernel: The stack inside SCER (Table 4).
        scer_branch: `shufflenet` puts ShuffleNetV2's branch in the stack's place (Table 5).
        bottleneck_csam: Take "two CSAM in the bottleneck" literally: one around its convolutions, one around ASPP.
        preset: `paper` follows the text. `table4` comes close to the published totals instead, with
            full-width skips and four convolutions in the bottleneck.
    """

    def __init__(
        self,
        width: Annotated[int, Field(gt=0, le=256, multiple_of=2 * EVONORM_GROUPS)] = 48,
        levels: Annotated[int, Field(ge=2, le=6)] = 5,
        scer: bool = True,
        csam: bool = True,
        aspp: bool = True,
        evonorm: bool = True,
        scer_convs: Annotated[int, Field(ge=1, le=8)] = 3,
        scer_kernel: Literal[3, 5, 7] = 3,
        scer_branch: Literal["stack", "shufflenet"] = "stack",
        bottleneck_csam: bool = False,
        preset: Literal["paper", "table4"] = "paper",
        anatomy: Anatomy = ADULT,
    ) -> None:
        super().__init__()
        self.contract = Contract("regions", side_multiple=2 ** (levels - 1))
        norm: Norm = EvoNorm if evonorm else group_norm_relu
        *widths, deepest = (width * 2**level for level in range(levels))

        def scer_block(half: int) -> SCER:
            if scer_branch == "shufflenet":
                return SCER(
                    ConvBN(half, half, 1), ConvBN(half, half, 3, relu=False, groups=half), ConvBN(half, half, 1)
                )
            return SCER(*(ConvNorm(half, half, scer_kernel, norm, bias=False) for _ in range(scer_convs)))

        def stage(inputs: int, channels: int, convs: int = 2) -> nn.Sequential:
            return nn.Sequential(
                *(ConvNorm(channels if index else inputs, channels, 3, norm) for index in range(convs)),
                *(scer_block(channels // 2) for _ in range(2 if scer else 0)),
            )

        self.stages = nn.ModuleList(stage(c if c > width else len(MODALITIES), c) for c in widths)
        self.downsamples = nn.ModuleList(
            nn.Sequential(ChannelNorm(c, eps=1e-6), nn.Conv3d(c, 2 * c, 2, stride=2)) for c in widths
        )
        bottleneck: list[nn.Module] = [stage(deepest, deepest, convs=2 if preset == "paper" else 4)]
        bottleneck += [ASPP(deepest, norm)] if aspp else []
        self.bottleneck = nn.Sequential(*(Gated(part, deepest) if bottleneck_csam else part for part in bottleneck))
        self.decoders = nn.ModuleList(Decoder(c, preset == "paper", csam, norm) for c in reversed(widths))
        self.head = nn.Conv3d(width, len(anatomy.regions), 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage, downsample in zip(self.stages, self.downsamples, strict=True):
            skips.append(stage(x))
            x = downsample(skips[-1])
        x = self.bottleneck(x)
        for decoder in self.decoders:
            x = decoder(skips.pop(), x)
        logits: Tensor = self.head(x)
        return logits
