"""Minutes of training on real scans."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import gliobench
from tests.support import REAL, link_case, needs_real_data

pytestmark = [pytest.mark.slow, needs_real_data]
SCANS = REAL / "scans/brats2018"


def test_quick_learns_real_tumours():
    assert gliobench.run("scenet", "custom", data=SCANS, recipe="quick").result.scores["dice_wt"].mean >= 0.75


def test_the_paper_recipe_steps_and_predicts_at_full_size_within_24_gib():
    for source in sorted(SCANS.iterdir())[:3]:
        link_case(source, Path("data"), source.name)
    # In a process of its own, since peak memory is the whole process's.
    command = [sys.executable, "-m", "gliobench", "run", "scenet", "custom", "--out", "run", "--set", "train.steps=2"]
    subprocess.run(command, check=True)
    result = json.loads(Path("run/result.json").read_text())
    assert (result["recipe_name"], result["params"], result["steps"]) == ("paper", 102_237_831, 2)
    assert result["peak_memory_bytes"] < 24 * 2**30
