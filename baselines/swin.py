"""Attention within shifted 3-D windows (Liu et al., ICCV 2021), on maps laid out as (B, D, H, W, C)."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

Memory = tuple[Tensor, Tensor]
"""The keys and values of a block's windows."""


class Windows:
    """How one map is cut into windows: padded to whole ones and, if shifted, rolled by half of one."""

    def __init__(self, sides: tuple[int, ...], window: int, shifted: bool) -> None:
        self.sides, self.window = sides, window
        self.size = [min(window, side) for side in sides]
        self.shift = [window // 2 if shifted and side > window else 0 for side in sides]
        self.counts = [math.ceil(side / size) for side, size in zip(sides, self.size, strict=True)]
        self.padded = [count * size for count, size in zip(self.counts, self.size, strict=True)]

    def split(self, x: Tensor) -> Tensor:
        """To (B, windows, tokens, C)."""
        depth, height, width = (padded - side for padded, side in zip(self.padded, self.sides, strict=True))
        x = F.pad(x, (0, 0, 0, width, 0, height, 0, depth))
        return self._cut(x.roll([-shift for shift in self.shift], (1, 2, 3)) if any(self.shift) else x)

    def join(self, windows: Tensor) -> Tensor:
        x = rearrange(windows, "b (l m n) (d h w) c -> b (l d) (m h) (n w) c", **self._lengths())
        depth, height, width = self.sides
        return (x.roll(self.shift, (1, 2, 3)) if any(self.shift) else x)[:, :depth, :height, :width]

    def offsets(self, device: torch.device) -> Tensor:
        """(tokens, tokens): for each pair in a window, the row of the bias table that holds their offset."""
        span = 2 * self.window - 1
        z, y, x = (torch.arange(size, device=device) for size in self.size)
        place = ((z[:, None, None] * span + y[:, None]) * span + x).flatten()
        return place[:, None] - place + span**3 // 2

    def wrapped_pairs(self, device: torch.device) -> Tensor:
        """(windows, tokens, tokens): pairs that only the roll brought together, from opposite ends of the map."""
        z, y, x = (
            torch.arange(side, device=device) >= side - shift
            for side, shift in zip(self.padded, self.shift, strict=True)
        )
        wrapped = self._cut((4 * z[:, None, None] + 2 * y[:, None] + x)[None, ..., None])[0]
        return wrapped != wrapped.mT

    def _cut(self, x: Tensor) -> Tensor:
        return rearrange(x, "b (l d) (m h) (n w) c -> b (l m n) (d h w) c", **self._lengths())

    def _lengths(self) -> dict[str, int]:
        return dict(zip("lmndhw", (*self.counts, *self.size), strict=True))


class WindowAttention(nn.Module):
    """Named as in timm's Swin Transformer, so that its weights load by name."""

    def __init__(self, width: int, heads: int, window: int, shifted: bool) -> None:
        super().__init__()
        self.heads, self.window, self.shifted = heads, window, shifted
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.relative_position_bias_table = nn.Parameter(0.02 * torch.randn((2 * window - 1) ** 3, heads))

    def forward(self, x: Tensor, others: list[Memory]) -> tuple[list[Tensor], Memory]:
        """Self-attention of `x`, then its cross-attention to each of `others`. Also returns `x`'s keys and values."""
        windows = Windows(x.shape[1:4], self.window, self.shifted)
        # Windows are folded into the heads, since fused attention takes four dimensions.
        queries, keys, values = rearrange(
            self.qkv(windows.split(x)), "b w n (k h c) -> k b (w h) n c", k=3, h=self.heads
        )
        bias = self.relative_position_bias_table[windows.offsets(x.device)].movedim(-1, 0).to(queries.dtype)
        bias = torch.where(windows.wrapped_pairs(x.device)[:, None], -torch.inf, bias).flatten(0, 1)[None]
        attended = (F.scaled_dot_product_attention(queries, *memory, bias) for memory in [(keys, values), *others])
        maps = [
            windows.join(self.proj(rearrange(output, "b (w h) n c -> b w n (h c)", h=self.heads)))
            for output in attended
        ]
        return maps, (keys, values)
