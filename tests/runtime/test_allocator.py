import json
import platform
import subprocess
import sys

import pytest

from gliobench.runtime import allocator

# In a process of its own: once an allocation has failed, as in other tests, glibc moves the thread to another heap.
PROGRAM = """
import os, resource
import gliobench
from gliobench.runtime.allocator import reusing_memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

def page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**28
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

gliobench.tune_allocator()
with reusing_memory():
    figures = [page_faults(), page_faults(), resident()]
print([*figures, resident()])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_freed_memory_is_kept_and_then_given_back():
    first, second, kept, left = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM]))
    assert second < first / 10
    assert left < kept - 2**27


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize(("peak", "expected"), [(2**20, [0, "keep", 1, 2, "give back"]), (2**50, [0, 1, 2])])
def test_a_loop_reuses_memory_after_its_first_iteration_and_only_with_room(monkeypatch, peak, expected):
    events = []
    monkeypatch.setattr(allocator, "_is_allowed", True)
    monkeypatch.setattr(allocator, "peak_bytes", lambda: peak)
    monkeypatch.setattr(
        allocator,
        "_tune",
        lambda options: events.append("keep" if options is allocator._KEEP_FREED_OPTIONS else "give back"),
    )
    for iteration in allocator.with_memory_reused(range(3)):
        events.append(iteration)
        list(allocator.with_memory_reused(range(2 * iteration)))  # an inner loop changes nothing
    assert events == expected
