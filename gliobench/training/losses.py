"""The training loss: soft Dice, optionally as batch Dice or generalised Dice, plus cross-entropy."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gliobench.config.recipe import Loss
from gliobench.models.heads import Head
from gliobench.models.outputs import logits_of
from gliobench.runtime import distributed


def supervised_loss(output: object, tissues: Tensor, head: Head, settings: Loss) -> Tensor:
    """The weighted sum of `segmentation_loss` over what a network returned in training mode."""
    scales, terms = logits_of(output), []
    for logits, weight in zip(scales, output_weights(settings, len(scales)), strict=True):
        if weight and (settings.dice or settings.cross_entropy):
            terms.append(weight * segmentation_loss(logits, _resized(tissues, logits.shape[2:]), head, settings))
        else:  # DDP waits for a gradient of every head, if only one of 0
            terms.append(0 * logits.mean(dtype=torch.float32))
    return sum(terms[1:], terms[0])


def output_weights(settings: Loss, outputs: int) -> list[float]:
    """Deep supervision: how much each output counts, from fine to coarse."""
    chosen = settings.deep_supervision
    weights = [0.5**level for level in range(outputs)] if chosen is True else list(chosen or [1.0])[:outputs]
    return [weight / sum(weights) for weight in weights] + [0.0] * (outputs - len(weights))


def _resized(tissues: Tensor, sides: torch.Size) -> Tensor:
    return tissues if tissues.shape[1:] == sides else F.interpolate(tissues[:, None], sides, mode="nearest-exact")[:, 0]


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
