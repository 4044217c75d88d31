"""Where a network runs, and at what precision."""

import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from gliobench.config.recipe import Precision
from gliobench.errors import InputError, counted
from gliobench.runtime import distributed, nvidia
from gliobench.runtime.channels_last import channels_last
from gliobench.runtime.memory import peak_bytes
from gliobench.runtime.torchrun import torchrun_process

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: Precision

    def place(self, network: M) -> M:
        channels_last(network.to(self.device))
        return network

    def send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)

    def pin(self, tensor: Tensor) -> Tensor:
        """Put `tensor` in pinned memory, so that `send` returns without waiting for the GPU."""
        return tensor.pin_memory() if self.device.type == "cuda" else tensor

    def autocast(self) -> torch.autocast:
        kind = "cuda" if self.device.type == "cuda" else "cpu"
        return torch.autocast(kind, getattr(torch, self.precision), enabled=self.precision != "float32")

    def describe(self) -> str:
        world_size = distributed.world_size()
        prefix = f"{world_size} x " if world_size > 1 else ""
        if self.device.type == "cuda":
            return prefix + torch.cuda.get_device_name(self.device)
        name = _cpu_capabilities().get("cpu_name") or platform.machine()
        return f"{prefix}{name} CPU, {counted(torch.get_num_threads(), 'thread')}"

    def peak_memory_bytes(self) -> int:
        """The peak memory of the tensors on a GPU since `reset_peak_memory`, or of the whole process on a CPU."""
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return peak_bytes()


def reset_peak_memory(device: torch.device) -> None:
    """Start measuring anew, so that a fold, run or profile does not report the peak of an earlier one."""
    if device.type == "cuda" and torch.cuda.is_initialized():
        gc.collect()  # an earlier network may be held by a reference cycle
        torch.cuda.reset_peak_memory_stats(device)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn running out of memory into a message that says what helps."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise InputError(f"Out of memory. {advice}") from None
        raise


def usable_gpus() -> list[int]:
    """The indices of the GPUs that this build of torch can run on."""
    return list(filter(nvidia.has_kernels, range(torch.cuda.device_count()))) if torch.cuda.is_available() else []


def pick_device(name: str = "auto", cpu_will_do: bool = False) -> torch.device:
    """The device called `name`. Under torchrun, each process takes the GPU of its local rank.

    Where there is a GPU that torch cannot use, `auto` stops rather than take the CPU, unless `cpu_will_do`.
    """
    name, process = name.lower(), torchrun_process()
    if name == "cpu":
        return torch.device("cpu")
    gpus = usable_gpus()
    wants_gpu = name.startswith("cuda") or (name == "auto" and not cpu_will_do)
    if wants_gpu and not gpus and (problem := nvidia.unusable_gpu()):
        raise InputError(f"{problem}\nTo use the CPU instead, add --device cpu.")
    choices = ["auto", "cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in gpus)]
    if name not in choices:
        raise InputError(f"There is no device '{name}' here. Give --device one of: {', '.join(choices)}.")
    if not gpus:
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    if process.world_size == 1:
        return torch.device("cuda", gpus[0]) if device.index is None and gpus[0] else device
    if device.index is not None or process.local_rank >= len(gpus):
        raise InputError(
            f"Under torchrun each process takes its own GPU, and this machine has {len(gpus)}.\n"
            "Start no more processes than that, and choose GPUs with CUDA_VISIBLE_DEVICES, not --device."
        )
    return torch.device("cuda", gpus[process.local_rank])


def fastest_precision(device: torch.device) -> Precision:
    """A 16-bit type only where the hardware supports it natively, since emulating it is slower than float32."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    return "bfloat16" if _cpu_capabilities().get("avx512_bf16") else "float32"


def _cpu_capabilities() -> dict[str, object]:
    if hasattr(torch.cpu, "get_capabilities"):  # from torch 2.11
        return dict(torch.cpu.get_capabilities())
    return {"avx512_bf16": torch.cpu._is_avx512_bf16_supported()}
