"""A network's weights on disk."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from gliobench.errors import InputError, abridged
from gliobench.io.files import write_atomically

_WRAPPING_KEYS = ("state_dict", "model_state_dict", "network_weights", "model", "net")
_WRAPPING_PREFIXES = ("module.", "_orig_mod.", "model.")


def save_weights(network: nn.Module, path: Path) -> None:
    # safetensors refuses tensors that are channels-last or that share memory.
    state = network.state_dict().items()
    write_atomically(
        path, save({name: value.cpu().clone(memory_format=torch.contiguous_format) for name, value in state})
    )


def read_state(path: Path) -> dict[str, Tensor]:
    """The tensors in a safetensors or `torch.save` file, which may be a training checkpoint."""
    try:
        state = load_file(path) if path.suffix.lower() == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        state = None
    if isinstance(state, Mapping):
        state = next((state[key] for key in _WRAPPING_KEYS if isinstance(state.get(key), Mapping)), state)
    if not (isinstance(state, Mapping) and all(isinstance(value, Tensor) for value in state.values())):
        raise InputError(
            f"{path} is damaged, or holds more than tensors, and loading other objects could run code.\n"
            "Save the weights alone, with torch.save(network.state_dict(), path)."
        )
    return dict(state)


def load_weights(network: nn.Module, path: Path) -> None:
    state, expected = read_state(path), network.state_dict()
    for prefix in _WRAPPING_PREFIXES:
        if state.keys() != expected.keys() and all(name.startswith(prefix) for name in state):
            state = {name.removeprefix(prefix): value for name, value in state.items()}
    mismatches = {
        "Missing": [name for name in expected if name not in state],
        "Not in the network": [name for name in state if name not in expected],
        "Of another shape": [name for name in expected if name in state and state[name].shape != expected[name].shape],
    }
    if details := "".join(f"\n  {kind}: {abridged(names, most=3)}" for kind, names in mismatches.items() if names):
        raise InputError(
            f"The weights in {path} do not fit the network.{details}\n"
            "It must be the network that they were trained in: check --model, --recipe and --set model.<option>."
        )
    network.load_state_dict(state)
