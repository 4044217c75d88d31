"""The machine: devices, distributed training, memory, workers, signals and progress."""
