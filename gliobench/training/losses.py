"""The training loss: soft Dice, optionally as batch Dice or generalised Dice, plus cross-entropy."""

import torch
from torch import Tensor

from gliobench.config.recipe import Loss
from gliobench.models.heads import Head
from gliobench.runtime import distributed


def segmentation_loss(logits: Tensor, tissues: Tensor, head: Head, settings: Loss) -> Tensor:
    # Float32, since the sums run over millions of voxels; channels first, since there are only a few.
    logits = logits.contiguous().float()
    targets = head.targets(tissues)
    compared = [head.probabilities(logits), targets]
    if settings.nested:
        compared = [torch.cat((maps[:, :1], head.as_regions(maps)), dim=1) for maps in compared]
    loss = settings.dice * soft_dice_loss(compared[0], compared[1], settings)
    if settings.cross_entropy:
        loss = loss + settings.cross_entropy * head.cross_entropy(logits, targets)
    return loss


def soft_dice_loss(probabilities: Tensor, targets: Tensor, settings: Loss) -> Tensor:
    """`over_batch` gives batch Dice, summed over the samples of every rank. `one_ratio` gives generalised Dice."""
    axes = (0, 2, 3, 4) if settings.over_batch else (2, 3, 4)
    overlap = (probabilities * targets).sum(axes)
    size = (probabilities.square() if settings.squared else probabilities).sum(axes) + targets.sum(axes)
    if settings.over_batch:
        overlap, size = distributed.all_reduce_sum(torch.stack((overlap, size)))
    # On a task with more channels than a recipe has weights, the further ones count like enhancing tumour, its last.
    weights = settings.weights or (1.0,)
    weights += weights[-1:] * (probabilities.shape[1] - len(weights))

    def weighted_sum(by_channel: Tensor) -> Tensor:
        # The weights stay Python numbers: a tensor of them would need a copy to the device, which waits for it.
        terms = [value * weight for value, weight in zip(by_channel.unbind(-1), weights, strict=True)]
        return torch.stack(terms).sum(0)

    def dice(overlap: Tensor, size: Tensor) -> Tensor:
        return (2 * overlap + settings.smooth) / (size + settings.smooth)

    if settings.one_ratio:
        return 1 - dice(weighted_sum(overlap), weighted_sum(size)).mean()
    return 1 - weighted_sum(dice(overlap, size)).mean() / sum(weights)
