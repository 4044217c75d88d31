"""What torchrun tells each process that it starts. Reading this needs no torch."""

import os
from typing import NamedTuple


class TorchrunProcess(NamedTuple):
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0


def torchrun_process() -> TorchrunProcess:
    """This process's rank, world size and local rank. Without torchrun it is rank 0 of 1."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
    if not os.environ.keys() >= set(names):
        return TorchrunProcess()
    return TorchrunProcess(*(int(os.environ[name]) for name in names))
