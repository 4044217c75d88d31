"""The network that nnU-Net plans for BraTS (Isensee et al., Nature Methods 2021), as MONAI's DynUNet.

Its convolutions have no biases, and it has no planning or ensembling. `nnunet.py` has nnU-Net's own network.
"""

from typing import Annotated

from monai.networks.nets.dynunet import DynUNet
from pydantic import Field
from torch import Tensor, nn

from gliobench.config.contract import Contract
from gliobench.config.labels import ADULT, MODALITIES, Anatomy


class DeeplySupervised(DynUNet):
    """Returns each head's logits at its own size, where MONAI's enlarges and stacks them."""

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        skips = []
        for encoder in (self.input_block, *self.downsamples):
            skips.append(x := encoder(x))
        x, decoded = self.bottleneck(x), list[Tensor]()
        for decoder in self.upsamples:
            decoded.insert(0, x := decoder(x, skips.pop()))
        logits: Tensor = self.output_block(x)
        if not self.training:
            return logits
        return [logits, *(head(maps) for head, maps in zip(self.deep_supervision_heads, decoded[1:], strict=True))]


def build(
    width: Annotated[int, Field(gt=0, le=128)] = 32,
    levels: Annotated[int, Field(ge=3, le=7)] = 6,
    deep_supervision: bool = False,
    anatomy: Anatomy = ADULT,
) -> nn.Module:
    widths = [min(width * 2**level, 10 * width) for level in range(levels)]
    halvings = [2] * (levels - 1)
    layout = (3, len(MODALITIES), len(anatomy.regions), [3] * levels, [1, *halvings], halvings, widths)
    network = (
        DeeplySupervised(*layout, deep_supervision=True, deep_supr_num=levels - 2)
        if deep_supervision
        else DynUNet(*layout)
    )
    return Contract(side_multiple=2 ** (levels - 1)).bind(network)
