"""A network's weights on disk."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from gliobench.errors import InputError
from gliobench.files import write_whole
from gliobench.models.contract import Network


def save_weights(network: Network, path: Path) -> None:
    # safetensors refuses channels-last tensors.
    write_whole(path, save({name: value.cpu().contiguous() for name, value in network.state_dict().items()}))


def load_weights(network: Network, path: Path) -> None:
    try:
        network.load_state_dict(load_file(path))
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the weights in {path}: {error}") from None
