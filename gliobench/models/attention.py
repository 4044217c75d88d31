"""Transformer parts that several networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class MLP(nn.Module):
    def __init__(self, width: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        mixed: Tensor = self.dropout(self.fc2(self.dropout(F.gelu(self.fc1(tokens)))))
        return mixed


class TransformerBlock(nn.Module):
    """Self-attention, then an MLP, each after a layer norm and inside a residual. Tokens are (B, N, width)."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float = 0.0, qkv_bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width, bias=qkv_bias), nn.Linear(width, width)
        self.mlp = MLP(width, hidden, dropout)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys, values = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        dropout = self.dropout.p if self.training else 0.0
        # Fused, because an explicit attention map of 4096 tokens would take 67 MB for each head and sample.
        attended = F.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout)
        tokens = tokens + self.dropout(self.proj(attended.transpose(1, 2).flatten(2)))
        mixed: Tensor = tokens + self.mlp(self.norm2(tokens))
        return mixed


class PositionEmbedding(nn.Module):
    """A learned vector for each cell of a cubic grid, resized to maps of other sizes."""

    def __init__(self, channels: int, grid: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(1, channels, grid, grid, grid))

    def forward(self, x: Tensor) -> Tensor:
        return x + resized(self.table, x.shape[2:])


def resized(x: Tensor, sides: tuple[int, ...]) -> Tensor:
    return x if x.shape[2:] == sides else F.interpolate(x, sides, mode="trilinear")


def as_tokens(x: Tensor) -> Tensor:
    """(B, C, D, H, W) as (B, D*H*W, C): a view, for a channels-last map."""
    return x.movedim(1, -1).flatten(1, 3)


def as_map(tokens: Tensor, sides: tuple[int, ...]) -> Tensor:
    x: Tensor = tokens.unflatten(1, sides).movedim(-1, 1)
    return x
