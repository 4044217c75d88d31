"""The channels-last memory format, which tensor cores and oneDNN compute in, and faster layers for it."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MIN_CHANNELS_TO_VECTORISE = 16
_HAS_ONEDNN = torch.backends.mkldnn.is_available()
# Without AVX-512, oneDNN copies the input to get a weight gradient. Past 1 GiB it gives up, and takes hours instead.
_MAX_SCRATCH_BYTES = sys.maxsize if torch.backends.cpu.get_cpu_capability() == "AVX512" else 900 * 2**20


def channels_last(network: nn.Module) -> None:
    """Convert `network` in place. Its weights keep their names and values, and its layers their formulas."""
    network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    for layer in network.modules():
        if type(layer) is nn.InstanceNorm3d and not layer.track_running_stats:
            layer.__class__ = _InstanceNorm
        elif type(layer) is nn.GroupNorm and layer.num_groups == layer.num_channels:
            layer.__class__ = _PerChannelGroupNorm
        elif type(layer) is nn.BatchNorm3d and layer.num_features < _MIN_CHANNELS_TO_VECTORISE:
            layer.__class__ = _NarrowBatchNorm
        elif type(layer) is nn.Conv3d and layer.padding_mode == "zeros" and isinstance(layer.padding, tuple):
            layer.__class__ = _Conv
        elif type(layer) is nn.ConvTranspose3d and layer.groups == 1:
            layer.__class__ = _TransposedConv


class _Conv(nn.Conv3d):
    """Avoids the slow kernels that torch picks in float32 on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.ndim != 5 or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        is_pointwise = self.kernel_size == self.stride == (1, 1, 1) and self.padding == (0, 0, 0) and self.groups == 1
        if is_pointwise:
            # On one thread, torch's kernel would return channels first, which slows every layer after it.
            matrix = self.weight.movedim(1, -1).flatten(1)  # so its gradient is channels-last too, as DDP expects
            return F.linear(x.movedim(1, -1), matrix, self.bias).movedim(-1, 1)
        if x.dtype != torch.float32 or not _HAS_ONEDNN or _is_traced():
            return super().forward(x)
        if not torch.is_grad_enabled():
            # For a single small window, torch would not call oneDNN, which is five times as fast.
            padding = cast(tuple[int, ...], self.padding)
            return torch.mkldnn_convolution(x, self.weight, self.bias, padding, self.stride, self.dilation, self.groups)
        at_once = _channels_at_once(self, len(x), x.shape[2:])
        if at_once >= self.in_channels or self.groups > 1:
            return super().forward(x)
        # A convolution is a sum over its input channels, so it can take a few of them at a time.
        first, *others = zip(x.split(at_once, dim=1), self.weight.split(at_once, dim=1), strict=True)
        output: Tensor = self._conv_forward(*first, self.bias)
        for channels, weight in others:
            output += self._conv_forward(channels, weight, None)
        return output


class _TransposedConv(nn.ConvTranspose3d):
    """To oneDNN this is a convolution run backwards, so it is the output that must be made a few channels at a time."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        is_float32_on_a_cpu = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (is_float32_on_a_cpu and torch.is_grad_enabled()) or x.ndim != 5 or output_size or _is_traced():
            return super().forward(x, output_size)
        sides = [side * stride for side, stride in zip(x.shape[2:], self.stride, strict=True)]
        at_once = _channels_at_once(self, len(x), sides)
        if at_once >= self.out_channels:
            return super().forward(x)
        options: Any = (self.stride, self.padding, self.output_padding, self.groups, self.dilation)
        output = torch.cat([F.conv_transpose3d(x, part, None, *options) for part in self.weight.split(at_once, 1)], 1)
        return output if self.bias is None else output.add_(self.bias.view(-1, 1, 1, 1))


def _channels_at_once(layer: nn.Conv3d | nn.ConvTranspose3d, batch: int, sides: Sequence[int]) -> int:
    """How many float32 channels fit: each thread copies one sample, and one slice of it for every tap of the kernel."""
    depth, height, width = sides
    voxels = min(batch, torch.get_num_threads()) * (depth + math.prod(layer.kernel_size)) * height * width
    return max(1, _MAX_SCRATCH_BYTES // (4 * voxels))


def _is_traced() -> bool:
    """The compiler picks its own kernels, and fvcore counts only convolutions that it recognises."""
    return torch.compiler.is_compiling() or bool(torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call]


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
