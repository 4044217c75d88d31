"""The channels-last memory format, which tensor cores and oneDNN compute in, and faster norm layers for it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MIN_CHANNELS_TO_VECTORISE = 16


def channels_last(network: nn.Module) -> None:
    """Convert `network` in place. Its weights keep their names and values, and its norm layers their formulas."""
    network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    for norm in network.modules():
        if type(norm) is nn.InstanceNorm3d and not norm.track_running_stats:
            norm.__class__ = _InstanceNorm
        elif type(norm) is nn.GroupNorm and norm.num_groups == norm.num_channels:
            norm.__class__ = _PerChannelGroupNorm
        elif type(norm) is nn.BatchNorm3d and norm.num_features < _MIN_CHANNELS_TO_VECTORISE:
            norm.__class__ = _NarrowBatchNorm


def _normalise_per_sample(norm: nn.InstanceNorm3d | nn.GroupNorm, x: Tensor) -> Tensor:
    """Batch norm over one sample equals instance norm, and unlike instance norm it has channels-last kernels."""
    outputs = [
        F.batch_norm(sample, None, None, norm.weight, norm.bias, training=True, eps=norm.eps) for sample in x.split(1)
    ]
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


class _InstanceNorm(nn.InstanceNorm3d):
    def forward(self, x: Tensor) -> Tensor:
        return _normalise_per_sample(self, x) if x.ndim == 5 else super().forward(x)


class _PerChannelGroupNorm(nn.GroupNorm):
    def forward(self, x: Tensor) -> Tensor:
        return _normalise_per_sample(self, x) if x.shape[2:].numel() > 1 else super().forward(x)


class _NarrowBatchNorm(nn.BatchNorm3d):
    """A CPU vectorises over channels. With so few, converting to channels first and back is several times faster."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        first, last = torch.contiguous_format, torch.channels_last_3d
        convert: Callable[..., Tensor] = _ChangeMemoryFormat.apply
        return convert(super().forward(convert(x, first, last)), last, first)


class _ChangeMemoryFormat(torch.autograd.Function):
    """Like `Tensor.contiguous`, but the gradient is converted back to the old memory format."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, new: torch.memory_format, old: torch.memory_format) -> Tensor:
        ctx.old = old
        return x.clone(memory_format=new)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return upstream.contiguous(memory_format=ctx.old), None, None
