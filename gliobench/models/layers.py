"""Layers that keep the channels-last layout, which a careless reshape silently undoes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

EVONORM_GROUPS = 8
EVONORM_EPS = 1e-5
_VALUES_IN_CPU_CACHE = 2**17  # for each core


class EvoNorm(nn.Module):
    """EvoNorm-S0 (Liu et al., 2020): gain * x * sigmoid(slope * x) / group_std(x) + bias."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # One-dimensional, so that Ranger does not centralise their gradients.
        self.gain = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.slope = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _EvoNorm.apply(x, self.gain, self.bias, self.slope)  # type: ignore[no-untyped-call]
        return y


class _Rows:
    """A (B, C, D, H, W) map seen as (B, D*H, W*C), which for channels-last memory is a view.

    Kernels vectorise along the last axis: rows of W*C make them several times faster than rows of C.
    """

    def __init__(self, like: Tensor) -> None:
        self.batch, self.channels, *self.sides = like.shape
        self.dtype = like.dtype
        self.sum_dtype = torch.promote_types(like.dtype, torch.float32)
        self.group_size = like.numel() // (self.batch * EVONORM_GROUPS)

    def of(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).reshape(self.batch, -1, self.sides[-1] * self.channels)

    def to_map(self, rows: Tensor) -> Tensor:
        return rows.view(self.batch, *self.sides, self.channels).movedim(-1, 1)

    def spread(self, per_channel: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """(C,) or (B, C), repeated along a row."""
        return per_channel.to(dtype or self.dtype).view(-1, 1, self.channels).repeat(1, 1, self.sides[-1])

    def channel_sums(self, rows: Tensor) -> Tensor:
        """(B, C), in at least float32."""
        # A bfloat16 sum runs in float32 and is rounded once. Asking a CPU for float32 would copy the whole map.
        columns = rows.sum(1, dtype=None if rows.dtype == torch.bfloat16 else self.sum_dtype)
        return columns.view(self.batch, -1, self.channels).sum(1, dtype=self.sum_dtype)

    def moments(self, rows: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """(B, C) in float64: the mean of `rows`, and of its product with `other`. For a CPU, so slab by slab."""
        slab = -(-_VALUES_IN_CPU_CACHE * torch.get_num_threads() // rows[:, 0].numel())
        sums, products = rows.new_zeros((2, *rows[:, 0].shape), dtype=torch.float64)
        for first, second in zip(rows.split(slab, 1), other.split(slab, 1), strict=True):
            wide = first.to(self.sum_dtype, copy=True)
            sums += wide.sum(1)
            products += wide.mul_(wide if other is rows else second).sum(1)
        mean, mean_product = (
            torch.stack((sums, products)).view(2, self.batch, -1, self.channels).mean(2) / rows.shape[1]
        )
        return mean, mean_product

    def group_means(self, channel_sums: Tensor) -> Tensor:
        """(B, C): for each channel, the mean over its whole group."""
        grouped = channel_sums.view(self.batch, EVONORM_GROUPS, -1)
        return (grouped.sum(2, keepdim=True) / self.group_size).expand_as(grouped).flatten(1)


class _EvoNorm(torch.autograd.Function):
    """Keeps only its input for the backward pass, where autograd would keep four maps as large."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, gain: Tensor, bias: Tensor, slope: Tensor) -> Tensor:
        rows = _Rows(maps)
        x = rows.of(maps)
        wide = x.to(rows.sum_dtype, copy=True)
        mean = rows.group_means(rows.channel_sums(wide))
        wide.sub_(rows.spread(mean, wide.dtype))
        inverse_std = (rows.group_means(rows.channel_sums(wide.mul_(wide))) + EVONORM_EPS).rsqrt()
        del wide
        ctx.save_for_backward(maps, gain, slope, mean, inverse_std)

        y = (x * rows.spread(slope)).sigmoid_().mul_(x)
        return rows.to_map(torch.addcmul(rows.spread(bias), y, rows.spread(gain * inverse_std), out=y))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        maps, gain, slope, mean, inverse_std = ctx.saved_tensors
        rows = _Rows(maps)
        x, dy = rows.of(maps), rows.of(upstream)
        scale = gain * inverse_std

        gate = (x * rows.spread(slope)).sigmoid_()
        dx = dy * gate
        through = dx * x
        d_scale = rows.channel_sums(through)
        through.addcmul_(through, gate, value=-1)  # dy * x * gate * (1 - gate)
        d_slope = rows.channel_sums(torch.mul(through, x, out=gate)) * scale
        dx.addcmul_(through, rows.spread(slope)).mul_(rows.spread(scale))

        # Every voxel of a group also moves that group's variance.
        pull = -rows.group_means(d_scale * gain) * inverse_std**3
        dx.addcmul_(torch.sub(x, rows.spread(mean), out=gate), rows.spread(pull))
        return rows.to_map(dx), (d_scale * inverse_std).sum(0), rows.channel_sums(dy).sum(0), d_slope.sum(0)


def instance_norm(x: Tensor, norm: nn.InstanceNorm3d, slope: float) -> Tensor:
    """`norm`, which is affine, and then a leaky ReLU, unless `slope` is 1. `x` may be overwritten.

    On a CPU, torch's channels-last kernel adds up millions of voxels one by one in float32, and loses three digits.
    """
    if x.is_cpu and not torch.compiler.is_compiling():
        y: Tensor = _InstanceNorm.apply(x, norm.weight, norm.bias, norm.eps, not torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    else:
        y = norm(x)
    return y if slope == 1 else F.leaky_relu_(y, slope)


class _InstanceNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, gain: Tensor, bias: Tensor, eps: float, in_place: bool) -> Tensor:
        rows = _Rows(maps)
        x = rows.of(maps)
        mean, mean_square = rows.moments(x, x)
        inverse_std = ((mean_square - mean**2).clamp_min(0) + eps).rsqrt()
        ctx.save_for_backward(maps, gain, mean, inverse_std)
        scale = (gain * inverse_std).to(x.dtype)  # rounded first, so that the mean still cancels
        y = maps if in_place else torch.empty_like(maps, memory_format=torch.channels_last_3d)
        y = y.contiguous(memory_format=torch.channels_last_3d)
        torch.addcmul(rows.spread(bias - mean * scale), x, rows.spread(scale), out=rows.of(y))
        if y is maps:  # or autograd returns a view of it, whose strides make `cat` leave the channels-last layout
            ctx.mark_dirty(maps)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        maps, gain, mean, inverse_std = ctx.saved_tensors
        rows, voxels = _Rows(maps), maps.shape[2:].numel()
        x, dy = rows.of(maps), rows.of(upstream)
        mean_dy, mean_dy_x = rows.moments(dy, x)
        covariance = (mean_dy_x - mean_dy * mean) * inverse_std  # of dy and the normalised x
        scale = gain * inverse_std
        pull = -scale * covariance * inverse_std
        dx = torch.addcmul(rows.spread(-scale * mean_dy - pull * mean), x, rows.spread(pull))
        dx.addcmul_(dy, rows.spread(scale))
        return rows.to_map(dx), voxels * covariance.sum(0), voxels * mean_dy.sum(0), None, None


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of each voxel."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


def interleave(even: Tensor, odd: Tensor) -> Tensor:
    """Concatenate two maps and shuffle their channels in two groups, in one copy."""
    return torch.stack((even.movedim(1, -1), odd.movedim(1, -1)), dim=-1).flatten(-2).movedim(-1, 1)


class ConvBN(nn.Sequential):
    """A convolution, batch normalisation and, unless a residual sum comes first, ReLU."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        stride: int = 1,
        *,
        relu: bool = True,
        bias: bool = False,
        groups: int = 1,
    ) -> None:
        padding = kernel // 2 if kernel > stride else 0
        convolution = nn.Conv3d(inputs, outputs, kernel, stride, padding, groups=groups, bias=bias)
        super().__init__(convolution, nn.BatchNorm3d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


class Residual(nn.Sequential):
    """Its layers' output, added to their input."""

    def forward(self, x: Tensor) -> Tensor:
        summed: Tensor = x + super().forward(x)  # type: ignore[no-untyped-call]
        return summed
