"""What the first run on a new machine meets: a false start, a compiler that fails, a slow CPU, and its estimates."""

import time
from pathlib import Path

import pytest
import torch

import gliobench
from gliobench import InputError
from gliobench.inference import profiling
from gliobench.pipeline import dry_run, planned_run, stages
from gliobench.results.folder import RunFolder
from gliobench.runtime import slow_runs
from gliobench.runtime.device import Hardware, reset_peak_memory
from gliobench.training import compilation
from gliobench.training.learner import Learner
from tests.support import BRIEF


@pytest.fixture
def run(cohort):
    def run(settings=None, **options):
        options = {"data": cohort, "recipe": "toy", "device": "cpu", "out": "run"} | options
        return gliobench.run("scenet", "custom", settings=BRIEF | (settings or {}), **options)

    return run


def start_falsely(run, monkeypatch, settings):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(settings)


def test_auto_is_decided_afresh_after_a_false_start(run, monkeypatch):
    monkeypatch.setattr(planned_run, "fastest_precision", lambda _: "float16")
    start_falsely(run, monkeypatch, {"train.compile": "auto"})
    monkeypatch.setattr(planned_run, "fastest_precision", lambda _: "float32")
    monkeypatch.setattr(planned_run, "is_worth_compiling", lambda *_: True)
    monkeypatch.setattr(torch, "compile", lambda network, **_: network.forward)
    train = run({"train.compile": "auto"}).result.recipe.train
    assert (train.precision, train.compile) == ("float32", True)
    assert gliobench.verify("run").ok


def test_after_a_false_start_only_the_hardware_keys_may_change(run, monkeypatch):
    start_falsely(run, monkeypatch, {"train.compile": True})
    with pytest.raises(InputError, match="holds a different run"):
        run({"optimizer.lr": 0.5})
    assert run({"train.compile": False}).result.recipe.train.compile is False
    with pytest.raises(InputError, match="holds a different run"):
        run({"train.compile": True})


@pytest.mark.parametrize(("capability", "compiles"), [((6, 1), False), ((7, 0), True), ((7, 5), True)])
def test_auto_compiles_from_volta_on(monkeypatch, capability, compiles):
    monkeypatch.setattr(compilation, "find_spec", lambda _: True)
    monkeypatch.setattr(compilation.shutil, "which", lambda _: True)
    monkeypatch.setattr(compilation.sysconfig, "get_path", lambda _: ".")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    Path("Python.h").touch()
    assert compilation._has_triton(torch.device("cuda")) is compiles


@pytest.fixture
def no_compiler(monkeypatch):
    def fail(*_):
        raise FileNotFoundError("g++")

    monkeypatch.setattr(torch, "compile", lambda *_, real=torch.compile, **__: real(torch.sin, backend=fail))


@pytest.mark.parametrize("asked", [True, "auto"])
def test_a_result_says_that_compiling_failed_and_still_answers_its_command(
    run, cohort, no_compiler, monkeypatch, asked
):
    monkeypatch.setattr(planned_run, "is_worth_compiling", lambda *_: True)
    settings = {"train.compile": asked}
    failed = run(settings, out=None)
    assert RunFolder(failed.folder).stored_plan().recipe.train.compile is True
    assert failed.result.recipe.train.compile is False
    assert gliobench.verify(failed).ok
    assert run(settings, out=None) == failed
    Path("sweep.toml").write_text('models = "scenet"\ntasks = "custom"\nrecipes = "toy"')
    swept = gliobench.sweep("sweep.toml", data=cohort, settings=BRIEF | settings, device="cpu", dry_run=True)
    assert (swept.runs, swept.jobs) == ([failed.folder], [])


def test_a_run_goes_on_where_compiling_fails(run, no_compiler, caplog):
    failed = run({"train.compile": True})
    assert caplog.text.count("torch.compile failed, so training goes on without it") == 1
    assert failed.result.weights_digest == run(out="plain").result.weights_digest


def test_a_failure_in_the_backward_pass_leaves_no_trace_in_the_step(monkeypatch):
    def fail(_):
        raise torch._dynamo.exc.TorchDynamoException

    def failing(network, **_):
        def forward(scans):
            scans = scans.clone().requires_grad_()
            scans.register_hook(fail)
            return network(scans)

        return forward

    def step(compile):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout())
        forward, scans = compilation.TrainingForward(network, torch.device("cpu"), compile), torch.randn(8, 3)
        forward.with_fallback(lambda: forward(scans).square().sum().backward())
        assert not forward.is_compiled
        return [*network.buffers(), *(parameter.grad for parameter in network.parameters())]

    monkeypatch.setattr(torch, "compile", failing)
    torch.testing.assert_close(step(compile=True), step(compile=False), atol=0, rtol=0)


def test_a_run_of_days_on_a_cpu_says_so_during_its_first_step(run, monkeypatch, caplog):
    def endless_step(*_):
        time.sleep(0.3)
        raise KeyboardInterrupt

    monkeypatch.setattr(slow_runs, "SECONDS_BEFORE_ESTIMATE", 0.1)
    monkeypatch.setattr(Learner, "step", endless_step)
    for steps, warnings in [(800_000, 0), (2_600_000, 1)]:  # of 0.1 s each: under a day, and just over three
        with pytest.raises(KeyboardInterrupt):
            run({"train.steps": steps}, out=str(steps))
        assert caplog.text.count("This run is on a CPU") == warnings
    assert "at least 3 days" in caplog.text


def test_a_dry_run_times_tuned_kernels_and_not_the_search_for_them(run, monkeypatch):
    tuned, delays = [], [0.3, 0]
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(Learner, "step", lambda *_: tuned.append(torch.backends.cudnn.benchmark) or torch.zeros(()))
    monkeypatch.setattr(dry_run, "segment", lambda *_: time.sleep(delays.pop(0)))
    assert run(dry_run=True).seconds_per_case < 0.3
    assert set(tuned) == {True}


def test_each_run_evaluation_and_profile_measures_its_own_peak(run, cohort, monkeypatch):
    events = []
    for module in (stages, profiling):
        monkeypatch.setattr(module, "reset_peak_memory", lambda _: events.append("reset"))
    monkeypatch.setattr(Hardware, "peak_memory_bytes", lambda _: events.append("read") or 1)
    monkeypatch.setattr(profiling, "TIMING_SECONDS", 0)
    run()
    gliobench.evaluate("run", "custom", data=cohort, device="cpu")
    gliobench.profile("unet3d", recipe="toy", device="cpu")
    assert events == ["reset", "read"] * 3


@pytest.mark.parametrize("has_started", [True, False])
def test_a_gpus_peak_is_reset_once_cuda_has_started(monkeypatch, has_started):
    reset, gpu = [], torch.device("cuda:1")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: has_started)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", reset.append)
    reset_peak_memory(gpu)
    assert reset == ([gpu] if has_started else [])
