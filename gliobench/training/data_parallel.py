"""One network trained by several processes, to the result that one process would reach."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from gliobench.config.recipe import Train
from gliobench.errors import InputError
from gliobench.runtime import distributed


def check_divisible(train: Train, processes: int) -> None:
    if train.micro_batch % processes:
        what = f"The batch of {train.batch}" + f", in pieces of {train.micro_batch}," * (train.pieces > 1)
        fitting = ", ".join(str(count) for count in range(1, train.micro_batch + 1) if not train.micro_batch % count)
        raise InputError(
            f"{what} cannot be divided among {processes} processes, and another batch would be another recipe.\n"
            f"Start one of these numbers of processes: {fitting}. Or change train.batch or train.pieces with --set."
        )


def data_parallel(network: nn.Module, device: torch.device, may_skip_weights: bool) -> DistributedDataParallel:
    """`network`, changed in place so that batch norm sees the whole team's batch, and wrapped to share gradients."""
    if device.type == "cuda":
        nn.SyncBatchNorm.convert_sync_batchnorm(network)
    else:  # torch's own is for GPUs
        for norm in (each for each in network.modules() if isinstance(each, _BatchNorm)):
            vars(norm)["forward"] = partial(_batch_norm_over_team, norm)
    return DistributedDataParallel(
        network,
        device_ids=[device] if device.type == "cuda" else None,
        find_unused_parameters=may_skip_weights,
        gradient_as_bucket_view=True,
    )


def _batch_norm_over_team(norm: _BatchNorm, x: Tensor) -> Tensor:
    if not norm.training:
        return type(norm).forward(norm, x)
    values = x.to(torch.promote_types(x.dtype, torch.float32)).movedim(1, -1)
    axes, count = tuple(range(x.ndim - 1)), values[..., 0].numel() * distributed.world_size()
    mean = distributed.all_reduce_sum(values.sum(axes)) / count
    centred = values - mean
    variance = distributed.all_reduce_sum(centred.square().sum(axes)) / count
    if norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None:
        batches = norm.num_batches_tracked.add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach(), momentum)
        norm.running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    normalised = centred * (variance + norm.eps).rsqrt()
    return (normalised * norm.weight + norm.bias if norm.affine else normalised).to(x.dtype).movedim(-1, 1)
