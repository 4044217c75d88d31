"""`nnUNetv2_train` and `nnUNetv2_predict` themselves, with a clock and, if asked, autocast.

    python -m tests.benchmarks.nnunet_command train|predict PRECISION ARGUMENTS...

Training prints the time of each step, loading included, and ends after `STEPS` of its 250,000.
"""

import multiprocessing
import os
import sys
import time

import torch

STEPS = 2  # the first is a warm-up
STEP_LINE = "Seconds for a step:"


def train(autocast):
    from nnunetv2.run.run_training import run_training_entry
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    step, ends = autocast(nnUNetTrainer.train_step), []

    def timed_step(trainer, batch):
        ends[:] = ends or [time.perf_counter()]
        outcome = step(trainer, batch)
        ends.append(time.perf_counter())
        print(STEP_LINE, ends[-1] - ends[-2], outcome["loss"], flush=True)
        if len(ends) > STEPS:
            sys.exit()
        return outcome

    nnUNetTrainer.train_step = timed_step
    run_training_entry()


def predict(autocast):
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor, predict_entry_point

    nnUNetPredictor._internal_maybe_mirror_and_predict = autocast(nnUNetPredictor._internal_maybe_mirror_and_predict)
    predict_entry_point()


if __name__ == "__main__":
    command, precision = sys.argv.pop(1), sys.argv.pop(1)
    # It would start a thread for each of the machine's cores, which slows it down when it may use only one.
    multiprocessing.cpu_count = lambda: len(os.sched_getaffinity(0))
    {"train": train, "predict": predict}[command](
        torch.autocast("cpu", getattr(torch, precision), enabled=precision != "float32")
    )
