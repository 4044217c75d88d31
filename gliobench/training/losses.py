"""The training loss."""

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
        compared = [torch.cat((each[:, :1], head.as_regions(each)), dim=1) for each in compared]
    loss = settings.dice * soft_dice_loss(compared[0], compared[1], settings)
    if settings.cross_entropy:
        loss = loss + settings.cross_entropy * head.cross_entropy(logits, targets)
    return loss


def soft_dice_loss(probabilities: Tensor, targets: Tensor, settings: Loss) -> Tensor:
    summed = (0, 2, 3, 4) if settings.over_batch else (2, 3, 4)
    overlap = (probabilities * targets).sum(summed)
    size = (probabilities.square() if settings.squared else probabilities).sum(summed) + targets.sum(summed)
    if settings.over_batch:
        overlap, size = distributed.all_reduce_sum(torch.stack((overlap, size)))
    weights = settings.weights or (1.0,) * probabilities.shape[1]

    def weighted_sum(by_channel: Tensor) -> Tensor:
        # Python numbers, since making a tensor of them would copy to the device and wait for it.
        return torch.stack([each * weight for each, weight in zip(by_channel.unbind(-1), weights, strict=True)]).sum(0)

    def dice(overlap: Tensor, size: Tensor) -> Tensor:
        return (2 * overlap + settings.smooth) / (size + settings.smooth)

    if settings.one_ratio:
        return 1 - dice(weighted_sum(overlap), weighted_sum(size)).mean()
    return 1 - weighted_sum(dice(overlap, size)).mean() / sum(weights)
