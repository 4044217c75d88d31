"""Muon (Jordan et al., 2024): momentum whose update to each weight matrix is orthogonalised.

torch's own takes no convolutions, and pytorch-optimizer's always computes in bfloat16, which older CPUs emulate slowly.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

MOMENTUM = 0.9
MIN_MATRIX_SIDE = 4
# Updates are scaled to the size that AdamW's have in practice, so one learning rate serves both (Liu et al., 2025).
UPDATE_RMS = 0.2
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """A kernel is a matrix with a row for each output. Biases, gains and very thin matrices are left to AdamW."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        """`dtype` is what the orthogonalisation is computed in."""
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, others = defaultdict[tuple[int, int], list[Tensor]](list), list[Tensor]()
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                shape = (len(weight), weight[0].numel()) if weight.ndim > 1 else (1, 1)
                (matrices[shape] if min(shape) >= MIN_MATRIX_SIDE else others).append(weight)
            for shape, weights in matrices.items():
                self._step_matrices(weights, shape, group["lr"], group["weight_decay"])
            if others:
                self._step_adamw(others, group["lr"], group["weight_decay"])

    def _step_matrices(self, weights: list[Tensor], shape: tuple[int, int], lr: float, weight_decay: float) -> None:
        """The weights have one shape as matrices, so they are orthogonalised as a batch."""
        momenta, gradients = self._buffers(weights, "momentum"), _gradients(weights)
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        nesterov = torch._foreach_lerp(gradients, momenta, MOMENTUM)
        updates = orthogonalised(torch.stack([update.reshape(shape) for update in nesterov]), self._dtype)
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        for weight, update in zip(weights, updates, strict=True):
            weight.sub_(update.reshape(weight.shape), alpha=lr * UPDATE_RMS * math.sqrt(max(shape)))

    def _step_adamw(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        adamw(
            weights,
            _gradients(weights),
            self._buffers(weights, "exp_avg"),
            self._buffers(weights, "exp_avg_sq"),
            max_exp_avg_sqs=[],
            state_steps=[self.state[weight].setdefault("step", torch.tensor(0.0)) for weight in weights],
            amsgrad=False,
            beta1=MOMENTUM,
            beta2=0.999,
            lr=lr,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _buffers(self, weights: list[Tensor], name: str) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """A batch of matrices with the same singular vectors, and singular values near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT, dtype).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    x: Tensor = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]
