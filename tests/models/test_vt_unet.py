from pathlib import Path

import pytest
import torch
from gliobench.baselines.vt_unet import Block, VTUNet
from monai.networks.nets.swin_unetr import SwinTransformerBlock, compute_mask
from safetensors.torch import load_file

import gliobench
from gliobench import InputError
from gliobench.io.files import file_digest
from gliobench.models import pretrained

SWIN_T = "timm/swin_tiny_patch4_window7_224.ms_in1k"


@pytest.fixture(scope="module")
def swin_t():
    try:
        return pretrained.fetch(SWIN_T)
    except InputError:
        pytest.skip("the Hugging Face hub is out of reach")


@pytest.mark.parametrize("shift", [0, 2])
def test_an_encoder_block_is_monais_swin_block(shift):
    torch.manual_seed(0)
    ours = Block(12, heads=3, window=4, shifted=bool(shift), drop_path=0)
    ours.attn.relative_position_bias_table.data.normal_()
    theirs = SwinTransformerBlock(12, 3, (4, 4, 4), (shift,) * 3)
    theirs.load_state_dict(
        theirs.state_dict() | {name.replace("fc", "linear"): value for name, value in ours.state_dict().items()}
    )
    x = torch.randn(2, 6, 8, 11, 12)
    torch.testing.assert_close(ours(x)[0], theirs(x, compute_mask((8, 8, 12), (4, 4, 4), (2, 2, 2), "cpu")))


def test_a_decoder_block_attends_to_the_encoders_memory():
    block, (x, other) = Block(12, heads=3, window=4, shifted=True, drop_path=0), torch.randn(2, 1, 8, 8, 8, 12)
    alone, own_memory = block(x)
    # With its own memory both streams are the plain block, and only the position code's term is left over.
    left_over = block(x, own_memory)[0] - alone
    torch.testing.assert_close(block(other, block(other)[1])[0] - block(other)[0], left_over)
    assert not torch.allclose(block(x, block(other)[1])[0] - alone, left_over, atol=1e-3)


def test_swin_t_is_inflated_to_three_dimensions(swin_t):
    network, flat = VTUNet(), load_file(swin_t)
    pretrained.start_from(network, swin_t)
    for blocks in (network.encoders, network.decoders):
        assert torch.equal(blocks[2][1].mlp.fc1.weight, flat["layers.2.blocks.1.mlp.fc1.weight"])
    table = network.encoders[0][0].attn.relative_position_bias_table.view(13, 169, 3)
    assert all(torch.equal(plane, flat["layers.0.blocks.0.attn.relative_position_bias_table"]) for plane in table)
    grey = torch.randn(1, 1, 8, 8)
    expected = torch.conv2d(grey.expand(1, 3, 8, 8), flat["patch_embed.proj.weight"], flat["patch_embed.proj.bias"], 4)
    torch.testing.assert_close(network.embed(grey[:, :, None].expand(1, 4, 4, 8, 8))[:, :, 0], expected)
    with pytest.raises(InputError, match="width=96"):
        pretrained.start_from(VTUNet(width=48), swin_t)


def test_the_result_records_where_training_started_but_no_path(swin_t, cohort):
    Path("local").mkdir()
    Path("local/swin.safetensors").symlink_to(swin_t)
    settings = {"train.pretrained": "local/swin.safetensors", "train.steps": 1, "train.validations": 0}
    run = gliobench.run("vt-unet", "custom", data=cohort, settings=settings | {"data.patch": 32, "data.stride": 2})
    assert (run.result.recipe.train.pretrained, run.result.pretrained_digest) == (
        "swin.safetensors",
        file_digest(swin_t),
    )
    assert "vt-unet, pretrained" in run.leaderboard_page.read_text()
