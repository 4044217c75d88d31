"""Distributed data parallel (DDP) training, with the same result as training in one process."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from gliobench.config.recipe import Train
from gliobench.errors import InputError
from gliobench.runtime import distributed


def check_divisible(train: Train, world_size: int) -> None:
    if train.micro_batch_size % world_size:
        what = f"The batch of {train.batch}"
        if train.pieces > 1:
            what += f", in micro-batches of {train.micro_batch_size},"
        divisors = ", ".join(
            str(count) for count in range(1, train.micro_batch_size + 1) if not train.micro_batch_size % count
        )
        raise InputError(
            f"{what} cannot be divided among {world_size} processes. A different batch would change the recipe.\n"
            f"Start one of these numbers of processes: {divisors}. Or change train.batch or train.pieces with --set."
        )


def data_parallel(network: nn.Module, device: torch.device, find_unused_parameters: bool) -> DistributedDataParallel:
    """Wrap `network` in DDP, after changing its batch norm in place to use the statistics of all ranks."""
    for norm in (module for module in network.modules() if isinstance(module, _BatchNorm)):
        vars(norm)["forward"] = partial(_sync_batch_norm, norm)
    return DistributedDataParallel(
        network,
        device_ids=[device] if device.type == "cuda" else None,
        find_unused_parameters=find_unused_parameters,
        gradient_as_bucket_view=True,
    )


def _sync_batch_norm(norm: _BatchNorm, x: Tensor) -> Tensor:
    """torch's SyncBatchNorm works only on GPUs, waits for the device in every layer, and cannot be compiled."""
    if not norm.training:
        return type(norm).forward(norm, x)
    values = x.to(torch.promote_types(x.dtype, torch.float32)).movedim(1, -1)
    axes, count = tuple(range(x.ndim - 1)), values[..., 0].numel() * distributed.world_size()
    mean = distributed.all_reduce_sum(values.sum(axes)) / count
    centred = values - mean
    variance = distributed.all_reduce_sum(centred.square().sum(axes)) / count
    if norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None:
        batches = norm.num_batches_tracked.add_(1)
        momentum = 1 / batches.to(mean.dtype) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach(), momentum)
        norm.running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    normalised = centred * (variance + norm.eps).rsqrt()
    return (normalised * norm.weight + norm.bias if norm.affine else normalised).to(x.dtype).movedim(-1, 1)
