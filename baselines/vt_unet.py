"""VT-UNet: Peiris, Hayat, Chen, Egan and Harandi, MICCAI 2022, after the layout of the authors' first version.

Their code scales the queries of cross-attention twice; we scale them once. Theirs takes only 128x128x128;
ours takes any multiple of 32.
"""

from collections.abc import Mapping
from typing import Annotated

import torch
from einops import rearrange
from einops.layers.torch import Rearrange
from pydantic import Field
from torch import Tensor, nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy
from gliobench.errors import InputError
from gliobench.models.attention import MLP

from .swin import Memory, WindowAttention

DEPTHS = (2, 2, 2, 1)
HEADS = (3, 6, 12, 24)
PATCH = 4


class Block(nn.Module):
    """A Swin block. Given an encoder block's memory, it also attends to that, with the same weights."""

    def __init__(self, width: int, heads: int, window: int, shifted: bool, drop_path: float) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = WindowAttention(width, heads, window, shifted)
        self.mlp = MLP(width, 4 * width)
        self.drop_path = nn.Dropout(drop_path)

    def forward(self, x: Tensor, encoded: Memory | None = None) -> tuple[Tensor, Memory]:
        attended, memory = self.attn(self.norm1(x), [encoded] if encoded else [])
        streams = [self._add(x, branch) for branch in attended]
        streams = [self._add(stream, self.mlp(self.norm2(stream))) for stream in streams]
        if encoded:
            return (streams[0] + streams[1]) / 2 + self.mlp(self.norm2(sinusoids(x))), memory
        return streams[0], memory

    def _add(self, x: Tensor, branch: Tensor) -> Tensor:
        """Stochastic depth: in training, some samples go without the branch."""
        summed: Tensor = x + branch * self.drop_path(branch.new_ones(len(branch), 1, 1, 1, 1))
        return summed


def sinusoids(like: Tensor) -> Tensor:
    """A position code (1, D, H, W, C): a third of the channels for each axis, sines before cosines."""
    *sides, width = like.shape[1:]
    rates = 10_000 ** -(torch.arange(width // 6, device=like.device) / (width // 6))
    places = torch.meshgrid([torch.arange(side, device=like.device) for side in sides], indexing="ij")
    return torch.cat([wave(place[..., None] * rates) for place in places for wave in (torch.sin, torch.cos)], -1)[None]


class Merge(nn.Module):
    """Halves height and width. Depth keeps its length throughout the network."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.norm, self.reduction = nn.LayerNorm(2 * outputs), nn.Linear(2 * outputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        merged: Tensor = self.reduction(self.norm(rearrange(x, "b d (h i) (w j) c -> b d h w (j i c)", i=2, j=2)))
        return merged


def expansion(inputs: int, outputs: int, depth: int, side: int) -> nn.Module:
    """Each token becomes `depth` x `side` x `side` tokens."""
    return nn.Sequential(
        nn.Linear(inputs, depth * side * side * outputs, bias=False),
        Rearrange("b d h w (i j k c) -> b (d i) (h j) (w k) c", i=depth, j=side, k=side),
        nn.LayerNorm(outputs),
    )


class VTUNet(nn.Module):
    """VT-UNet.

    Args:
        width: 96, 72 and 48 are the paper's B, S and T.
        window: The side of an attention window, in tokens.
        drop_path: The rate of stochastic depth in the deepest block; it falls to 0 at the top.
    """

    def __init__(
        self,
        width: Annotated[int, Field(gt=0, le=384, multiple_of=6)] = 96,
        window: Annotated[int, Field(ge=2, le=8)] = 7,
        drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.1,
        anatomy: Anatomy = ADULT,
    ) -> None:
        super().__init__()
        self.contract = Contract(side_multiple=PATCH * 2 ** (len(DEPTHS) - 1))
        widths = [width * 2**level for level in range(len(DEPTHS))]

        def stage(level: int) -> nn.ModuleList:
            rates = (drop_path * (sum(DEPTHS[:level]) + index) / (sum(DEPTHS) - 1) for index in range(DEPTHS[level]))
            return nn.ModuleList(
                Block(widths[level], HEADS[level], window, index % 2 == 1, rate) for index, rate in enumerate(rates)
            )

        self.embed, self.embed_norm = nn.Conv3d(len(MODALITIES), width, PATCH, PATCH), nn.LayerNorm(width)
        self.merges = nn.ModuleList(Merge(c) if c > width else nn.Identity() for c in widths)
        self.encoders = nn.ModuleList(stage(level) for level in range(len(DEPTHS)))
        self.norm = nn.LayerNorm(widths[-1])
        self.expansions = nn.ModuleList(expansion(2 * c, c, depth=1, side=2) for c in widths[:-1])
        self.joins = nn.ModuleList(nn.Linear(2 * c, c, bias=False) for c in widths[:-1])
        self.decoders = nn.ModuleList(stage(level) for level in range(len(DEPTHS) - 1))
        self.head = nn.Sequential(
            nn.LayerNorm(width),
            expansion(width, width, PATCH, PATCH),
            nn.Linear(width, len(anatomy.regions), bias=False),
        )

    def forward(self, scans: Tensor) -> Tensor:
        x = self.embed_norm(self.embed(scans).movedim(1, -1))
        skips, memories = [], {}
        for level, merge in enumerate(self.merges):
            x = merge(x)
            skips.append(x)
            for index, block in enumerate(self.encoders[level].children()):
                x, memories[level, index] = block(x)
        x = self.norm(x)
        for level in reversed(range(len(self.decoders))):
            x = self.joins[level](torch.cat((self.expansions[level](x), skips[level]), dim=-1))
            for index, block in enumerate(self.decoders[level].children()):
                x, _ = block(x, memories[level, index])
        logits: Tensor = self.head(x).movedim(-1, 1)
        return logits

    def load_pretrained(self, swin: Mapping[str, Tensor]) -> None:
        """Start from timm's 2-D Swin-T. The decoder's blocks start as the encoder's; the rest of it is new."""
        state = self.state_dict()
        for name, fresh in state.items():
            source = _name_in_swin(name)
            if source is None:
                continue
            value = _inflated(source, swin[source]) if source in swin else None
            if value is None or value.shape != fresh.shape:
                raise InputError(
                    f"The pretrained weights have no {source} that fits. VT-UNet takes timm's Swin-T, at "
                    "model.width=96 and model.window=7.\nTo train from scratch, add --set train.pretrained="
                )
            state[name] = value
        self.load_state_dict(state)


def _name_in_swin(name: str) -> str | None:
    match name.split("."):
        case ["encoders" | "decoders", level, *rest]:
            return ".".join(["layers", level, "blocks", *rest])
        case ["merges", level, *rest]:
            return ".".join(["layers", level, "downsample", *rest])
        case ["embed", kind]:
            return f"patch_embed.proj.{kind}"
        case ["embed_norm", kind]:
            return f"patch_embed.norm.{kind}"
        case ["norm", _]:
            return name
    return None


def _inflated(name: str, value: Tensor) -> Tensor:
    if name == "patch_embed.proj.weight":
        # Scans that are alike in every modality and slice then give what a grey picture gave.
        grey = value.sum(1, keepdim=True)[:, :, None] / (len(MODALITIES) * PATCH)
        return grey.repeat(1, len(MODALITIES), PATCH, 1, 1)
    if name.endswith("relative_position_bias_table"):
        return value.repeat(round(len(value) ** 0.5), 1)  # the same at every offset in depth
    return value
