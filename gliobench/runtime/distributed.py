"""The processes that torchrun starts for one run. Outside `joined`, or without torchrun, a process is a team of one.

Every member must make the same calls in the same order. The first member leads: it alone writes.
"""

import atexit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from gliobench.errors import InputError
from gliobench.runtime.torchrun import torchrun_process

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_WAIT = timedelta(hours=6)  # the lead may have a whole data set to cache

_group: Any = None
"""For Python objects and flags. It is on the CPU, so that agreeing never waits for a GPU."""


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    global _group
    _group = _connect(device) if torchrun_process().world_size > 1 else None
    try:
        yield
    finally:
        _group = None


@cache
def _connect(device: torch.device) -> Any:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_WAIT)
        atexit.register(dist.destroy_process_group)
    return dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)


def world_size() -> int:
    return 1 if _group is None else torchrun_process().world_size


def rank() -> int:
    return 0 if _group is None else torchrun_process().rank


def shard(items: Sequence[T]) -> Sequence[T]:
    return items[rank() :: world_size()]


def all_gather(value: T) -> list[T]:
    """Every member's value, for every member."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value, _group)
    return values


def any_rank(*flags: bool) -> list[bool]:
    """For each flag, whether any member has it set."""
    if world_size() == 1:
        return list(flags)
    counts = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(counts, group=_group)
    return counts.bool().tolist()


def on_rank_zero(action: Callable[[], T]) -> T:
    """The lead acts. All get what it returns, or the error that it meets."""
    if world_size() == 1:
        return action()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = action()
        except (InputError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome, 0, _group)
    if outcome[1]:
        raise outcome[1]
    returned: T = outcome[0]
    return returned


def rank_zero_only(function: Callable[P, T]) -> Callable[P, T]:
    """`on_rank_zero` as a decorator."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        return on_rank_zero(partial(function, *arguments, **options))

    return call


def rank_zero_first(action: Callable[[], T]) -> T:
    """All act, the others once the lead is done, so that they find its work in the cache."""
    done: list[T] = []
    on_rank_zero(lambda: done.append(action()))
    return done[0] if done else action()


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Over the team, with gradients."""
    total: Tensor = tensor if world_size() == 1 else _AllReduceSum.apply(tensor)  # type: ignore[no-untyped-call]
    return total


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return _AllReduceSum.forward(ctx, upstream)
