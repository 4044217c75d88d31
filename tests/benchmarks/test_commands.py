"""How long the commands that need no torch keep a person waiting."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gliobench.config.official_cases import training_folds
from gliobench.results.record import Record
from gliobench.scoring.table import Scores
from tests.support import ROOT, run_command

GROUP = "A whole command"


@pytest.mark.parametrize("command", ["--help", "list", "leaderboard", "score"])
def test_start_up(race, scans, command):
    shutil.copytree(ROOT / "leaderboard", "leaderboard")
    one_map = min(scans.glob("*/*_seg.nii.gz"))
    arguments = [one_map, one_map] if command == "score" else []
    assert race(GROUP, f"gliobench {command}", lambda: run_command(command, *arguments), 1, rounds=5)


@pytest.mark.parametrize(("contender", "module"), [("importing MONAI", "monai"), ("floor: importing NumPy", "numpy")])
def test_importing(race, contender, module):
    assert not race(GROUP, contender, lambda: subprocess.call([sys.executable, "-c", f"import {module}"]), 1)


def test_a_hundred_records_of_1251_cases(race):
    record, rng = Record.read(min((ROOT / "leaderboard/results").glob("*toy*"))), np.random.default_rng(0)
    counts, columns = record.cases.model_copy(update={"test": 1251}), list(record.scores)
    for index in range(100):
        values = rng.beta(8, 2, (1251, len(columns))).tolist()
        rows = {
            case: dict(zip(columns, row, strict=True))
            for case, row in zip(training_folds("brats2021"), values, strict=True)
        }
        changes = {"model": f"model{index}", "cases": counts, "per_case": rows, "scores": Scores("", rows).summary}
        record.model_copy(update=changes).write(Path(f"leaderboard/results/{index}.json"))
    race("A leaderboard of 100 records of 1,251 cases", "gliobench", lambda: run_command("leaderboard"), 1, rounds=2)
    assert Path("leaderboard/toy.md").read_text().count("| model") == 2 * 100
