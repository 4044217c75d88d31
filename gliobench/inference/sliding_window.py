"""Inference on a volume of any size: in one pass or by sliding window, with optional test-time augmentation."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations, product

import torch
from torch import Tensor
from torch.nn import functional as F

from gliobench.config.contract import Contract, HeadName
from gliobench.config.recipe import Infer
from gliobench.runtime.allocator import with_memory_reused

Forward = Callable[[Tensor], Tensor]
"""From scans (1, 4, D, H, W) to probabilities (1, C, D, H, W)."""

_FLIP_AXES = [axes for count in (1, 2, 3) for axes in combinations((2, 3, 4), count)]
_GAUSSIAN_SIGMA = 1 / 8  # of the window's side
_EPSILON = 1e-7  # in float32, a probability any nearer to 1 has lost its logit


def volume_inference(forward: Forward, contract: Contract, patch: tuple[int, ...], settings: Infer) -> Forward:
    """Extend `forward` to volumes of any size. The recipe alone decides how, never the amount of free memory."""

    def extend(forward: Forward) -> Forward:
        predict = with_test_time_augmentation(forward) if settings.flips else forward
        if settings.tiled or contract.size:
            gaussian = settings.blend == "gaussian"
            return partial(sliding_window, predict, window=patch, overlap=settings.overlap, gaussian=gaussian)
        return partial(one_pass, predict, multiple=contract.side_multiple)

    return _averaging_logits(extend, forward, contract.head) if settings.average == "logits" else extend(forward)


def _averaging_logits(extend: Callable[[Forward], Forward], forward: Forward, head: HeadName) -> Forward:
    if head == "regions":
        return lambda volume: extend(lambda scans: forward(scans).logit(_EPSILON))(volume).sigmoid_()
    return lambda volume: extend(lambda scans: forward(scans).clamp_min(_EPSILON).log_())(volume).softmax(1)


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


def sliding_window(
    forward: Forward, scans: Tensor, window: tuple[int, ...], overlap: float, gaussian: bool = False
) -> Tensor:
    """Sliding window inference (`infer.tiled`): average the fewest evenly spaced windows that cover the volume.

    Neighbouring windows share at least the fraction `overlap` of a side. With `gaussian`, a voxel counts the more the
    nearer it is to its window's centre, where the network sees most of its surroundings.
    """
    padded, inner = _pad(scans, list(map(max, scans.shape[2:], window)))
    sides = padded.shape[2:]
    total, total_weights = torch.empty(0), padded.new_zeros((1, 1, *sides))
    weights = _gaussian(window, scans.device) if gaussian else padded.new_ones(())
    # Starts are rounded to the nearest voxel, as nnU-Net's are. Runs stored without blending rounded them down.
    starts = (window_starts(side, size, overlap, nearest=gaussian) for side, size in zip(sides, window, strict=True))
    corners = product(*starts)
    for corner in with_memory_reused(corners):
        region = _region(corner, window)
        probabilities = forward(padded[region])
        if not total.numel():  # the first window says how many channels there are
            total = probabilities.new_zeros((*probabilities.shape[:2], *sides))
        total[region].addcmul_(probabilities, weights)
        total_weights[region] += weights
    return (total / total_weights)[inner]


def _gaussian(window: tuple[int, ...], device: torch.device) -> Tensor:
    offsets = [(torch.arange(side, device=device) - side // 2) / (_GAUSSIAN_SIGMA * side) for side in window]
    return reduce(lambda weights, along: weights[..., None] * along, [(-(offset**2) / 2).exp() for offset in offsets])


def window_starts(side: int, window: int, overlap: float, nearest: bool = False) -> list[int]:
    gaps = math.ceil((side - window) / max(1, int(window * (1 - overlap))))
    if nearest:
        return [round((side - window) / max(gaps, 1) * index) for index in range(gaps + 1)]
    return [index * (side - window) // max(gaps, 1) for index in range(gaps + 1)]


def _pad(scans: Tensor, sides: list[int]) -> tuple[Tensor, tuple[slice, ...]]:
    """`scans` centred in zeros, and where in the result they lie."""
    margins = [((new - old) // 2, (new - old + 1) // 2) for old, new in zip(scans.shape[2:], sides, strict=True)]
    padded = F.pad(scans, [margin for pair in reversed(margins) for margin in pair])
    return padded, _region([before for before, _ in margins], scans.shape[2:])


def _region(corner: Sequence[int], size: Sequence[int]) -> tuple[slice, ...]:
    return (slice(None), slice(None), *(slice(start, start + side) for start, side in zip(corner, size, strict=True)))
