import pytest
import torch
from torch.nn import functional as F

from gliobench.config.labels import ADULT
from gliobench.models.heads import HEADS
from gliobench.models.layers import EvoNorm, instance_norm, interleave
from gliobench.runtime import channels_last
from tests import plain as plain_networks


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2), (torch.float16, 2e-3)])
def test_evonorm_and_its_gradients_match_the_formula(dtype, tolerance, layout):
    torch.manual_seed(0)
    norm = EvoNorm(24)
    for parameter in norm.parameters():
        parameter.data.normal_()
    x = (2 * torch.randn(2, 24, 5, 6, 7) + 1).to(dtype, memory_format=layout).requires_grad_()
    upstream = (torch.randn(x.shape) + 0.3 * x.detach()).to(dtype)
    fast, plain = norm(x), plain_networks.EvoNorm.forward(norm, x.double())
    inputs = (x, *norm.parameters())
    ours = (fast, *torch.autograd.grad(fast, inputs, upstream))
    theirs = (plain, *torch.autograd.grad(plain, inputs, upstream.double()))
    for got, expected in zip(ours, theirs, strict=True):
        assert (got - expected).norm() <= tolerance * expected.norm()


def test_interleave_is_a_channel_shuffle():
    x = torch.randn(2, 6, 3, 4, 5)
    assert torch.equal(interleave(*x.chunk(2, dim=1)), F.channel_shuffle(x, 2))


@pytest.mark.parametrize(
    ("name", "targets"),
    [("regions", [[0, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 1]]), ("labels", torch.eye(4).tolist())],
)
def test_a_head_decodes_its_own_targets(name, targets):
    head, tissues = HEADS[name](ADULT), torch.arange(4, dtype=torch.uint8).view(1, 1, 1, 4)
    encoded = head.targets(tissues)
    assert encoded.squeeze().tolist() == targets
    assert torch.equal(head.decide(encoded, 0.5), tissues)
    assert torch.equal(head.as_regions(encoded), HEADS["regions"](ADULT).targets(tissues))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 2e-5), (torch.bfloat16, 0.01)]
)
@pytest.mark.parametrize("layout", [torch.channels_last_3d, torch.contiguous_format])
def test_instance_norm_is_torchs_in_float64(dtype, tolerance, layout):
    torch.manual_seed(0)
    norm = torch.nn.InstanceNorm3d(3, affine=True).to(torch.promote_types(dtype, torch.float32))
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    x, upstream = ((torch.randn(2, 3, 70, 64, 48) + 1).to(dtype, memory_format=layout) for _ in range(2))
    x[:, :, :30] = 1.37  # a background, on which rounding errors all fall the same way
    upstream += x  # or the gain's gradient would be a sum that all but cancels
    x.requires_grad_()
    wide = [tensor.detach().double().requires_grad_() for tensor in (x, *norm.parameters())]
    expected = torch.nn.functional.instance_norm(wide[0].contiguous(), weight=wide[1], bias=wide[2])
    y = instance_norm(x, norm, slope=1)
    ours = [y, *torch.autograd.grad(y, [x, *norm.parameters()], upstream)]
    theirs = [expected, *torch.autograd.grad(expected, wide, upstream.double().contiguous())]
    with torch.no_grad():
        ours.append(instance_norm(x.clone(), norm, slope=0.1))
        theirs.append(torch.nn.functional.leaky_relu(expected, 0.1))
        errors = [float((own - other).norm() / other.norm()) for own, other in zip(ours, theirs, strict=True)]
    assert max(errors) < tolerance, errors


def test_instance_norm_in_place_keeps_a_concatenation_channels_last():
    """With a batch of one, as in prediction, strides alone decide which layout `cat` chooses."""
    x = torch.randn(1, 8, 4, 5, 6).contiguous(memory_format=torch.channels_last_3d)
    with torch.no_grad():
        y = instance_norm(x.clone(), torch.nn.InstanceNorm3d(8, affine=True), slope=0.01)
    assert torch.cat((x, y), dim=1).is_contiguous(memory_format=torch.channels_last_3d)


@pytest.mark.parametrize(("limit", "channels"), [(2**30, [7]), (15_000, [3, 3, 1]), (1, [1] * 7)])
@pytest.mark.parametrize("function", ["conv3d", "conv_transpose3d"])
def test_a_convolution_too_large_for_onednn_takes_a_few_channels_at_a_time(monkeypatch, function, limit, channels):
    """A channel of the larger map needs (4 slices + 27 taps) x 6 x 6 voxels x 4 bytes, which is 4,464."""
    torch.manual_seed(0)
    if function == "conv3d":
        layer, x = torch.nn.Conv3d(7, 5, 3, (1, 2, 1), 1), torch.randn(1, 7, 4, 6, 6)
    else:
        layer, x = torch.nn.ConvTranspose3d(5, 7, 3, (1, 2, 1), 1, (0, 1, 0)), torch.randn(1, 5, 4, 3, 6)

    def output_and_gradients():
        output = layer(x.requires_grad_())
        return output, *torch.autograd.grad(output.square().sum(), (x, *layer.parameters()))

    expected = output_and_gradients()
    channels_last.channels_last(layer)
    seen, real = [], getattr(F, function)
    monkeypatch.setattr(channels_last, "_MAX_SCRATCH_BYTES", limit)
    monkeypatch.setattr(F, function, lambda x, weight, *rest: seen.append(weight.shape[1]) or real(x, weight, *rest))
    torch.testing.assert_close(output_and_gradients(), expected, atol=1e-4, rtol=1e-5)
    assert seen == channels


def test_a_pointwise_convolutions_gradient_has_its_weights_strides():
    """Or DDP copies it at every step, and warns."""
    layer = torch.nn.Conv3d(4, 3, 1)
    channels_last.channels_last(layer)
    layer(torch.randn(2, 4, 3, 3, 3)).sum().backward()
    assert layer.weight.grad.stride() == layer.weight.stride() == (4, 1, 4, 4, 4)
