"""What a network returns in training mode: logits, a list of them from fine to coarse, or a dict with `logits`."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor


def logits_of(output: Any) -> list[Tensor]:
    """From fine to coarse."""
    logits = output.get("logits", []) if isinstance(output, Mapping) else output
    return list(logits) if isinstance(logits, list | tuple) else [logits]


def map_tensors(change: Callable[[Tensor], Tensor], output: Any) -> Any:
    """`output` with `change` applied to each tensor in it."""
    if isinstance(output, Mapping):
        return {key: map_tensors(change, value) for key, value in output.items()}
    if isinstance(output, list | tuple):
        remake = getattr(output, "_make", type(output))  # a named tuple has its own way
        return remake(map_tensors(change, value) for value in output)
    return change(output) if isinstance(output, Tensor) else output
