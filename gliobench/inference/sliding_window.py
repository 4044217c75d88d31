"""Inference on a volume of any size: in one pass or by sliding window, with optional test-time augmentation."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, product

import torch
from torch import Tensor
from torch.nn import functional as F

from gliobench.config.contract import Contract
from gliobench.config.recipe import Infer
from gliobench.runtime.allocator import with_memory_reused

Forward = Callable[[Tensor], Tensor]
"""From scans (1, 4, D, H, W) to probabilities (1, C, D, H, W)."""

_FLIP_AXES = [axes for count in (1, 2, 3) for axes in combinations((2, 3, 4), count)]


def volume_inference(forward: Forward, contract: Contract, patch: tuple[int, ...], settings: Infer) -> Forward:
    """Extend `forward` to volumes of any size. The recipe alone decides how, never the amount of free memory."""
    predict = with_test_time_augmentation(forward) if settings.flips else forward
    if settings.tiled or contract.size:
        return partial(sliding_window, predict, window=patch, overlap=settings.overlap)
    return partial(one_pass, predict, multiple=contract.side_multiple)


def with_test_time_augmentation(forward: Forward) -> Forward:
    """Test-time augmentation (`infer.flips`): average `forward` over the eight mirror images of its input."""

    def averaged(scans: Tensor) -> Tensor:
        total = forward(scans).clone()
        for axes in _FLIP_AXES:
            total += forward(scans.flip(axes)).flip(axes)
        return total / (1 + len(_FLIP_AXES))

    return averaged


def one_pass(forward: Forward, scans: Tensor, multiple: int) -> Tensor:
    """The whole volume at once, padded to sides that the network accepts."""
    padded, inner = _pad(scans, [max(2, math.ceil(side / multiple)) * multiple for side in scans.shape[2:]])
    return forward(padded)[inner]


def sliding_window(forward: Forward, scans: Tensor, window: tuple[int, ...], overlap: float) -> Tensor:
    """Sliding window inference (`infer.tiled`): average the fewest evenly spaced windows that cover the volume.

    Neighbouring windows share at least the fraction `overlap` of a side.
    """
    padded, inner = _pad(scans, list(map(max, scans.shape[2:], window)))
    sides = padded.shape[2:]
    total, window_counts = torch.empty(0), padded.new_zeros((1, 1, *sides))
    corners = product(*(window_starts(side, size, overlap) for side, size in zip(sides, window, strict=True)))
    for corner in with_memory_reused(corners):
        region = _region(corner, window)
        probabilities = forward(padded[region])
        if not total.numel():  # the first window says how many channels there are
            total = probabilities.new_zeros((*probabilities.shape[:2], *sides))
        total[region] += probabilities
        window_counts[region] += 1
    return (total / window_counts)[inner]


def window_starts(side: int, window: int, overlap: float) -> list[int]:
    gaps = math.ceil((side - window) / max(1, int(window * (1 - overlap))))
    return [index * (side - window) // max(gaps, 1) for index in range(gaps + 1)]


def _pad(scans: Tensor, sides: list[int]) -> tuple[Tensor, tuple[slice, ...]]:
    """`scans` centred in zeros, and where in the result they lie."""
    margins = [((new - old) // 2, (new - old + 1) // 2) for old, new in zip(scans.shape[2:], sides, strict=True)]
    padded = F.pad(scans, [margin for pair in reversed(margins) for margin in pair])
    return padded, _region([before for before, _ in margins], scans.shape[2:])


def _region(corner: Sequence[int], size: Sequence[int]) -> tuple[slice, ...]:
    return (slice(None), slice(None), *(slice(start, start + side) for start, side in zip(corner, size, strict=True)))
