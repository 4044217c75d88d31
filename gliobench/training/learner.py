"""A network with its optimiser: one training step, and the state that a checkpoint must hold."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from gliobench.config.recipe import Recipe
from gliobench.models.building import head_of
from gliobench.runtime import distributed
from gliobench.runtime.device import Hardware, memory_advice
from gliobench.training.activation_checkpointing import enable_activation_checkpointing
from gliobench.training.augmentation import to_batch
from gliobench.training.compilation import compiler_advice
from gliobench.training.data_parallel import data_parallel
from gliobench.training.losses import segmentation_loss
from gliobench.training.optimizers import build_optimizer
from gliobench.training.sampling import Sample
from gliobench.training.thin_maps import guard_thin_maps

_MEMORY_ADVICE = (
    "With --set, give train.recompute=true (activation checkpointing), or raise train.pieces (gradient accumulation).\n"
    "Or lower train.batch, data.patch or model.width. --dry-run measures what a recipe needs."
)


class Learner:
    def __init__(
        self, network: nn.Module, recipe: Recipe, hardware: Hardware, find_unused_parameters: bool = False
    ) -> None:
        """`find_unused_parameters` lets DDP train a network in which some weights never get a gradient."""
        self.network = hardware.place(network)
        if hardware.device.type == "cpu" and hardware.precision != "float32":
            guard_thin_maps(network)
        if recipe.train.recompute:
            enable_activation_checkpointing(network)
        self._ddp = (
            data_parallel(network, hardware.device, find_unused_parameters) if distributed.world_size() > 1 else None
        )
        # Only training is compiled. Prediction calls the uncompiled network, since its input shapes vary.
        self.is_compiled = recipe.train.compile is True
        self._forward = torch.compile(self._ddp or network, dynamic=False) if self.is_compiled else self._ddp or network
        self.recipe = recipe
        self.hardware = hardware
        self.optimizer = build_optimizer(network, recipe.optimizer)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "float16")

    @memory_advice(_MEMORY_ADVICE)
    @compiler_advice()
    def step(self, samples: list[Sample], learning_rate: float) -> Tensor:
        """One optimiser step, with gradient accumulation over `train.pieces` micro-batches.

        The loss stays on the device, because reading it would stall a GPU.
        """
        size = len(samples) // self.recipe.train.pieces
        *earlier, last = (samples[start : start + size] for start in range(0, len(samples), size))
        with self._ddp.no_sync() if self._ddp else nullcontext():  # ranks average gradients only after the last
            losses = [self._backward(micro_batch) for micro_batch in earlier]
        losses.append(self._backward(last))
        if self.recipe.optimizer.clip_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.optimizer.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return torch.stack(losses).sum()

    def _backward(self, samples: list[Sample]) -> Tensor:
        scans, tissues = to_batch(samples, self.recipe.data.patch, self.hardware)
        with self.hardware.autocast():
            logits = self._forward(scans)
        loss = segmentation_loss(logits, tissues, head_of(self.network), self.recipe.loss) / self.recipe.train.pieces
        self.scaler.scale(loss).backward()
        return loss.detach()

    def is_finite(self) -> bool:
        return bool(torch.stack([parameter.isfinite().all() for parameter in self.network.parameters()]).all())

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("network", "optimizer", "scaler")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)
