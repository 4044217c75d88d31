"""Runs that are really killed, in processes of their own, and end as if they had not been."""

import json
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

# Each stage is slowed a little, so that a kill can land inside it, and says on stdout when it is reached.
PROGRAM = """
import os, time
from gliobench.pipeline import stages
from gliobench.cli import main
from gliobench.data import cache
from gliobench.inference import segmenter
from gliobench.training import learner, loop

def announced(owner, name, stage):
    real = getattr(owner, name)
    def call(*arguments, **options):
        os.write(1, f"{stage}\\n".encode())  # in one piece, since threads call this
        time.sleep(0.01)
        return real(*arguments, **options)
    setattr(owner, name, call)

announced(cache, "atomic_write", "prepare")
announced(learner.Learner, "step", "step")
announced(loop, "write_atomically", "checkpoint")
announced(stages, "validation_dice", "validate")
announced(stages, "save_weights", "weights")
announced(segmenter, "write_atomically", "predict")
announced(stages, "score_pairs", "score")
announced(stages, "publish", "publish")
main()
"""
STAGES = {
    "prepare": 30,
    "step": 16,
    "checkpoint": 4,
    "validate": 2,
    "weights": 1,
    "predict": 6,
    "score": 1,
    "publish": 1,
}
SETTINGS = ["train.steps=16", "train.validations=2", "train.keep=best", "data.patch=24", "model.dropout=0.2"]


def start(folder, phantoms, *options, **popen):
    folder.mkdir(exist_ok=True)
    command = [
        sys.executable,
        "-c",
        PROGRAM,
        "run",
        "deepglioseg",
        "toy",
        "--data",
        phantoms,
        "--out",
        "run",
        "--device",
        "cpu",
    ]
    command += [f"--set={setting}" for setting in SETTINGS]
    return subprocess.Popen(
        [*command, *options], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen
    )


def finish(folder, phantoms, *options):
    """What must not depend on interruptions, and the stages that this attempt went through."""
    process = start(folder, phantoms, *options)
    stages, errors = process.communicate()
    assert process.returncode == 0, errors
    assert not list((folder / "run").rglob("*.draft"))
    steps = [json.loads(line)["step"] for line in (folder / "run/log.jsonl").read_text().splitlines()]
    assert steps == sorted(set(steps))
    files = [
        "model.safetensors",
        "cases.csv",
        *(f"predictions/{path.name}" for path in (folder / "run/predictions").iterdir()),
    ]
    return {name: (folder / "run" / name).read_bytes() for name in files}, stages.split()


def interrupt(process, stage, occurrence, delay, number):
    for line in process.stdout:
        occurrence -= line.strip() == stage
        if occurrence <= 0:
            break
    time.sleep(delay)
    process.send_signal(number)
    return process.communicate()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, phantoms):
    return finish(tmp_path_factory.mktemp("unbroken"), phantoms)[0]


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[] if seed in (2, 5) else pytest.mark.slow) for seed in range(20)]
)
def test_sigkill_at_any_moment(tmp_path, phantoms, unbroken, seed):
    rng = random.Random(seed)
    stage = list(STAGES)[seed % len(STAGES)]
    process = start(tmp_path, phantoms)
    interrupt(process, stage, rng.randint(1, STAGES[stage]), rng.uniform(0, 0.03), signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL
    assert finish(tmp_path, phantoms, "--jobs", str(1 + seed % 3))[0] == unbroken


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, -signal.SIGTERM), pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow)]
)
def test_sigterm_or_sigint_loses_no_step(tmp_path, phantoms, unbroken, number, code):
    process = start(tmp_path, phantoms, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    _, errors = interrupt(process, "step", 6, 0, number)
    assert process.returncode == code
    assert "Traceback" not in errors
    outcome, stages = finish(tmp_path, phantoms)
    assert outcome == unbroken
    assert "prepare" not in stages
    assert 0 < stages.count("step") <= 16 - 6


def test_a_full_disk(tmp_path, phantoms, unbroken):
    process = start(tmp_path, phantoms, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21)))
    _, errors = process.communicate()
    assert errors.endswith("checkpoint.pt: File too large. Make room, and the same command carries on.\n")
    assert not list(Path("run").glob("*checkpoint*"))
    assert finish(tmp_path, phantoms)[0] == unbroken


@pytest.mark.slow
def test_two_processes_share_a_cache(tmp_path, phantoms, unbroken):
    prepare = [sys.executable, "-m", "gliobench", "prepare", "toy", "--data", phantoms]
    assert [process.wait() for process in [subprocess.Popen(prepare) for _ in range(2)]] == [0, 0]
    outcome, stages = finish(tmp_path, phantoms)
    assert (outcome, "prepare" in stages) == (unbroken, False)
