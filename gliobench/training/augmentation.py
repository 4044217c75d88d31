"""Normalising and augmenting samples on the device. Nothing here makes the CPU wait for a GPU."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gliobench.config.labels import MODALITIES
from gliobench.inference.normalisation import normalise
from gliobench.runtime.device import Hardware
from gliobench.training.extensions import OwnAugmentation
from gliobench.training.sampling import Sample

_IN_BRAIN = 128  # a bit that no tissue uses, in which the brain mask goes through the warp with the labels


def to_batch(
    samples: list[Sample], patch: tuple[int, ...], hardware: Hardware, own: OwnAugmentation | None = None
) -> tuple[Tensor, Tensor]:
    """A batch on the device: scans (B, 4, D, H, W), channels last, and tissues (B, D, H, W)."""
    scans = torch.empty(len(samples), *patch, len(MODALITIES), device=hardware.device)
    tissues = [_augment(sample, slot, hardware) for sample, slot in zip(samples, scans, strict=True)]
    batch = scans.movedim(-1, 1), torch.stack(tissues)
    if own:
        for sample, sample_scans, sample_tissues in zip(samples, *batch, strict=True):
            own.apply(sample_scans, sample_tissues, sample.factory_seed)
    return batch


def _augment(sample: Sample, scans: Tensor, hardware: Hardware) -> Tensor:
    """Fill `scans`, (D, H, W, 4), and return the tissues. Changing intensity before the warp gives the same result."""
    raw, tissues, scaling = map(hardware.send, (sample.scans, sample.tissues, sample.scaling))
    intensity = None if sample.intensity is None else hardware.send(sample.intensity)
    is_masked = sample.brain_only and (
        sample.warp is not None or intensity is not None or sample.noise_sigma or sample.changes
    )
    if is_masked:
        tissues = tissues.add(_any_modality(raw), alpha=_IN_BRAIN)
    if sample.warp is None:
        normalise(raw, scaling, intensity, scans, sample.normalisation)
    else:
        warp = warp_on_cpu if scans.is_cpu else warp_by_grid
        tissues = warp(
            normalise(raw, scaling, intensity, kind=sample.normalisation), tissues, hardware.send(sample.warp), scans
        )
    if sample.noise_sigma:
        generator = None if scans.is_meta else torch.Generator(scans.device).manual_seed(sample.noise_seed)
        scans.add_(torch.randn(scans.shape, generator=generator, device=scans.device), alpha=sample.noise_sigma)
    for change in sample.changes:
        change.apply(scans, hardware)
    if is_masked:
        # Seen as one wide number, a voxel's four modalities are cleared at once.
        scans.view(torch.complex128).masked_fill_(tissues[..., None] < _IN_BRAIN, 0)
        tissues = tissues & (_IN_BRAIN - 1)
    if sample.dropped_modality is not None:
        scans[..., sample.dropped_modality].zero_()
    return tissues


def _any_modality(raw: Tensor) -> Tensor:
    """Where any of the four modalities is not 0. Comparing them as one number is many times faster than `any`."""
    whole_voxels = raw.view(torch.int64) if raw.dtype == torch.int16 else raw.bool().view(torch.int32)
    return whole_voxels[..., 0].bool()


def warp_by_grid(window: Tensor, tissues: Tensor, warp: Tensor, scans: Tensor) -> Tensor:
    """Warp `window` into `scans` by trilinear interpolation, and return `tissues` warped by nearest neighbour."""
    # As `F.affine_grid`, but by one broadcast sum in place of a matrix product for every voxel.
    z, y, x = ((torch.arange(side, device=warp.device) * 2 + 1) / side - 1 for side in scans.shape[:3])
    rows = z[:, None, None] * warp[:, 2] + y[:, None] * warp[:, 1]
    grid = (rows.repeat(1, 1, len(x)) + (x[:, None] * warp[:, 0]).flatten()).view(1, *scans.shape[:3], 3)
    scans.copy_(F.grid_sample(window, grid, mode="bilinear", align_corners=False)[0].movedim(0, -1))
    return F.grid_sample(tissues[None, None].float(), grid, mode="nearest", align_corners=False)[0, 0].byte()


def warp_on_cpu(window: Tensor, tissues: Tensor, warp: Tensor, scans: Tensor) -> Tensor:
    """The same as `warp_by_grid`, but several times faster on a CPU."""
    from gliobench.training.trilinear import resample  # numba takes a second to start

    in_voxels = warp.double().flip(0, 1) * torch.tensor(tissues.shape)[:, None] / torch.tensor(scans.shape[:3])
    nearest = torch.empty(scans.shape[:3], dtype=torch.uint8)
    tensors = (window[0].movedim(0, -1), tissues, in_voxels.contiguous(), scans, nearest)
    resample(*(tensor.numpy() for tensor in tensors))
    return nearest
