import copy

import pytest
import torch
from torch import nn

from gliobench.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(8, 108), (48, 16)])
def test_orthogonalising_comes_close_to_the_singular_value_decomposition(shape, dtype):
    matrices = torch.randn(3, *shape, generator=torch.manual_seed(0)) * torch.tensor([1e-6, 1, 1e6]).view(3, 1, 1)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_their_basis = left.mT @ orthogonalised(matrices, dtype).float() @ right.mT
    values = in_their_basis.diagonal(dim1=1, dim2=2)
    assert 0.65 < values.min() <= values.max() < 1.25
    assert (in_their_basis - torch.diag_embed(values)).abs().max() < 0.06


def test_a_gradient_of_zero_moves_nothing():
    assert not orthogonalised(torch.zeros(1, 4, 4), torch.float32).any()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has its own Muon from 2.9")
def test_steps_agree_with_torchs_muon_and_adamw():
    torch.manual_seed(0)
    layers = nn.Conv3d(4, 8, 3), nn.Conv3d(8, 8, 3), nn.Conv3d(8, 8, 3), nn.Conv3d(8, 32, 1), nn.Conv3d(32, 3, 1)
    network = nn.Sequential(*layers).to(memory_format=torch.channels_last_3d)
    before, ours = copy.deepcopy(list(network.parameters())), list(network.parameters())
    theirs = [nn.Parameter(weight.detach().reshape(len(weight), -1).clone()) for weight in ours]
    matrices, others = theirs[:8:2], [*theirs[1::2], theirs[8]]
    optimizers = [
        Muon(ours, 0.01, 0.1, torch.float32),
        torch.optim.Muon(matrices, 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, 0.01, weight_decay=0.1),
    ]
    for _ in range(4):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.reshape(other.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    for start, own, other in zip(before, ours, theirs, strict=True):
        # torch's iteration is in bfloat16.
        assert (own - other.view(own.shape)).norm() < 0.04 * (own - start).norm()
