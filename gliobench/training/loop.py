"""The training loop: resume, step, log, validate, checkpoint."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from gliobench.config.probe import Probe
from gliobench.errors import InputError
from gliobench.io.files import write_atomically
from gliobench.models.probing import check_probe, take_probe
from gliobench.runtime import distributed
from gliobench.runtime.allocator import with_memory_reused
from gliobench.runtime.process_state import seed_torch
from gliobench.runtime.progress import track
from gliobench.runtime.signals import deferred_signals
from gliobench.runtime.slow_runs import with_days_announced
from gliobench.training.checkpoints import decode, encode, reading_checkpoint
from gliobench.training.learner import Learner
from gliobench.training.logbook import Logbook
from gliobench.training.optimizers import learning_rate_factor
from gliobench.training.sampling import Sampler

MIN_CHECKPOINTS = 4  # at evenly spaced steps, however short the run; longer runs also save on a timer
SECONDS_BETWEEN_CHECKPOINTS = 60
MAX_CHECKPOINT_SHARE = 0.01  # of the training time
STEPS_BETWEEN_LOGS = 20

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far a run has come. Checkpoints store these fields by name."""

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
    data_wait_seconds: float = 0.0
    losses: list[Tensor] = field(default_factory=list)


class Trainer:
    def __init__(
        self,
        learner: Learner,
        sampler: Sampler,
        validate: Callable[[], float] | None,
        checkpoint: Path,
        logbook: Logbook,
    ) -> None:
        """`validate` gives the network's mean Dice on the `val` part, where there is one."""
        self.learner, self.sampler, self.validate = learner, sampler, validate
        self.checkpoint, self.logbook = checkpoint, logbook
        self.recipe = learner.recipe
        self.steps = self.recipe.train.total_steps(len(sampler.cases))
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}
        self.status_values: dict[str, float] = {}
        self.checkpoint_due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS

    def train(self) -> Progress:
        """Train to the end, from the checkpoint if there is one, and leave the chosen weights in the network."""
        self._resume()
        with closing(self.logbook), deferred_signals() as signals:
            self._take_steps(signals)
        if self.best_weights:
            self.learner.network.load_state_dict(self.best_weights)
        elif self.learner.average:
            self.learner.average.swap()
        return self.progress

    def _take_steps(self, signals: list[int]) -> None:
        progress = self.progress
        steps = range(progress.step, progress.step if progress.stopped_early else self.steps)
        batches = self.sampler.batches(steps)
        interval = _Interval()
        self._enter_training_mode()
        announced = with_days_announced(steps, self.learner.hardware.device)
        for step in track(with_memory_reused(announced), "Training", self.steps, progress.step, self._status):
            wait_started = time.perf_counter()
            samples = next(batches)
            interval.data_wait_seconds += time.perf_counter() - wait_started
            # Dropout then depends on the step alone, so a resumed run matches an uninterrupted one.
            seeds = np.random.SeedSequence([self.sampler.seed, step]).generate_state(distributed.world_size())
            seed_torch(int(seeds[distributed.rank()]), self.learner.hardware.device)
            factor = learning_rate_factor(self.recipe.schedule, step, self.steps)
            learning_rate = self.learner.peak_learning_rate * factor
            interval.losses.append(self.learner.step(samples, learning_rate))
            progress.step = step + 1

            validating = self._is_milestone(self.recipe.train.validations)
            signalled, overdue = distributed.any_rank(bool(signals), time.monotonic() >= self.checkpoint_due)
            saving = signalled or overdue or self._is_milestone(MIN_CHECKPOINTS)
            if validating or saving or self._is_stop_check_due() or progress.step % STEPS_BETWEEN_LOGS == 0:
                self._log(interval, learning_rate, validating)
                if saving or progress.stopped_early:
                    self._save()
                interval = _Interval()
            if signalled and not signals:  # another process was told to stop
                raise KeyboardInterrupt
            if signalled or progress.stopped_early:
                break

    def _enter_training_mode(self) -> None:
        self.learner.network.train()
        torch.backends.cudnn.benchmark = True  # every patch has one shape, so tuning the kernels pays off

    def _is_milestone(self, count: int) -> bool:
        """True on `count` evenly spaced steps of the run, including its last step."""
        return self.progress.step * count % self.steps < count

    def _is_stop_check_due(self) -> bool:
        """True at the end of each epoch, if the recipe sets `train.stop_below`."""
        train, cases = self.recipe.train, len(self.sampler.cases)
        return train.stop_below > 0 and self.progress.step * train.batch % cases < train.batch

    def _track_epoch_loss(self, mean: float, steps: int) -> None:
        progress = self.progress
        progress.epoch_loss += mean * steps
        progress.epoch_steps += steps
        if self._is_stop_check_due():
            progress.stopped_early = progress.epoch_loss / progress.epoch_steps < self.recipe.train.stop_below
            progress.epoch_loss, progress.epoch_steps = 0.0, 0

    def _log(self, interval: _Interval, learning_rate: float, validating: bool) -> None:
        rank_loss = torch.stack(interval.losses).mean().item()  # the one place that waits for the device
        loss = fmean(distributed.all_gather(rank_loss))
        seconds = time.perf_counter() - interval.started
        if not (math.isfinite(loss) and self.learner.is_finite()):
            raise InputError(
                f"Training diverged by step {self.progress.step}: the loss or the weights are not finite.\n"
                "Lower optimizer.lr, set optimizer.clip_norm, or set train.precision=float32."
            )
        self.progress.seconds += seconds
        self.status_values["loss"] = loss
        self._track_epoch_loss(loss, len(interval.losses))
        line = {
            "step": self.progress.step,
            "loss": loss,
            "lr": learning_rate,
            "samples_per_second": len(interval.losses) * self.recipe.train.batch / seconds,
            "data_wait_share": interval.data_wait_seconds / seconds,
        }
        if (validating or self.progress.stopped_early) and self.validate:
            with self.learner.for_prediction():
                line["val_dice"] = self.status_values["val Dice"] = self.validate()
                self._track_best_weights(line["val_dice"])
            self._enter_training_mode()
        self.progress.log_bytes += distributed.on_rank_zero(lambda: self.logbook.write(line))

    def _track_best_weights(self, dice: float) -> None:
        progress = self.progress
        progress.validations_since_best += 1
        if dice > progress.best_dice:
            progress.best_step, progress.best_dice, progress.validations_since_best = progress.step, dice, 0
            if self.recipe.train.keep == "best":
                weights = self.learner.network.state_dict()
                self.best_weights = {name: value.to("cpu", copy=True) for name, value in weights.items()}
        progress.stopped_early |= 0 < self.recipe.train.patience <= progress.validations_since_best

    def _status(self) -> str:
        return "  ".join(f"{name} {value:.3f}" for name, value in self.status_values.items())

    def _save(self) -> None:
        started = time.monotonic()
        distributed.on_rank_zero(self._write_checkpoint)
        now = time.monotonic()
        self.checkpoint_due = now + max(SECONDS_BETWEEN_CHECKPOINTS, (now - started) / MAX_CHECKPOINT_SHARE)

    def _write_checkpoint(self) -> None:
        probe = take_probe(self.learner.network, self.recipe.data.patch)
        state = {
            "learner": self.learner.state_dict(),
            "progress": asdict(self.progress),
            "best": self.best_weights,
            "probe": probe and probe.model_dump(),
        }
        write_atomically(self.checkpoint, encode(state))

    def _resume(self) -> None:
        content = distributed.on_rank_zero(lambda: self.checkpoint.read_bytes() if self.checkpoint.exists() else None)
        if content is not None:
            with reading_checkpoint(self.checkpoint):
                state = decode(content)
                self.learner.load_state_dict(state["learner"])
                self.progress, self.best_weights = Progress(**state["progress"]), state["best"]
                probe = Probe(**state["probe"]) if state.get("probe") else None
            check_probe(probe, self.learner.network, self.checkpoint, "remove the checkpoint to train from the start")
            log.info(f"Resuming at step {self.progress.step:,} of {self.steps:,}.")
        # The steps after the checkpoint will be repeated, so drop their lines from the log.
        progress = self.progress
        progress.log_bytes = distributed.on_rank_zero(lambda: self.logbook.open_at(progress.log_bytes, progress.step))
