"""Choosing a device, with the driver's answers and torch's mocked."""

import pynvml
import pytest
import torch

import gliobench
from gliobench import InputError
from gliobench.pipeline import dry_run
from gliobench.runtime.device import pick_device
from gliobench.sweeping.local import worker_devices
from tests.support import BRIEF

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch):
    """Makes a machine with the given GPUs, on which torch is a build for `cuda`, or for the CPU alone."""

    def make(driver, *capabilities, cuda="13.0", kernels=CUDA_13):
        def start():
            if not driver:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

        answers = {
            "Init": start,
            "Shutdown": lambda: None,
            "SystemGetDriverVersion": lambda: f"{driver}.54.03",
            "DeviceGetCount": lambda: len(capabilities),
            "DeviceGetHandleByIndex": lambda index: index,
            "DeviceGetUUID": lambda index: f"GPU-{index}abc",
            "DeviceGetName": lambda _: "Card",
            "DeviceGetCudaComputeCapability": capabilities.__getitem__,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", answer)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cuda) and driver >= 580)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: kernels)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("SLURM_GPUS_ON_NODE", raising=False)
    return make


@pytest.mark.parametrize("name", ["auto", "cuda", "cuda:0"])
@pytest.mark.parametrize(
    ("driver", "capability", "cuda", "advice"),
    [
        (535, (8, 0), "13.0", r"can:\n  pip install torch==2.13.0\+cu126 --index-url https://\S+/whl/cu126\n"),
        (580, (7, 0), "13.0", r"sm_70, driver 580.*can:\n.*\+cu126"),
        (580, (6, 0), "13.0", r"can:\n.*\+cu126"),
        (570, (12, 0), "13.0", r"can:\n.*2.11.0\+cu128"),
        (590, (9, 0), None, r"can:\n.*\+cu130"),
        (470, (8, 0), "13.0", r"updated to 525 or later.*\n.*\+cu126"),
        (470, (3, 7), "13.0", "knows no build"),
        (535, (8, 0), "12.6", "CUDA itself failed"),
    ],
)
def test_a_gpu_that_torch_cannot_use_stops_with_what_fits(machine, name, driver, capability, cuda, advice):
    machine(driver, capability, cuda=cuda)
    with pytest.raises(InputError, match=advice):
        pick_device(name)
    assert pick_device("cpu") == pick_device(cpu_will_do=True) == torch.device("cpu")


@pytest.mark.parametrize(
    ("capability", "kernels"),
    [((8, 9), CUDA_13), ((13, 0), CUDA_13), ((9, 0), ["sm_90a"]), ((9, 4), ["gfx942"])],
)
def test_a_gpu_with_kernels_is_taken(machine, capability, kernels):
    machine(580, capability, kernels=kernels)
    assert pick_device() == torch.device("cuda")


def test_only_the_gpus_with_kernels_are_offered(machine):
    machine(580, (6, 1), (8, 0), (8, 0))
    assert pick_device() == torch.device("cuda:1")
    assert worker_devices("auto", None) == ["cuda:1", "cuda:2"]


@pytest.mark.parametrize(("visible", "stops"), [("", False), ("-1", False), ("1", True), ("GPU-1a", True)])
def test_a_hidden_gpu_does_not_count(machine, monkeypatch, visible, stops):
    machine(535, (8, 0), (7, 0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if stops:
        with pytest.raises(InputError, match="sm_70"):
            pick_device()
    else:
        assert pick_device().type == "cpu"


def test_without_a_driver_only_a_job_that_was_given_a_gpu_stops(machine, monkeypatch):
    machine(0)
    assert pick_device().type == "cpu"
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    with pytest.raises(InputError, match="Slurm has given this job a GPU"):
        pick_device()


def test_a_real_run_stops_before_reading_data_and_toy_goes_on(machine, phantoms, monkeypatch):
    monkeypatch.setattr(dry_run, "TIMING_SECONDS", 0)
    machine(535, (8, 0))
    with pytest.raises(InputError, match="cu126"):
        gliobench.run("scenet", "brats2020", data="nowhere")
    assert "CPU" in gliobench.run("scenet", "toy", data=phantoms, settings=BRIEF, dry_run=True).hardware


def test_tuning_a_toy_run_goes_on_too(machine, brief_run, phantoms):
    machine(535, (8, 0))
    assert gliobench.tune(brief_run, data=phantoms).result.tuned_on_val
