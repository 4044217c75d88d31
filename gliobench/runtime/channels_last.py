"""Channels last, the layout that tensor cores and oneDNN compute in, and the norms that need help with it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LEAST_CHANNELS_FOR_A_CPU = 16


def channels_last(network: nn.Module) -> None:
    """Change `network` in place. Its weights keep their names and values, and its norms their formulas."""
    network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    for norm in network.modules():
        if type(norm) is nn.InstanceNorm3d and not norm.track_running_stats:
            norm.__class__ = _InstanceNorm
        elif type(norm) is nn.GroupNorm and norm.num_groups == norm.num_channels:
            norm.__class__ = _GroupsOfOne
        elif type(norm) is nn.BatchNorm3d and norm.num_features < _LEAST_CHANNELS_FOR_A_CPU:
            norm.__class__ = _NarrowBatchNorm


def _by_sample(norm: nn.InstanceNorm3d | nn.GroupNorm, x: Tensor) -> Tensor:
    """Batch norm over one sample is instance norm, and unlike that it has kernels for this layout."""
    each = [F.batch_norm(one, None, None, norm.weight, norm.bias, training=True, eps=norm.eps) for one in x.split(1)]
    return torch.cat(each) if len(each) > 1 else each[0]


class _InstanceNorm(nn.InstanceNorm3d):
    def forward(self, x: Tensor) -> Tensor:
        return _by_sample(self, x) if x.ndim == 5 else super().forward(x)


class _GroupsOfOne(nn.GroupNorm):
    def forward(self, x: Tensor) -> Tensor:
        return _by_sample(self, x) if x.shape[2:].numel() > 1 else super().forward(x)


class _NarrowBatchNorm(nn.BatchNorm3d):
    """A CPU vectorises over the channels. With so few, it pays several times over to go channels first and back."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        first, last = torch.contiguous_format, torch.channels_last_3d
        normalised: Tensor = _Relaid.apply(super().forward(_Relaid.apply(x, first, last)), last, first)  # type: ignore[no-untyped-call]
        return normalised


class _Relaid(torch.autograd.Function):
    """As `contiguous`, but the gradient changes its layout too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, new: torch.memory_format, old: torch.memory_format) -> Tensor:
        ctx.old = old
        return x.clone(memory_format=new)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return upstream.contiguous(memory_format=ctx.old), None, None
