"""The files of the worked example in docs/guides/benchmark-your-method.md."""

import re
import sys
from pathlib import Path

from tests.support import ROOT

EVERYTHING = {
    "loss.deep_supervision": True,
    "loss.factory": "my_method:boundary_loss",
    "optimizer.factory": "my_parts:slow_biases",
    "augment.factory": "my_parts:quarter_turns",
    **{f"augment.{name}.p": 0.5 for name in ("zoom", "blur", "contrast", "low_resolution", "gamma")},
    "train.ema": 0.9,
}


def write(folder):
    guide = (ROOT / "docs/guides/benchmark-your-method.md").read_text()
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", guide, re.DOTALL):
        Path(folder, name).write_text(text)


def install(monkeypatch):
    """Write them to the working folder, and forget any that an earlier test imported from its own."""
    write(".")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for module in ("my_method", "my_parts"):
        monkeypatch.setitem(sys.modules, module, None)  # so that it is removed again afterwards
        del sys.modules[module]
