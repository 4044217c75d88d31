"""An exponential moving average (EMA) of a network's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class WeightAverage:
    """The mean of the weights after each step so far, in which a step counts `decay` times as much as the next.

    The random initial weights have no part in it, so it suits a run of any length. Buffers, such as batch norm's
    running statistics, are averaged too.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        self._network, self._decay, self._steps = network, decay, 0
        self._averages = [tensor.detach().clone() for tensor in self._tensors()]

    @torch.no_grad()
    def update(self) -> None:
        self._steps += 1
        torch._foreach_lerp_(self._averages, self._tensors(), (1 - self._decay) / (1 - self._decay**self._steps))

    @torch.no_grad()
    def swap(self) -> None:
        """Exchange the network's weights and the average."""
        for average, tensor in zip(self._averages, self._tensors(), strict=True):
            latest = tensor.clone()
            tensor.copy_(average)
            average.copy_(latest)

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "averages": self._averages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        for average, saved in zip(self._averages, state["averages"], strict=True):
            average.copy_(saved)

    def _tensors(self) -> list[Tensor]:
        return [
            tensor for tensor in (*self._network.parameters(), *self._network.buffers()) if tensor.is_floating_point()
        ]
