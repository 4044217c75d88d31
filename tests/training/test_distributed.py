"""Two real processes under torchrun, against one."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import gliobench
from gliobench import InputError
from gliobench.config.recipe import Train
from gliobench.models.registry import MODELS
from gliobench.training import data_parallel
from gliobench.training.data_parallel import check_divisible
from tests.support import BRIEF, children_of
from tests.training import distributed, example

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
ON_THIS_MACHINE = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
SMALL = {"data.patch": 16, "train.batch": 4, "optimizer.clip_norm": 0, "augment.noise.p": 1, "augment.noise.sigma": 0.1}
SCENETS_LOSS = {"loss.cross_entropy": 0, "loss.squared": True}
DEEPGLIOSEGS_LOSS = {"loss.cross_entropy": 0, "loss.one_ratio": True, "loss.over_batch": True, "loss.smooth": 1e-5}
MATCHED = {
    "Dice by sample": ("scenet", SMALL | SCENETS_LOSS, 3, "float32"),
    "batch Dice": ("scenet", SMALL | DEEPGLIOSEGS_LOSS | {"loss.weights": [1, 2, 2]}, 3, "float32"),
    "gradient accumulation": ("scenet", SMALL | DEEPGLIOSEGS_LOSS | {"train.pieces": 2}, 3, "float32"),
    "the worked example": ("my_method:build", SMALL | example.EVERYTHING, 3, "float32"),
    "a head that counts for nothing": (
        "nnunet",
        SMALL | {"model.levels": 4, "loss.deep_supervision": [2, 1]},
        2,
        "float64",
    ),
    # In float32, one process's own gradient of this network is several percent off.
    "batch norm": ("deepglioseg", SMALL | DEEPGLIOSEGS_LOSS | {"model.head": "labels"}, 1, "float64"),
}
# A second step is what shows a weight that never gets a gradient.
STEPPED = {name: (name, {"train.batch": 2}, 2, "float32") for name in MODELS}
TWO_GPUS = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two CUDA devices")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, TWO_GPUS])])
def device(request):
    return request.param


def learn_in_parallel(runs, device, phantoms, folder):
    example.write(folder)
    (folder / "request.json").write_text(json.dumps({"device": device, "data": str(phantoms), "runs": runs}))
    command = [*TORCHRUN, *ON_THIS_MACHINE, distributed.__file__, "request.json"]
    subprocess.run(command, cwd=folder, env=os.environ | LOOPBACK, check=True)
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]


@pytest.fixture(scope="module")
def by_rank(device, phantoms, tmp_path_factory):
    return learn_in_parallel(MATCHED | STEPPED, device, phantoms, tmp_path_factory.mktemp("torchrun"))


@pytest.mark.parametrize("name", MATCHED)
def test_two_processes_match_one(by_rank, device, toy, name, monkeypatch):
    example.install(monkeypatch)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    alone, parallel = distributed.learn(*MATCHED[name], toy, torch.device(device)), by_rank[0][name]
    assert parallel["losses"] == pytest.approx(alone["losses"], rel=1e-5)
    assert (parallel["updates"] - alone["updates"]).norm() < 1e-4 * alone["updates"].norm()


@pytest.mark.parametrize("name", STEPPED)
def test_every_model_takes_steps_and_the_copies_agree(by_rank, name):
    first, second = (outcomes[name]["updates"] for outcomes in by_rank)
    assert 0 < first.norm() < torch.inf
    assert torch.equal(first, second)


@pytest.mark.slow
def test_batch_norm_over_all_ranks_compiles_whole_and_to_the_same_step(device, phantoms, tmp_path):
    Path(tmp_path, "tiny.py").write_text(
        "from torch.nn import *\ndef build():\n"
        "    return Sequential(Conv3d(4, 4, 3, padding=1), BatchNorm3d(4), ReLU(), Conv3d(4, 3, 3, padding=1))"
    )
    runs = {
        name: ("tiny:build", SMALL | {"train.compile": name == "compiled"}, 2, "float32")
        for name in ("plain", "compiled")
    }
    outcomes, _ = learn_in_parallel(runs, device, phantoms, tmp_path)
    # DDP's own bookkeeping may make further graphs, with no layer in them.
    assert [count for code in outcomes["graphs"] if (count := code.count("torch.conv3d("))] == [2]
    plain, compiled = outcomes["plain"]["updates"], outcomes["compiled"]["updates"]
    assert (compiled - plain).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize("momentum", [0.1, None])
def test_a_gpus_batch_norm_is_one_graph_with_no_wait(monkeypatch, momentum):
    monkeypatch.setattr(data_parallel, "DistributedDataParallel", lambda network, **_: network)
    plain, network = (torch.nn.Sequential(torch.nn.BatchNorm3d(3, momentum=momentum)) for _ in range(2))
    data_parallel.data_parallel(network, torch.device("cuda"), find_unused_parameters=False)
    assert not isinstance(network[0], torch.nn.SyncBatchNorm)
    compiled = torch.compile(network, backend="eager", fullgraph=True)
    for scans in torch.randn(2, 2, 3, 4, 4, 4):
        torch.testing.assert_close(compiled(scans), plain(scans))
    torch.testing.assert_close(network.state_dict(), plain.state_dict())
    assert network.to("meta")(scans.to("meta")).is_meta


def test_a_batch_that_cannot_be_divided_is_refused():
    with pytest.raises(InputError, match=r"(?s)batch of 4 cannot be divided among 3.*processes: 1, 2, 4\."):
        check_divisible(Train(steps=1, batch=4), 3)


@pytest.mark.slow
def test_a_killed_distributed_run_resumes_to_the_same_bits(cohort):
    def start(out):
        settings = [f"--set={key}={value}" for key, value in (BRIEF | {"train.steps": 80}).items()]
        run = ["run", "scenet", "custom", "--recipe=toy", "--device=cpu", f"--data={cohort}", f"--out={out}"]
        return subprocess.Popen(
            [*TORCHRUN, *ON_THIS_MACHINE, "-m", "gliobench", *run, *settings],
            env=os.environ | LOOPBACK,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(out):
        torchrun = start(out)
        printed, _ = torchrun.communicate()
        assert (torchrun.returncode, printed.count("Run folder")) == (0, 1), printed
        return printed, [Path(out, name).read_bytes() for name in ("model.safetensors", "cases.csv")]

    torchrun = start("broken")
    while not Path("broken/checkpoint.pt").exists():
        assert torchrun.poll() is None
        time.sleep(0.01)
    for worker in children_of(torchrun.pid):
        os.kill(worker, signal.SIGKILL)
    torchrun.communicate()
    printed, resumed = finish("broken")
    assert "Resuming at step" in printed
    assert resumed == finish("unbroken")[1]
    assert gliobench.verify("broken").ok
