import pytest
import torch
from torch import nn
from torch.nn import functional as F

from gliobench.inference.cost import count_cost
from gliobench.models.layers import EvoNorm
from gliobench.models.registry import find_model
from gliobench.models.scenet import CSAM, SCER, SCENet
from gliobench.runtime.device import Hardware, fastest_precision

SCENET = find_model("scenet")

# By modules switched on: parameters and GMACs of the `paper` preset, then of `table4`.
TABLE_3 = {
    "": (56_394_963, 899.250, 93_637_203, 1156.772),
    "scer": (88_227_747, 1278.399, 125_469_987, 1535.921),
    "csam": (57_719_991, 900.895, 98_928_351, 1158.421),
    "aspp": (69_080_019, 905.743, 106_322_259, 1163.265),
    "scer csam": (89_552_775, 1280.044, 130_761_135, 1537.570),
    "scer aspp": (100_912_803, 1284.891, 138_155_043, 1542.413),
    "scer csam aspp": (102_237_831, 1286.537, 143_446_191, 1544.062),
}


def cost(**options):
    counted = count_cost(SCENET, SCENET.with_recipe("paper", {"model": options}).recipe)
    return counted.params, round(counted.macs / 1e9, 3)


@pytest.mark.parametrize(("modules", "expected"), TABLE_3.items())
def test_counts_of_the_ablations(modules, expected):
    switches = {name: name in modules for name in ("scer", "csam", "aspp")}
    assert (*cost(**switches), *cost(**switches, preset="table4")) == expected


def test_a_large_kernel_costs_what_the_papers_table_4_says():
    assert cost(scer_convs=1, scer_kernel=7)[1] - cost()[1] == pytest.approx(2763.476 - 1537.095, abs=0.002)


def test_csam_in_the_bottleneck_adds_two_modules():
    assert cost(bottleneck_csam=True)[0] - cost()[0] == 2 * (768 * 768 * 27 + 768 + 2 * 343 + 1)


def test_the_shufflenet_branch_has_two_pointwise_convolutions_and_a_depthwise_one():
    branches = sum(2 * (2 * c * c + 27 * c + 3 * 2 * c) for c in (24, 48, 96, 192, 384))
    assert cost(scer_branch="shufflenet")[0] == cost(scer=False)[0] + branches


def test_evonorm_can_be_switched_off():
    kinds = {type(module) for module in SCENet(16, 2, evonorm=False).modules()}
    assert EvoNorm not in kinds
    assert nn.GroupNorm in kinds


def test_scer_is_equation_1():
    block, x = SCER(nn.Conv3d(8, 8, 3, padding=1)), torch.randn(2, 16, 4, 5, 6)
    torch.testing.assert_close(block(x), F.channel_shuffle(torch.cat([x[:, :8], block.branch(x[:, 8:])], 1), 2))


def test_csam_is_equations_2_and_3():
    block, (encoded, decoded) = CSAM(8), torch.randn(2, 2, 8, 4, 5, 6)
    both = encoded + decoded
    by_channel = torch.sigmoid(block.channel(F.adaptive_avg_pool3d(both, 1))) * encoded
    pooled = torch.cat([both.mean(1, keepdim=True), both.amax(1, keepdim=True)], 1)
    torch.testing.assert_close(block(encoded, decoded), by_channel + torch.sigmoid(block.spatial(pooled)) * decoded)


def test_every_convolution_and_norm_is_fed_channels_last():
    cpu = torch.device("cpu")
    hardware = Hardware(cpu, fastest_precision(cpu))
    network, fed = hardware.place(SCENet(16, 3)), []
    for module in network.modules():
        if isinstance(module, nn.Conv3d | EvoNorm):
            module.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0]))
    with hardware.autocast():
        network(torch.randn(2, 4, 8, 8, 8).to(memory_format=torch.channels_last_3d))
    assert len(fed) > 50
    assert all(x.is_contiguous(memory_format=torch.channels_last_3d) for x in fed)
