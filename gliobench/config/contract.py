"""What a network declares about itself."""

from dataclasses import dataclass
from typing import Literal, TypeVar

N = TypeVar("N")

HeadName = Literal["regions", "labels"]


@dataclass(frozen=True)
class Contract:
    """A network maps scans (B, 4, D, H, W), in the order T1, T1ce, T2, FLAIR, to logits of the same size.

    In training mode it may instead return a list of logits from fine to coarse, for deep supervision, or a dict with
    either of those under `logits` and anything else for a loss of its own.

    It declares everything else in its attribute `contract`. A network without that attribute gets these defaults.

    Args:
        head: `regions` for a sigmoid for each of the task's regions, which for adults before treatment are WT, TC
            and ET; `labels` for a softmax over its tissues: background, necrosis, oedema, enhancing, and any other.
        side_multiple: What the input's depth, height and width must each be a multiple of.
        size: The input size, if the network accepts only one. Inference then always uses a sliding window.
    """

    head: HeadName = "regions"
    side_multiple: int = 32
    size: tuple[int, int, int] | None = None

    def bind(self, network: N) -> N:
        """Attach this contract to a network defined elsewhere, and return that network."""
        vars(network)["contract"] = self
        return network
