"""The training loop: resume, step, log, validate, checkpoint."""

import io
import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gliobench.data.sampling import Sampler
from gliobench.errors import InputError
from gliobench.files import write_whole
from gliobench.parallel import default_jobs, map_ahead
from gliobench.progress import track
from gliobench.training.interruptions import deferred_signals
from gliobench.training.learner import Learner
from gliobench.training.optimizers import rate_factor

CHECKPOINTS_BY_STEP = 4  # in a run, however short; the clock adds the rest
SECONDS_BETWEEN_CHECKPOINTS = 60
MAX_CHECKPOINT_SHARE = 0.01
STEPS_BETWEEN_LOGS = 20
MAX_LOADER_THREADS = 4

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far a run has come, besides its weights."""

    step: int = 0
    seconds: float = 0.0
    log_bytes: int = 0
    best_step: int = 0
    best_dice: float = -1.0
    validations_since_best: int = 0
    epoch_loss: float = 0.0
    epoch_steps: int = 0
    stopped_early: bool = False


@dataclass
class _Interval:
    """The steps since the last line of the log."""

    started: float = field(default_factory=time.perf_counter)
    waited: float = 0.0
    losses: list[Tensor] = field(default_factory=list)


class Trainer:
    def __init__(
        self,
        learner: Learner,
        sampler: Sampler,
        validate: Callable[[], float] | None,
        checkpoint: Path,
        log_file: Path,
    ) -> None:
        """`validate` gives the network's mean Dice on the `val` part, where there is one."""
        self.learner, self.sampler, self.validate = learner, sampler, validate
        self.checkpoint, self.log_file = checkpoint, log_file
        self.recipe = learner.recipe
        self.steps = self.recipe.train.total_steps(len(sampler.cases))
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}
        self.shown: dict[str, float] = {}
        self.checkpoint_due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS

    def train(self) -> Progress:
        """Train to the end, from the checkpoint if there is one, and leave the weights to keep in the network."""
        self._resume()
        with deferred_signals() as signals:
            self._take_steps(signals)
        if self.best_weights:
            self.learner.network.load_state_dict(self.best_weights)
        return self.progress

    def _take_steps(self, signals: list[int]) -> None:
        progress = self.progress
        steps = range(progress.step, progress.step if progress.stopped_early else self.steps)
        batches = map_ahead(self.sampler.batch, steps, min(MAX_LOADER_THREADS, max(1, default_jobs() // 2)))
        interval = _Interval()
        self._enter_training_mode()
        for step in track(steps, "Training", self.steps, progress.step, self._status):
            asked = time.perf_counter()
            samples = next(batches)
            interval.waited += time.perf_counter() - asked
            # Noise and dropout then depend on the step alone, so a resumed run repeats an unbroken one.
            torch.manual_seed(int(np.random.SeedSequence([self.sampler.seed, step]).generate_state(1)[0]))
            rate = self.recipe.optimizer.lr * rate_factor(self.recipe.schedule, step, self.steps)
            interval.losses.append(self.learner.step(samples, rate))
            progress.step = step + 1

            validating, signalled = self._reached(self.recipe.train.validations), bool(signals)
            saving = signalled or self._reached(CHECKPOINTS_BY_STEP) or time.monotonic() >= self.checkpoint_due
            if validating or saving or self._watched_epoch_ends() or progress.step % STEPS_BETWEEN_LOGS == 0:
                self._log(interval, rate, validating)
                if saving or progress.stopped_early:
                    self._save()
                interval = _Interval()
            if signalled or progress.stopped_early:
                break

    def _enter_training_mode(self) -> None:
        self.learner.network.train()
        torch.backends.cudnn.benchmark = True  # every patch has one shape, so the search repays itself

    def _reached(self, times: int) -> bool:
        """True on so many evenly spaced steps, the last among them."""
        return self.progress.step * times % self.steps < times

    def _watched_epoch_ends(self) -> bool:
        train, cases = self.recipe.train, len(self.sampler.cases)
        return train.stop_below > 0 and self.progress.step * train.batch % cases < train.batch

    def _note_losses(self, mean: float, steps: int) -> None:
        progress = self.progress
        progress.epoch_loss += mean * steps
        progress.epoch_steps += steps
        if self._watched_epoch_ends():
            progress.stopped_early = progress.epoch_loss / progress.epoch_steps < self.recipe.train.stop_below
            progress.epoch_loss, progress.epoch_steps = 0.0, 0

    def _log(self, interval: _Interval, rate: float, validating: bool) -> None:
        loss = torch.stack(interval.losses).mean().item()  # the one place that waits for the device
        seconds = time.perf_counter() - interval.started
        if not (math.isfinite(loss) and self.learner.is_finite()):
            raise InputError(
                f"Training diverged by step {self.progress.step}: the loss or the weights are not finite.\n"
                "Lower optimizer.lr, set optimizer.clip_norm, or set train.precision=float32."
            )
        self.progress.seconds += seconds
        self.shown["loss"] = loss
        self._note_losses(loss, len(interval.losses))
        line = {
            "step": self.progress.step,
            "loss": loss,
            "lr": rate,
            "samples_per_second": len(interval.losses) * self.recipe.train.batch / seconds,
            "data_wait_share": interval.waited / seconds,
        }
        if (validating or self.progress.stopped_early) and self.validate:
            line["val_dice"] = self.shown["val Dice"] = self.validate()
            self._note_validation(line["val_dice"])
            self._enter_training_mode()
        with self.log_file.open("ab") as file:
            self.progress.log_bytes += file.write(json.dumps(line).encode() + b"\n")

    def _note_validation(self, dice: float) -> None:
        progress = self.progress
        progress.validations_since_best += 1
        if dice > progress.best_dice:
            progress.best_step, progress.best_dice, progress.validations_since_best = progress.step, dice, 0
            if self.recipe.train.keep == "best":
                weights = self.learner.network.state_dict()
                self.best_weights = {name: value.to("cpu", copy=True) for name, value in weights.items()}
        progress.stopped_early |= 0 < self.recipe.train.patience <= progress.validations_since_best

    def _status(self) -> str:
        return "  ".join(f"{name} {value:.3f}" for name, value in self.shown.items())

    def _save(self) -> None:
        started = time.monotonic()
        state = {
            "learner": self.learner.state_dict(),
            "progress": asdict(self.progress),
            "best": self.best_weights,
        }
        content = io.BytesIO()  # writing by itself, torch would report a full disk as an internal error
        torch.save(state, content)
        write_whole(self.checkpoint, content.getbuffer())
        now = time.monotonic()
        self.checkpoint_due = now + max(SECONDS_BETWEEN_CHECKPOINTS, (now - started) / MAX_CHECKPOINT_SHARE)

    def _resume(self) -> None:
        if self.checkpoint.exists():
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            self.learner.load_state_dict(state["learner"])
            self.progress, self.best_weights = Progress(**state["progress"]), state["best"]
            log.info(f"Resuming at step {self.progress.step:,} of {self.steps:,}.")
        with self.log_file.open("ab") as file:  # the steps after the checkpoint are taken again
            self.progress.log_bytes = file.truncate(min(file.tell(), self.progress.log_bytes))
