"""Normalising raw scans on the device, in the same way for inference and for training."""

import torch
from torch import Tensor

from gliobench.config.recipe import Normalisation

_VALUES_IN_CPU_CACHE = 2**17  # for each core


def normalise(
    scans: Tensor,
    scaling: Tensor,
    intensity: Tensor | None = None,
    out: Tensor | None = None,
    kind: Normalisation = "zscore",
) -> Tensor:
    """Raw (D, H, W, 4) to float32 (1, 4, D, H, W), channels last. Background is 0, unless `intensity` shifts it."""
    out = torch.empty_like(scans, dtype=torch.float32) if out is None else out
    # Kernels vectorise along the last axis, so give them whole rows rather than four channels.
    low, high, mean, std = scaling.T.repeat(1, scans.shape[2])
    factor, shift = (1, torch.zeros_like(mean)) if intensity is None else intensity.repeat(1, scans.shape[2])
    gain, offset = factor / std, -mean * factor / std
    raw, rows = scans.view(-1, len(mean)), out.view(-1, len(mean))
    # On a CPU, work slab by slab, so that each slab stays in the cache for all the operations.
    slab = -(-_VALUES_IN_CPU_CACHE * torch.get_num_threads() // len(mean)) if scans.is_cpu else len(rows)
    for source, values in zip(raw.split(slab), rows.split(slab), strict=True):
        in_brain = torch.ne(values.copy_(source), 0, out=torch.empty_like(values))
        if kind == "brain-zscore":  # the four flags of a voxel become 1 if any is, in one number
            flags = in_brain.bool().view(torch.int32).bool().int().mul_(0x01010101)
            in_brain.copy_(flags.view(torch.uint8))
        torch.addcmul(offset, values.clamp_(low, high), gain, out=values)
        torch.addcmul(shift, values, in_brain, out=values)
    return out[None].movedim(-1, 1)
