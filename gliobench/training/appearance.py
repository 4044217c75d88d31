"""Augmentations that change how scans look, and move nothing: blur, low resolution, contrast and gamma.

Each function takes the random choices, on the host, and returns a `Change` for the device to make.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES
from gliobench.runtime.device import Hardware

_EPSILON = 1e-7  # for a modality that is the same throughout the patch


@dataclass(frozen=True)
class Change:
    operation: Callable[..., None]
    operands: Sequence[Tensor]

    def pinned(self, hardware: Hardware) -> Self:
        return replace(self, operands=list(map(hardware.pin, self.operands)))

    def apply(self, scans: Tensor, hardware: Hardware) -> None:
        """Change `scans`, (D, H, W, 4), in place."""
        self.operation(scans, *map(hardware.send, self.operands))


def blur(modality: int, sigmas: Sequence[float], patch: Sequence[int]) -> Change:
    return Change(partial(_filter, modality), list(map(_operand, map(_gaussian_matrix, patch, sigmas))))


def low_resolution(modality: int, scale: float, patch: Sequence[int]) -> Change:
    return Change(partial(_filter, modality), [_operand(_resampling_matrix(side, scale)) for side in patch])


def contrast(factors: Sequence[float]) -> Change:
    return Change(_stretch, [_operand(factors)])


def gamma(exponents: Sequence[float], inverted: bool) -> Change:
    return Change(partial(_raise_to, inverted=inverted), [_operand(exponents)])


def _operand(values: Array | Sequence[float]) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.float32))


def _gaussian_matrix(side: int, sigma: float) -> Array:
    """Convolution with a Gaussian that reaches about three sigmas, on a line that is mirrored at its ends."""
    radius = int(3 * sigma + 0.25)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    sources = np.lib.stride_tricks.sliding_window_view(np.pad(np.arange(side), radius, "reflect"), len(kernel))
    return _matrix(sources, kernel / kernel.sum())


def _resampling_matrix(side: int, scale: float) -> Array:
    """Nearest neighbour down to `scale` times as many voxels, then linear interpolation back up."""
    coarse = max(1, round(side * scale))
    kept = (2 * np.arange(coarse) + 1) * side // (2 * coarse)
    below, fraction = np.divmod(np.clip((np.arange(side) + 0.5) * coarse / side - 0.5, 0, coarse - 1), 1)
    neighbours = np.minimum(below.astype(int)[:, None] + [0, 1], coarse - 1)
    return _matrix(kept[neighbours], np.stack([1 - fraction, fraction], axis=1))


def _matrix(sources: Array, weights: Array) -> Array:
    """The square matrix whose row i adds up the voxels `sources[i]` with `weights`."""
    matrix = np.zeros((len(sources), len(sources)))
    np.add.at(matrix, (np.arange(len(sources))[:, None], sources), weights)
    return matrix


def _filter(modality: int, scans: Tensor, along_depth: Tensor, along_height: Tensor, along_width: Tensor) -> None:
    """A separable linear filter, as a matrix product for each axis, which every device does at its peak speed."""
    planes = along_height @ (scans[..., modality].contiguous() @ along_width.T)
    scans[..., modality] = (along_depth @ planes.flatten(1)).view_as(planes)


class _Rows:
    """Scans as (D*H, W*4). Kernels vectorise along the last axis, so whole rows are far faster than four channels."""

    def __init__(self, scans: Tensor) -> None:
        self._width = scans.shape[2]
        self.values = scans.view(-1, self._width * len(MODALITIES))

    def spread(self, by_modality: Tensor) -> Tensor:
        return by_modality.repeat(self._width)

    def reduced(self, reduction: Callable[[Tensor, int], Tensor], values: Tensor | None = None) -> Tensor:
        """Each modality's minimum, maximum or mean, repeated along a row."""
        columns = reduction(self.values if values is None else values, 0)
        return self.spread(reduction(columns.view(self._width, -1), 0))

    def centre(self) -> tuple[Tensor, Tensor]:
        """Subtract each modality's mean, and return it with the standard deviation."""
        mean = self.reduced(torch.mean)
        return mean, self.reduced(torch.mean, self.values.sub_(mean).square()).sqrt()


def _stretch(scans: Tensor, factors: Tensor) -> None:
    rows = _Rows(scans)
    low, high, mean = rows.reduced(torch.amin), rows.reduced(torch.amax), rows.reduced(torch.mean)
    factors = rows.spread(factors)
    torch.addcmul(mean * (1 - factors), rows.values, factors, out=rows.values).clamp_(low, high)


def _raise_to(scans: Tensor, exponents: Tensor, inverted: bool) -> None:
    rows, sign = _Rows(scans), -1 if inverted else 1
    mean, std = rows.centre()
    low, high = rows.reduced(torch.amin), rows.reduced(torch.amax)
    rows.values.sub_(high if inverted else low).mul_(sign / (high - low).clamp_min(_EPSILON))
    rows.values.log2_().mul_(rows.spread(exponents)).exp2_()  # faster than `pow_` on a CPU
    _, curved_std = rows.centre()
    torch.addcmul(mean, rows.values, sign * std / curved_std.clamp_min(_EPSILON), out=rows.values)
