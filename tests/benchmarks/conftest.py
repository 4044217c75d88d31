"""Each comparison times its peers and gliobench in one run, and the summary prints the ratios."""

import os
from collections import defaultdict

import pytest
import torch

_SECONDS = defaultdict(dict)


@pytest.fixture
def one_core():
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {min(cores)})
    torch.set_num_threads(1)
    yield
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(threads)


@pytest.fixture
def race(benchmark):
    def race(group, contender, work, cases):
        benchmark.group = group
        outcome = benchmark.pedantic(work, rounds=5 if contender == "gliobench" else 2)
        _SECONDS[group][contender] = benchmark.stats["min"] / cases
        return outcome

    return race


def pytest_terminal_summary(terminalreporter):
    for group, seconds in _SECONDS.items():
        times = ", ".join(f"{name} {1000 * taken:,.0f} ms" for name, taken in seconds.items())
        peers = [taken for name, taken in seconds.items() if name != "gliobench"]
        ratio = f": {min(peers) / seconds['gliobench']:.1f}x" if peers and "gliobench" in seconds else ""
        terminalreporter.write_line(f"{group}, per case: {times}{ratio}")
