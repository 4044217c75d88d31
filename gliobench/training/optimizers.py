"""Optimisers, and the learning rate schedule."""

import math

import torch
from torch import nn

from gliobench.config.recipe import Optimizer, Precision, Schedule
from gliobench.training.muon import Muon

POLYNOMIAL_POWER = 0.9


def build_optimizer(network: nn.Module, settings: Optimizer, precision: Precision = "float32") -> torch.optim.Optimizer:
    parameters = list(network.parameters())
    is_fused = not parameters[0].is_meta
    if settings.name == "sgd":
        sgd = torch.optim.SGD(
            parameters,
            lr=settings.lr,
            momentum=settings.momentum,
            nesterov=settings.momentum > 0,
            weight_decay=settings.weight_decay,
            fused=is_fused,
        )
        # The fused kernel would leave these uninitialised if float16 overflowed in the first step, as it often does.
        for parameter in parameters if settings.momentum else ():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    if settings.name == "muon":
        return Muon(parameters, settings.lr, settings.weight_decay, getattr(torch, precision))
    if settings.name == "ranger":
        from pytorch_optimizer import Ranger  # over a second to import

        # The values of Wright's original, written out so that a new library default cannot move them.
        ranger: torch.optim.Optimizer = Ranger(
            parameters,
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            betas=(0.95, 0.999),
            eps=1e-5,
            n_sma_threshold=5,
            degenerated_to_sgd=True,
            alpha=0.5,
            k=6,
            use_gc=True,
        )
        return ranger
    return torch.optim.Adam(
        parameters,
        lr=settings.lr,
        weight_decay=settings.weight_decay,
        decoupled_weight_decay=settings.name == "adamw",
        amsgrad=settings.amsgrad,
        fused=is_fused,
    )


def learning_rate_factor(schedule: Schedule, step: int, steps: int) -> float:
    """The fraction of the peak learning rate to use at `step`, counted from 0. It is never 0."""
    warmup_factor = (step + 1) / (schedule.warmup * steps) if schedule.warmup else 1.0
    elapsed = step * schedule.stairs // steps / schedule.stairs if schedule.stairs else step / steps
    past_hold = elapsed - schedule.hold
    decay_progress = past_hold / (1 - schedule.hold) if past_hold > 0 else 0.0
    decay_factor = (
        (1 + math.cos(math.pi * decay_progress)) / 2
        if schedule.decay == "cosine"
        else math.pow(1 - decay_progress, POLYNOMIAL_POWER)
    )
    return min(warmup_factor, decay_factor)
