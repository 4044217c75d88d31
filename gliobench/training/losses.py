"""The training loss."""

from torch import Tensor

from gliobench.models.heads import Head
from gliobench.recipe import Loss

_VOXELS = (2, 3, 4)


def segmentation_loss(logits: Tensor, tissues: Tensor, head: Head, settings: Loss) -> Tensor:
    # Float32, since the sums run over millions of voxels; channels first, since there are only a few.
    logits = logits.contiguous().float()
    targets = head.targets(tissues)
    loss = settings.dice * soft_dice_loss(head.probabilities(logits), targets, settings)
    if settings.cross_entropy:
        loss = loss + settings.cross_entropy * head.cross_entropy(logits, targets)
    return loss


def soft_dice_loss(probabilities: Tensor, targets: Tensor, settings: Loss) -> Tensor:
    """One minus the mean Dice over samples and channels."""
    overlap = (probabilities * targets).sum(_VOXELS)
    predicted = (probabilities.square() if settings.squared else probabilities).sum(_VOXELS)
    dice = (2 * overlap + settings.smooth) / (predicted + targets.sum(_VOXELS) + settings.smooth)
    return 1 - dice.mean()
