"""Leaving the caller's process as it was found."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch


@contextmanager
def process_state_restored(device: torch.device) -> Iterator[None]:
    """On leaving, put back the global state that building, training and running a network on `device` change."""
    import_path, cudnn_benchmark = list(sys.path), torch.backends.cudnn.benchmark
    try:
        with random_state_restored(device):
            yield
    finally:
        sys.path[:] = import_path
        torch.backends.cudnn.benchmark = cudnn_benchmark


def random_state_restored(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and of `device`. `torch.manual_seed` would seed every other GPU too."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
