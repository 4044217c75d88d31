"""What is stored of a network's output on a fixed input."""

from gliobench.config.recipe import Sides
from gliobench.config.schema import Frozen


class Probe(Frozen):
    sides: Sides
    """Of the input."""
    logits: list[list[float]]
    """For each channel, those of a few fixed voxels."""
    noise: float = 0.0
    """How far two passes differ, in a network that is random even in evaluation mode."""
