"""A library leaves its caller's process as it found it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import gliobench
from gliobench.io.files import atomic_write

# In a process of its own, since other tests call the command line, which does tune the allocator.
PROGRAM = """
import json, logging, os, random, signal, sys
import numpy, torch
import gliobench
from gliobench.runtime import allocator

tunings = []
allocator._tune = tunings.append

def state():
    return {
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "sys.path": list(sys.path),
        "torch's generator": torch.get_rng_state().tolist(),
        "other generators": [repr(random.getstate()), repr(numpy.random.get_state())],
        "allocator": len(tunings),
        "torch's modes": [torch.get_num_threads(), torch.is_grad_enabled(), str(torch.get_default_device())],
        "signals": [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)],
        "logging": [repr(logging.getLogger(name).handlers) for name in ("", "gliobench")],
        "folder": os.getcwd(),
    }

settings = {"train.steps": 3, "data.patch": 16, "infer.tiled": True}
calls = {
    "run": lambda: gliobench.run("models/mine.py", "toy", data=sys.argv[1], out="run", settings=settings),
    "profile": lambda: gliobench.profile("models/mine.py", recipe="toy", counts_only=True),
    "evaluate": lambda: gliobench.evaluate("run", "toy", data=sys.argv[1]),
    "predict": lambda: gliobench.predict("run", data=sys.argv[1] + "/Toy_000", out="maps"),
    "verify": lambda: gliobench.verify("run"),
    "score": lambda: gliobench.score("maps", sys.argv[1], partial=True),
}
changed = {}
for name, call in calls.items():
    before = state()
    call()
    changed[name] = [key for key, value in state().items() if value != before[key]]
gliobench.tune_allocator()
calls["score"]()
print(json.dumps([changed, len(tunings)]))
"""

MODEL = """
from torch import nn

def build():
    from models.widths import WIDTH  # imported late, and found all the same
    return nn.Sequential(nn.Conv3d(4, WIDTH, 1), nn.Dropout(), nn.Conv3d(WIDTH, 3, 1))
"""


def test_the_callers_process_is_unchanged(phantoms):
    Path("models").mkdir()
    Path("models/mine.py").write_text(MODEL)
    Path("models/widths.py").write_text("WIDTH = 2")
    changed, tunings = json.loads(subprocess.check_output([sys.executable, "-P", "-c", PROGRAM, phantoms]))
    assert changed == {name: [] for name in ("run", "profile", "evaluate", "predict", "verify", "score")}
    assert tunings == 2  # once asked for: set, and set back


def test_only_our_own_temporary_files_are_removed(cohort):
    with atomic_write(Path("cache/entry")) as draft:
        draft.touch()
    theirs = [Path("cache/.thesis.draft"), Path("cache/notes", f".{'0' * 32}.draft")]
    for path in (draft, *theirs):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        os.utime(path, (time.time() - 86400,) * 2)
    gliobench.prepare("custom", data=cohort)
    assert [path.exists() for path in (draft, *theirs)] == [False, True, True]
