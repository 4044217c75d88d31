"""What a network declares about itself."""

from dataclasses import dataclass
from typing import Literal, TypeVar

N = TypeVar("N")

HeadName = Literal["regions", "labels"]


@dataclass(frozen=True)
class Contract:
    """A network maps scans (B, 4, D, H, W), in the order T1, T1ce, T2, FLAIR, to logits of the same size.

    It says the rest in its attribute `contract`. One that has none is held to these defaults.

    Args:
        head: `regions` for the three nested regions WT, TC, ET; `labels` for a softmax over background,
            necrosis, oedema, enhancing.
        side_multiple: What the input's depth, height and width must each be a multiple of.
        size: The one size that it takes, if so. It is then always run by tiles.
    """

    head: HeadName = "regions"
    side_multiple: int = 32
    size: tuple[int, int, int] | None = None

    def bind(self, network: N) -> N:
        """Declare this for a network made elsewhere, and return that network."""
        vars(network)["contract"] = self
        return network
