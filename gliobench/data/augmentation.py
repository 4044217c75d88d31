"""The device's share of a sample: normalising and augmenting it. Nothing here waits for the device."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gliobench.data.sampling import Sample
from gliobench.hardware import Hardware


def normalise(scans: Tensor, scaling: Tensor) -> Tensor:
    """Raw (D, H, W, 4) to float32 (1, 4, D, H, W), channels last. Voxels that were 0 stay 0."""
    # Kernels vectorise along the last axis, so give them whole rows rather than four channels.
    low, high, mean, std = scaling.T.repeat(1, scans.shape[2])
    rows = scans.flatten(2).float()
    normalised = rows.clamp(low, high).sub_(mean).div_(std).mul_(rows.sign().abs_())
    return normalised.view(1, *scans.shape).movedim(-1, 1)


def realise(samples: list[Sample], patch: tuple[int, ...], hardware: Hardware) -> tuple[Tensor, Tensor]:
    """A batch on the device: scans (B, 4, D, H, W) and tissues (B, D, H, W)."""
    scans, tissues = zip(*(_augmented(sample, patch, hardware) for sample in samples), strict=True)
    return torch.cat(scans).contiguous(memory_format=torch.channels_last_3d), torch.cat(tissues)


def _augmented(sample: Sample, patch: tuple[int, ...], hardware: Hardware) -> tuple[Tensor, Tensor]:
    scans = normalise(hardware.send(sample.scans), hardware.send(sample.scaling))
    tissues = hardware.send(sample.tissues)[None]
    if sample.warp is not None:
        grid = _grid(hardware.send(sample.warp), patch)
        scans = F.grid_sample(scans, grid, mode="bilinear", align_corners=False)
        tissues = F.grid_sample(tissues[None].float(), grid, mode="nearest", align_corners=False)[0].byte()
    if sample.flipped_axes:
        scans, tissues = scans.flip(sample.flipped_axes), tissues.flip(sample.flipped_axes)
    if sample.intensity is not None:
        factor, shift = hardware.send(sample.intensity)[..., None, None, None]
        scans.mul_(factor).add_(shift)
    if sample.noise_sigma:
        generator = None if scans.is_meta else torch.Generator(scans.device).manual_seed(sample.noise_seed)
        noise = torch.randn(scans.movedim(1, -1).shape, generator=generator, device=scans.device)
        scans.add_(noise.movedim(-1, 1), alpha=sample.noise_sigma)
    if sample.dropped_modality is not None:
        scans[:, sample.dropped_modality].zero_()
    return scans, tissues


def _grid(warp: Tensor, patch: tuple[int, ...]) -> Tensor:
    """As `F.affine_grid`, but by one broadcast sum in place of a matrix product for every voxel."""
    z, y, x = ((torch.arange(side, device=warp.device) * 2 + 1) / side - 1 for side in patch)
    rows = z[:, None, None] * warp[:, 2] + y[:, None] * warp[:, 1]
    return (rows.repeat(1, 1, len(x)) + (x[:, None] * warp[:, 0]).flatten()).view(1, *patch, 3)
