"""Telling whether today's code computes what a network computed when it was trained, from one fixed input.

Stored probes rely on the input and the voxels chosen here, so neither may change. Both come from `RandomState`, whose
streams NumPy has frozen.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from weakref import WeakSet

import numpy as np
import torch
from torch import nn

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES
from gliobench.config.probe import Probe
from gliobench.errors import InputError
from gliobench.models.building import contract_of
from gliobench.models.factories import explain
from gliobench.runtime.device import is_out_of_memory
from gliobench.runtime.process_state import process_state_restored, seed_torch

# The logits are always computed in float32, whose rounding moves them by far less than this share of their spread.
TOLERANCE = 2e-3
_ROUNDING = 2e-5  # of the logits' size, for a channel that hardly varies
_NOISE_MARGIN = 3
_LEAST_SIDE = 32
_VOXELS = 24
_BLOCK = 5

CHANGED_CODE = "Its code, or code that it uses, has changed."

log = logging.getLogger(__name__)

# The networks whose two passes have agreed. Each later checkpoint of theirs costs one pass.
_repeatable = WeakSet[nn.Module]()


def take_probe(network: nn.Module, patch: tuple[int, int, int]) -> Probe | None:
    """None if there is no memory for it, so that the weights are still saved."""
    try:
        return _probe(network, patch)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        log.warning("There was no memory to probe the network, so these weights are checked by its source alone.")
        return None


def _probe(network: nn.Module, patch: tuple[int, int, int]) -> Probe:
    """`patch` is a size that the network accepts. A smaller one is used if it accepts that too, to save time."""
    contract = contract_of(network)
    small_side = contract.side_multiple * max(2, -(-_LEAST_SIDE // contract.side_multiple))
    depth, height, width = contract.size or [min(side, small_side) for side in patch]
    try:
        sides = depth, height, width
        logits = _logits(network, sides)
    except Exception:  # a network that always sees whole patches need not declare its sizes
        sides, logits = patch, _logits(network, patch)
    noise = 0.0 if network in _repeatable else np.abs(_logits(network, sides, seed=1) - logits).max()
    if not noise:
        _repeatable.add(network)
    return Probe(sides=sides, logits=[[float(f"{logit:.7g}") for logit in row] for row in logits], noise=noise)


def check_probe(probe: Probe | None, network: nn.Module, weights: Path, advice: str) -> None:
    """Refuse `network`, which holds the `weights` that `probe` was taken with, unless it agrees to rounding."""
    if probe and (departure := _departure(probe, network)):
        raise InputError(
            f"The network no longer computes what it did when {weights} was written: {departure}.\n"
            f"{CHANGED_CODE} Restore that, or {advice}."
        )


def _departure(probe: Probe, network: nn.Module) -> str | None:
    try:
        stored, logits = np.array(probe.logits), _logits(network, probe.sides)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return f"it fails with {explain(error)}"
    if logits.shape != stored.shape:
        return f"it has {len(logits)} output channels, where it had {len(stored)}"
    allowed = TOLERANCE * np.ptp(stored, axis=1) + _ROUNDING * (1 + np.abs(stored).max()) + _NOISE_MARGIN * probe.noise
    errors = np.abs(logits - stored).max(axis=1)
    if (errors > allowed).any():
        return f"a fixed input gives other logits, by up to {errors.max():.2g}"
    return None


def _logits(network: nn.Module, sides: tuple[int, int, int], seed: int = 0) -> Array:
    """(channels, voxels). The network, and the random generators, are left as they were."""
    device = next(network.parameters(), torch.empty(0)).device
    scans = torch.from_numpy(_fixed_scans(sides)).to(device, memory_format=torch.channels_last_3d)
    with process_state_restored(device), _evaluating(network), _in_float32(device), torch.no_grad():
        seed_torch(seed, device)
        torch.backends.cudnn.benchmark = False  # tuning would take longer than the one pass
        logits = network(scans)[0].flatten(1)
    # The first voxel and the last are corners, where padding shows.
    voxels = [0, -1, *np.random.RandomState(1).randint(logits.shape[1], size=_VOXELS - 2, dtype=np.int64).tolist()]
    sampled: Array = logits[:, voxels].float().nan_to_num().cpu().numpy().astype(float)
    return sampled


def _fixed_scans(sides: tuple[int, int, int]) -> Array:
    """Like normalised scans: noisy blocks of dark and bright tissue, and 0 outside a brain."""
    random = np.random.RandomState(0)
    blocks = 1.5 * random.standard_normal((len(MODALITIES), *(-(-side // _BLOCK) for side in sides)))
    tissue = blocks[np.ix_(np.arange(len(MODALITIES)), *(np.arange(side) // _BLOCK for side in sides))]
    in_brain = reduce(np.add.outer, [np.linspace(-1, 1, side) ** 2 for side in sides]) < 1.5
    return np.asarray((tissue + 0.5 * random.standard_normal(tissue.shape)) * in_brain, np.float32)[None]


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training


@contextmanager
def _in_float32(device: torch.device) -> Iterator[None]:
    """Neither autocast nor TF32, which is cuDNN's default."""
    backends = torch.backends
    kernels: tuple[object, ...] = (backends.cudnn, backends.cuda.matmul)
    exact: bool | str
    switch, exact = "allow_tf32", False
    if hasattr(backends.cudnn, "conv"):  # later releases of torch have a switch for each kind of kernel
        kernels = (backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul)  # type: ignore[attr-defined]
        switch, exact = "fp32_precision", "ieee"
    precisions = [getattr(kernel, switch) for kernel in kernels]
    try:
        for kernel in kernels:
            setattr(kernel, switch, exact)
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for kernel, precision in zip(kernels, precisions, strict=True):
            setattr(kernel, switch, precision)
