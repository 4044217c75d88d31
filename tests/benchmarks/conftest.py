"""Each comparison times its peers and gliobench in one run, and the summary prints the ratios."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

import gliobench
from gliobench.data.phantoms import phantom
from gliobench.runtime.device import Hardware, fastest_precision
from tests.support import MODALITIES, REAL, save

_ROWS = defaultdict(dict)
_OURS, _FLOOR = "gliobench", "floor"

gliobench.tune_allocator()  # as the command line does


@pytest.fixture
def one_core():
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {min(cores)})
    torch.set_num_threads(1)
    yield
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def hardware(device):
    return Hardware(device, fastest_precision(device))


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """Ten real cases or, where there are none, four phantoms grown to the size of real ones."""
    if REAL.is_dir():
        return REAL / "scans/brats2018"
    folder, rng = tmp_path_factory.mktemp("grown"), np.random.default_rng(0)
    for index in range(4):
        images, tissues = phantom(index)
        volumes = [*images, np.array([0, 1, 2, 4], "uint8")[tissues]]
        for kind, small in zip((*MODALITIES, "seg"), volumes, strict=True):
            volume = np.zeros((240, 240, 155), small.dtype)
            grid = np.ix_(
                *(np.arange(new) * old // new for old, new in zip(small.T.shape, (170, 210, 155), strict=True))
            )
            volume[35:205, 15:225] = small.T[grid]
            if kind != "seg":
                volume += rng.integers(20, size=volume.shape, dtype="int16") * (volume > 0)
            save(folder / f"Grown_{index}/Grown_{index}_{kind}.nii.gz", volume)
    return folder


@pytest.fixture(scope="session")
def prepared(scans, tmp_path_factory):
    return gliobench.prepare("custom", data=scans, cache=tmp_path_factory.mktemp("cache"))


@pytest.fixture
def race(benchmark, device):
    """Times `work`, which handles `count` items, and keeps the best round. `note` gets what it returns."""

    def race(group, contender, work, count, *, rounds=3, setup=None, note=None, on_device=False):
        on_gpu = on_device and device.type == "cuda"

        def finished():
            outcome = work()
            if on_gpu:
                torch.cuda.synchronize()
            return outcome

        benchmark.group = group
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
        outcome = benchmark.pedantic(finished, setup=setup, rounds=rounds)
        resident = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        peak = torch.cuda.max_memory_allocated() if on_gpu else resident
        _ROWS[group][contender] = (
            benchmark.stats["min"] / count,
            peak if on_device else 0,
            note(outcome) if note else "",
        )
        return outcome

    return race


@pytest.fixture
def report():
    """For a time that a command measured itself."""

    def report(group, contender, seconds):
        _ROWS[group][contender] = (seconds, 0, "")

    return report


@pytest.fixture
def floor(race, hardware):
    """A lower bound: the time that `macs` multiply-accumulates take at the speed of one large matrix product."""
    side = 8192 if hardware.device.type == "cuda" else 2048
    ones = torch.ones(side, side, dtype=getattr(torch, hardware.precision), device=hardware.device)

    def floor(group, macs):
        product = race(
            group,
            "floor: its MACs as one matrix product",
            lambda: (ones @ ones)[0, 0].item(),
            side**3 / macs,
            rounds=20,
        )
        assert product == side

    return floor


def figures():
    for group, rows in _ROWS.items():
        yield f"\n{group}"
        ours = rows.get(_OURS, [None])[0]
        peers = [seconds for name, (seconds, _, _) in rows.items() if not name.startswith((_OURS, _FLOOR))]
        for name, (seconds, peak, note) in rows.items():
            if name.startswith(_OURS):
                ratio = f"{min(peers) / seconds:.1f}x the fastest peer" if peers else ""
            else:
                ratio = f"{seconds / ours:.2f} times our time" if ours else ""
            memory = f"{peak / 2**30:.1f} GiB" if peak else ""
            yield f"  {name:<44}{1000 * seconds:10,.1f} ms {memory:>9}  {ratio:<24}{note}".rstrip()


def pytest_terminal_summary(terminalreporter, config):
    device = torch.device(config.option.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    outcomes = {kind: terminalreporter.stats.get(kind, []) for kind in ("passed", "failed", "error", "skipped")}
    lines = [
        f"{Hardware(device, 'float32').describe()}, {fastest_precision(device)}, torch {torch.__version__}",
        f"{'Real scans' if REAL.is_dir() else 'Generated scans'}. "
        + ", ".join(f"{len(reports)} {kind}" for kind, reports in outcomes.items()),
        *(f"{kind}: {report.nodeid}" for kind in ("failed", "error") for report in outcomes[kind]),
        *figures(),
    ]
    terminalreporter.write_line("\n".join(lines))
    if config.option.figures:
        (config.invocation_params.dir / config.option.figures).write_text("\n".join(lines) + "\n")
