"""Runs `steps.py` in a process of its own, since the stand-in for a GPU must be loaded before torch is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support import ROOT

HERE = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.skipif(
    torch.backends.cuda.is_built() or torch.__version__ < "2.13" or sys.platform != "linux" or not shutil.which("g++"),
    reason="needs Linux, g++ and a CPU build of torch 2.13 or later",
)
def test_everything_steps_and_predicts_on_fake_cuda_tensors(tmp_path):
    library, home = tmp_path / "one_gpu.so", Path(torch.__file__).parent
    linked = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lc10", "-ltorch_cpu"]
    build = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{home}/include", HERE / "one_gpu.cpp", "-o", library]
    subprocess.run([*build, *linked], check=True)
    program = f"import ctypes, pytest; ctypes.CDLL({str(library)!r}); raise SystemExit(pytest.main())"
    arguments = [HERE / "steps.py", "-q", "--tb=short", f"--basetemp={tmp_path / 'steps'}"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=ROOT, env=environment, check=True)
