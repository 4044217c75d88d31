"""A network with its optimiser: one training step, and the state that a checkpoint must hold."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from gliobench.config.recipe import Recipe
from gliobench.models.building import head_of
from gliobench.runtime import distributed
from gliobench.runtime.device import Hardware, memory_advice
from gliobench.training.activation_checkpointing import enable_activation_checkpointing
from gliobench.training.augmentation import to_batch
from gliobench.training.compilation import TrainingForward
from gliobench.training.data_parallel import data_parallel
from gliobench.training.extensions import OwnAugmentation, OwnLoss, own_optimizer
from gliobench.training.losses import supervised_loss
from gliobench.training.optimizers import build_optimizer
from gliobench.training.sampling import Sample
from gliobench.training.thin_maps import guard_thin_maps
from gliobench.training.weight_average import WeightAverage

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
        self._forward = TrainingForward(self._ddp or network, hardware.device, recipe.train.compile is True)
        self.recipe = recipe
        self.hardware = hardware
        self._head = head_of(network)
        self._own_loss = OwnLoss(recipe, self._head.anatomy).to(hardware.device) if recipe.loss.factory else None
        self._own_augmentation = (
            OwnAugmentation(recipe, self._head.anatomy, hardware.device) if recipe.augment.factory else None
        )
        self.optimizer = (
            own_optimizer(network, recipe)
            if recipe.optimizer.factory
            else build_optimizer(network, recipe.optimizer, hardware.precision)
        )
        rates = [float(group["lr"]) for group in self.optimizer.param_groups]
        self.peak_learning_rate = max(rates)
        self._relative_rates = [rate / self.peak_learning_rate for rate in rates]
        self.average = WeightAverage(network, recipe.train.ema) if recipe.train.ema else None
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "float16")

    @property
    def is_compiled(self) -> bool:
        return self._forward.is_compiled

    @memory_advice(_MEMORY_ADVICE)
    def step(self, samples: list[Sample], learning_rate: float) -> Tensor:
        """One optimiser step, with gradient accumulation over `train.pieces` micro-batches.

        `learning_rate` is for the fastest group of parameters, and any others keep their proportion to it.
        The loss stays on the device, because reading it would stall a GPU.
        """
        losses = self._forward.with_fallback(lambda: self._accumulate_gradients(samples))
        if self.recipe.optimizer.clip_norm:
            self.scaler.unscale_(self.optimizer)
            trained = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
            torch.nn.utils.clip_grad_norm_(trained, self.recipe.optimizer.clip_norm)
        for group, relative_rate in zip(self.optimizer.param_groups, self._relative_rates, strict=True):
            group["lr"] = learning_rate * relative_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.network.zero_grad()
        if self.average:
            self.average.update()
        return torch.stack(losses).sum()

    def _accumulate_gradients(self, samples: list[Sample]) -> list[Tensor]:
        size = len(samples) // self.recipe.train.pieces
        *earlier, last = (samples[start : start + size] for start in range(0, len(samples), size))
        with self._ddp.no_sync() if self._ddp else nullcontext():  # ranks average gradients only after the last
            losses = [self._backward(micro_batch) for micro_batch in earlier]
        losses.append(self._backward(last))
        return losses

    def _backward(self, samples: list[Sample]) -> Tensor:
        scans, tissues = to_batch(samples, self.recipe.data.patch, self.hardware, self._own_augmentation)
        with self.hardware.autocast():
            output = self._forward(scans)
        loss = supervised_loss(output, tissues, self._head, self.recipe.loss)
        if self._own_loss:
            loss = loss + self._own_loss(output, self._head.targets(tissues))
        loss = loss / self.recipe.train.pieces
        self.scaler.scale(loss).backward()
        return loss.detach()

    def for_prediction(self) -> AbstractContextManager[None]:
        """Inside this block the network has the weights to predict with: their moving average, if there is one."""
        return self.average.swapped_in() if self.average else nullcontext()

    def is_finite(self) -> bool:
        return bool(torch.stack([parameter.isfinite().all() for parameter in self.network.parameters()]).all())

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])

    def _stateful(self) -> dict[str, Any]:
        parts = {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler}
        optional = {"average": self.average, "loss": self._own_loss}
        return parts | {name: part for name, part in optional.items() if part}
