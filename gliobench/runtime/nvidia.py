"""NVIDIA GPUs that the installed build of torch cannot use, and the build that could."""

import os
import re
from typing import NamedTuple

import torch


class Card(NamedTuple):
    name: str
    capability: int
    """As in `sm_70`."""
    driver: int
    """The driver's major version."""


class Build(NamedTuple):
    torch: str
    cuda: str
    min_driver: int
    capabilities: range

    @property
    def install_line(self) -> str:
        # With the build in the version, pip also replaces another build of the same release.
        tag = "cu" + self.cuda.replace(".", "")
        return f"pip install torch=={self.torch}+{tag} --index-url https://download.pytorch.org/whl/{tag}"


# In order of preference. From PyTorch's CUDA support matrix, and NVIDIA's table of minor version compatibility.
_BUILDS = (
    Build("2.13.0", "13.0", 580, range(75, 130)),
    Build("2.13.0", "12.6", 525, range(50, 100)),
    Build("2.11.0", "12.8", 570, range(100, 130)),
)


def has_kernels(index: int) -> bool:
    """Whether this build of torch has code for the GPU `cuda:index`. Without any, it still counts it as available."""
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # a build for AMD's GPUs
        return True
    major, minor = torch.cuda.get_device_capability(index)
    capability = 10 * major + minor
    # Machine code (sm) runs within its generation, and PTX (compute) on any later one.
    return any(
        int(target) <= capability and (kind == "compute" or int(target) // 10 == major) for kind, target in targets
    )


def unusable_gpu() -> str | None:
    """To be asked once torch has no GPU to offer: if this process has been given one even so, what would help."""
    if cards := visible_cards():
        card = min(cards, key=lambda card: card.capability)
        problem = f"torch {torch.__version__} cannot use the {card.name} (sm_{card.capability}, driver {card.driver})."
        return f"{problem} {_remedy(card)}"
    if os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0" and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        return (
            "Slurm has given this job a GPU, but no NVIDIA driver answers. See what nvidia-smi says.\n"
            "A container needs --nv (Apptainer) or --gpus (Docker)."
        )
    return None


def _remedy(card: Card) -> str:
    builds = [build for build in _BUILDS if card.capability in build.capabilities]
    if not builds:
        return "gliobench knows no build of torch for it. See https://pytorch.org/get-started/locally."
    build = next((build for build in builds if card.driver >= build.min_driver), None)
    if build is None:
        build = min(builds, key=lambda build: build.min_driver)
        return f"Have the driver updated to {build.min_driver} or later, and then:\n  {build.install_line}"
    if build.cuda == torch.version.cuda:
        return "This build fits it, so CUDA itself failed to start. See what nvidia-smi says."
    return f"This build can:\n  {build.install_line}"


def visible_cards() -> list[Card]:
    """The GPUs that the driver reports, whatever torch makes of them, less those hidden by CUDA_VISIBLE_DEVICES."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    cards = []
    try:
        driver = int(pynvml.nvmlSystemGetDriverVersion().partition(".")[0])
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                if _is_visible(index, pynvml.nvmlDeviceGetUUID(handle)):
                    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
                    cards.append(Card(pynvml.nvmlDeviceGetName(handle), 10 * major + minor, driver))
            except pynvml.NVMLError:  # another job's GPU, or one that has failed
                continue
    finally:
        pynvml.nvmlShutdown()
    return cards


def _is_visible(index: int, uuid: str) -> bool:
    names = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", str(index)).split(",")]
    # A MIG slice's name does not say which GPU it is part of.
    return any(name == str(index) or name.startswith("MIG-") or (name and uuid.startswith(name)) for name in names)
