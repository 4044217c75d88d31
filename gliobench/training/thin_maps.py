"""A workaround for a bug in torch's 16-bit convolutions on CPUs.

When a feature map is thinner than the kernel along some axis, as deep in a network on a small patch, the
weight gradient reads outside its memory: it is wrong, differs from run to run, or never returns (seen with
torch 2.13 on AVX-512). The forward pass is right. Such maps are tiny, so float32 costs nothing.
"""

import torch
from torch import Tensor, nn


def guard_thin_maps(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv3d):
            module.register_forward_hook(_again_in_float32)


def _again_in_float32(convolution: nn.Conv3d, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    axes = zip(inputs[0].shape[2:], convolution.kernel_size, convolution.dilation, strict=True)
    if not output.requires_grad or all(side > dilation * (kernel - 1) for side, kernel, dilation in axes):
        return output
    with torch.autocast("cpu", enabled=False):
        return convolution.forward(inputs[0].float()).to(output.dtype)
