"""The two kinds of output: three nested regions, or four disjoint tissues."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from gliobench.config.contract import HeadName
from gliobench.config.labels import REGIONS, Tissue


class Head(ABC):
    """What a network's channels mean. Maps are (B, channels, D, H, W), tissues (B, D, H, W) of uint8."""

    channels: tuple[tuple[Tissue, ...], ...]
    """The tissues that each channel stands for."""

    def targets(self, tissues: Tensor) -> Tensor:
        """1 where a voxel belongs to the channel's tissues, else 0."""
        masks = [sum((tissues == tissue for tissue in rest), tissues == first) for first, *rest in self.channels]
        return torch.stack(masks, dim=1).float()

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def as_regions(self, probabilities: Tensor) -> Tensor:
        """The probabilities of the nested regions, in the order of `REGIONS`."""

    @abstractmethod
    def decide(self, probabilities: Tensor, threshold: float) -> Tensor:
        """The tissue of each voxel."""


class RegionHead(Head):
    channels = tuple(REGIONS.values())

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets)

    def as_regions(self, probabilities: Tensor) -> Tensor:
        return probabilities

    def decide(self, probabilities: Tensor, threshold: float) -> Tensor:
        inside = dict(zip(REGIONS, (probabilities > threshold).unbind(1), strict=True))
        tissues = torch.zeros_like(inside["wt"], dtype=torch.uint8)
        # Inner regions paint over outer ones, so the result is nested even where the network is not.
        for region, tissue in (("wt", Tissue.OEDEMA), ("tc", Tissue.NECROSIS), ("et", Tissue.ENHANCING)):
            tissues.masked_fill_(inside[region], tissue)
        return tissues


class LabelHead(Head):
    channels = tuple((tissue,) for tissue in Tissue)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets)

    def as_regions(self, probabilities: Tensor) -> Tensor:
        by_tissue = probabilities.unbind(1)
        regions = [sum((by_tissue[tissue] for tissue in rest), by_tissue[first]) for first, *rest in REGIONS.values()]
        return torch.stack(regions, dim=1)

    def decide(self, probabilities: Tensor, threshold: float) -> Tensor:
        return probabilities.argmax(1).to(torch.uint8)


HEADS: dict[HeadName, Head] = {"regions": RegionHead(), "labels": LabelHead()}
