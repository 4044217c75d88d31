import pytest
import torch
from torch import nn

from gliobench.models.attention import TransformerBlock
from gliobench.models.deepglioseg import CTPC, DeepGlioSeg


@pytest.mark.parametrize("tokens", ["cells", "channels"])
@pytest.mark.parametrize("sides", [(8, 8, 8), (24, 40, 16)])
def test_it_takes_any_multiple_of_eight(sides, tokens):
    assert DeepGlioSeg(grid=4, tokens=tokens).eval()(torch.randn(1, 4, *sides)).shape == (1, 4, *sides)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("fused", lambda m, x: m.second(m.first(x) + m.branch(m.first(x)))),
        ("independent", lambda m, x: m.second(m.first(x)) + m.branch(x)),
        ("transformer", lambda m, x: x + m.branch(x)),
    ],
)
def test_how_each_mode_joins_the_branches(mode, expected):
    module, x = CTPC(8, mode, nn.Conv3d(8, 8, 1)).eval(), torch.randn(1, 8, 4, 4, 4)
    torch.testing.assert_close(module(x), expected(module, x))


def test_the_transformer_block_is_torchs_pre_norm_layer():
    ours = TransformerBlock(32, 2, 128)
    theirs = nn.TransformerEncoderLayer(32, 2, 128, dropout=0, activation="gelu", batch_first=True, norm_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.qkv.weight, ours.qkv.bias
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.proj, ours.mlp.fc1, ours.mlp.fc2
    tokens = torch.randn(2, 10, 32)
    torch.testing.assert_close(ours(tokens), theirs(tokens))
