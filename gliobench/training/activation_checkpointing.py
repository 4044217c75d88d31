"""Activation checkpointing: each block keeps only its input, and runs again in the backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from gliobench.models.building import parts_of


def enable_activation_checkpointing(network: nn.Module) -> None:
    """This is the recipe's `train.recompute`."""
    for _, part in parts_of(network):
        if any(part.children()):  # a single layer would save nothing, and may work in place
            vars(part)["forward"] = partial(_recomputed, part, part.forward)


def _recomputed(part: nn.Module, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if not torch.compiler.is_compiling():  # a compiled graph already updates buffers only once
        options["context_fn"] = lambda: (nullcontext(), _with_copied_buffers(part))
    return checkpoint(forward, *inputs, use_reentrant=False, **options)


@contextmanager
def _with_copied_buffers(part: nn.Module) -> Iterator[None]:
    """Recompute on copies of the buffers, or batch norm would count each batch twice in its running statistics."""
    originals = [(module, *named) for module in part.modules() for named in module.named_buffers(recurse=False)]
    for module, name, buffer in originals:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in originals:
            setattr(module, name, buffer)
