"""Noticing a model whose own code loads trained weights, from wherever it takes them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

_SAMPLED_VALUES = 256


def loads_weights(build: Callable[[], nn.Module]) -> bool:
    """Whether a kernel of the network is the same whatever random numbers are drawn, and yet is irregular.

    Constants, identities and hand-made filters repeat a few values. Trained weights do not.
    """
    first = _kernels(build())
    with _OtherRandomNumbers():  # type: ignore[no-untyped-call]
        second = _kernels(build())
    return any(
        name in second and torch.equal(values, second[name]) and len(values.unique()) > max(4, len(values) / 2)
        for name, values in first.items()
    )


def _kernels(network: nn.Module) -> dict[str, torch.Tensor]:
    return {
        name: values.flatten()[:_SAMPLED_VALUES].clone()
        for name, values in network.state_dict().items()
        if "weight" in name and torch.is_tensor(values) and not nn.parameter.is_lazy(values) and values.ndim > 1
    }


class _OtherRandomNumbers(TorchDispatchMode):
    """Draws everything twice. Unlike another seed, that also moves code that seeds its own generator."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags:
            func(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))
