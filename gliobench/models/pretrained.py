"""Weights to start training from: a local file, or a model on the Hugging Face hub."""

import re
from pathlib import Path

from torch import nn

from gliobench.errors import InputError
from gliobench.models.factories import explain
from gliobench.models.weights import load_weights, read_state

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


def is_local(source: str) -> bool:
    return source.lower().endswith(_FILE_SUFFIXES) or not _HUB_NAME.fullmatch(source)


def fetch(source: str) -> Path:
    if is_local(source):
        if not Path(source).expanduser().is_file():
            raise InputError(
                f"train.pretrained is {source}, which is not a file. Leave it empty to train from scratch."
            )
        return Path(source).expanduser()
    from huggingface_hub import hf_hub_download  # most runs need no hub

    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the client's failures share no base class
        raise InputError(
            f"Cannot download {source} from the Hugging Face hub. {explain(error)}\n"
            "Give a local copy with --set train.pretrained=FILE, or train from scratch with --set train.pretrained="
        ) from None


def start_from(network: nn.Module, path: Path) -> None:
    """A network with `load_pretrained` adapts weights from another architecture. Any other needs an exact match."""
    if adapt := getattr(network, "load_pretrained", None):
        adapt(read_state(path))
    else:
        load_weights(network, path)
