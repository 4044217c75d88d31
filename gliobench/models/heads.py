"""The two kinds of output: a task's regions, which overlap, or its tissues, which do not."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from gliobench.config.contract import HeadName
from gliobench.config.labels import Anatomy, Tissue


@dataclass(frozen=True)
class Head(ABC):
    """What a network's channels mean. Maps are (B, channels, D, H, W), tissues (B, D, H, W) of uint8."""

    anatomy: Anatomy

    @property
    @abstractmethod
    def channels(self) -> list[tuple[Tissue, ...]]:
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
        """The probabilities of the anatomy's regions, in their order."""

    @abstractmethod
    def decide(self, probabilities: Tensor, threshold: float) -> Tensor:
        """The tissue of each voxel."""


class RegionHead(Head):
    @property
    def channels(self) -> list[tuple[Tissue, ...]]:
        return [self.anatomy.tissues_of(region) for region in self.anatomy.regions]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets)

    def as_regions(self, probabilities: Tensor) -> Tensor:
        return probabilities

    def decide(self, probabilities: Tensor, threshold: float) -> Tensor:
        inside = dict(zip(self.anatomy.regions, (probabilities > threshold).unbind(1), strict=True))
        tissues = torch.zeros_like(inside["wt"], dtype=torch.uint8)
        # Inner regions paint over outer ones, so the result is nested even where the network is not.
        for region, tissue in self.anatomy.painting:
            tissues.masked_fill_(inside[region], tissue)
        return tissues


class LabelHead(Head):
    @property
    def channels(self) -> list[tuple[Tissue, ...]]:
        return [(tissue,) for tissue in self.anatomy.tissues]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets)

    def as_regions(self, probabilities: Tensor) -> Tensor:
        by_tissue = dict(zip(self.anatomy.tissues, probabilities.unbind(1), strict=True))
        regions = [
            sum((by_tissue[tissue] for tissue in rest), by_tissue[first])
            for first, *rest in RegionHead(self.anatomy).channels
        ]
        return torch.stack(regions, dim=1)

    def decide(self, probabilities: Tensor, threshold: float) -> Tensor:
        tissues = torch.tensor(self.anatomy.tissues, dtype=torch.uint8, device=probabilities.device)
        return tissues[probabilities.argmax(1)]


HEADS: dict[HeadName, type[Head]] = {"regions": RegionHead, "labels": LabelHead}
