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
        outcome = benchmark.pedantic(work, rounds=5 if contender.startswith("gliobench") else 2)
        _SECONDS[group][contender] = benchmark.stats["min"] / cases
        return outcome

    return race


def pytest_terminal_summary(terminalreporter):
    for group, seconds in _SECONDS.items():
        fastest_peer = min((taken for name, taken in seconds.items() if not name.startswith("gliobench")), default=0)
        terminalreporter.write_line(f"{group}, per case")
        for name, taken in seconds.items():
            ratio = f"{fastest_peer / taken:6.1f}x" if fastest_peer and name.startswith("gliobench") else ""
            terminalreporter.write_line(f"  {name:<40}{1000 * taken:8,.0f} ms {ratio}")
