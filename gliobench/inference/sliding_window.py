"""Running a network over a volume of any size: in one pass or by tiles, plain or mirrored."""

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

_MIRRORS = [axes for count in (1, 2, 3) for axes in combinations((2, 3, 4), count)]


def covering(forward: Forward, contract: Contract, patch: tuple[int, ...], settings: Infer) -> Forward:
    """`forward` for volumes of any size, in the way that the recipe says. Free memory has no say in it."""
    each = mirrored(forward) if settings.flips else forward
    if settings.tiled or contract.size:
        return partial(tiled, each, tile=patch, overlap=settings.overlap)
    return partial(one_pass, each, multiple=contract.side_multiple)


def mirrored(forward: Forward) -> Forward:
    """`forward`, averaged over the eight mirror images of its input."""

    def averaged(scans: Tensor) -> Tensor:
        total = forward(scans).clone()
        for axes in _MIRRORS:
            total += forward(scans.flip(axes)).flip(axes)
        return total / (1 + len(_MIRRORS))

    return averaged


def one_pass(forward: Forward, scans: Tensor, multiple: int) -> Tensor:
    """The whole volume at once, padded to sides that the network takes."""
    padded, inner = _pad(scans, [max(2, math.ceil(side / multiple)) * multiple for side in scans.shape[2:]])
    return forward(padded)[inner]


def tiled(forward: Forward, scans: Tensor, tile: tuple[int, ...], overlap: float) -> Tensor:
    """The mean over the fewest evenly spread tiles that cover the volume with at least this overlap."""
    padded, inner = _pad(scans, list(map(max, scans.shape[2:], tile)))
    sides = padded.shape[2:]
    total, covered = torch.empty(0), padded.new_zeros((1, 1, *sides))
    corners = product(*(tile_starts(side, size, overlap) for side, size in zip(sides, tile, strict=True)))
    for corner in with_memory_reused(corners):
        region = _region(corner, tile)
        probabilities = forward(padded[region])
        if not total.numel():  # the first tile says how many channels there are
            total = probabilities.new_zeros((*probabilities.shape[:2], *sides))
        total[region] += probabilities
        covered[region] += 1
    return (total / covered)[inner]


def tile_starts(side: int, tile: int, overlap: float) -> list[int]:
    gaps = math.ceil((side - tile) / max(1, int(tile * (1 - overlap))))
    return [index * (side - tile) // max(gaps, 1) for index in range(gaps + 1)]


def _pad(scans: Tensor, sides: list[int]) -> tuple[Tensor, tuple[slice, ...]]:
    """`scans` centred in zeros, and where in the result they lie."""
    margins = [((new - old) // 2, (new - old + 1) // 2) for old, new in zip(scans.shape[2:], sides, strict=True)]
    padded = F.pad(scans, [margin for pair in reversed(margins) for margin in pair])
    return padded, _region([before for before, _ in margins], scans.shape[2:])


def _region(corner: Sequence[int], size: Sequence[int]) -> tuple[slice, ...]:
    return (slice(None), slice(None), *(slice(start, start + side) for start, side in zip(corner, size, strict=True)))
