"""The one interface between a network and everything that trains, runs or measures it."""

from dataclasses import dataclass

from torch import nn

from gliobench.errors import InputError
from gliobench.models.heads import HEADS, Head, HeadName


@dataclass(frozen=True)
class Contract:
    output: HeadName
    side_multiple: int
    """What the input's depth, height and width must each be a multiple of."""

    @property
    def head(self) -> Head:
        return HEADS[self.output]

    def check_patch(self, patch: tuple[int, ...]) -> None:
        # The coarsest level needs more than one voxel for its normalisation to have statistics.
        least = 2 * self.side_multiple
        if any(side % self.side_multiple or side < least for side in patch):
            raise InputError(
                f"data.patch is {list(patch)}, but this network needs sides that are multiples of "
                f"{self.side_multiple} and at least {least}. Set data.patch to such a size."
            )


class Network(nn.Module):
    """Maps scans (B, 4, D, H, W), in the order T1, T1ce, T2, FLAIR, to logits of the same size."""

    def __init__(self, contract: Contract) -> None:
        super().__init__()
        self.contract = contract
