"""Communication between the processes that torchrun starts for one run.

Outside `process_group`, or without torchrun, the world size is 1. Every rank must make the same calls in the same
order. Only rank 0 writes files.
"""

import atexit
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from gliobench.errors import InputError
from gliobench.runtime.torchrun import TorchrunProcess, torchrun_process

P = ParamSpec("P")
T = TypeVar("T")

_TIMEOUT = timedelta(hours=6)  # rank 0 may have a whole data set to cache

_process = TorchrunProcess()
"""Kept here because torch.compile can trace a global, and cannot trace reading the environment."""
_cpu_group: Any = None
"""The process group for Python objects and flags. It runs on the CPU, so exchanging them never waits for a GPU."""
_has_failed = False


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    global _process, _cpu_group, _has_failed
    process = torchrun_process()
    try:
        if process.world_size > 1:
            _process, _cpu_group = process, _connect(device)
        yield
    except BaseException:
        _has_failed = True
        raise
    finally:
        _process, _cpu_group = TorchrunProcess(), None


@cache
def _connect(device: torch.device) -> Any:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
        atexit.register(_disconnect)
    return dist.new_group(backend="gloo", timeout=_TIMEOUT)


def _disconnect() -> None:
    """Under NCCL this waits for every rank. So a rank that has failed just exits, and torchrun ends the others."""
    is_ending_in_a_traceback = hasattr(sys, "last_value")
    if dist.is_initialized() and not (_has_failed or is_ending_in_a_traceback):
        dist.destroy_process_group()


def world_size() -> int:
    return _process.world_size


def rank() -> int:
    return _process.rank


def shard(items: Sequence[T]) -> Sequence[T]:
    return items[rank() :: world_size()]


def all_gather(value: T) -> list[T]:
    """The values of all ranks, in rank order, returned on every rank."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value, _cpu_group)
    return values


def any_rank(*flags: bool) -> list[bool]:
    """For each flag, whether any rank has it set."""
    if world_size() == 1:
        return list(flags)
    counts = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(counts, group=_cpu_group)
    return counts.bool().tolist()


def on_rank_zero(action: Callable[[], T]) -> T:
    """Run `action` on rank 0 only. Every rank gets its result, or raises its `InputError` or `OSError`."""
    if world_size() == 1:
        return action()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = action()
        except (InputError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome, 0, _cpu_group)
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
    """Run `action` on rank 0 first and then on the other ranks, so that they find its work in the cache."""
    done: list[T] = []
    on_rank_zero(lambda: done.append(action()))
    return done[0] if done else action()


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """The sum of `tensor` over all ranks. Gradients flow through it."""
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
