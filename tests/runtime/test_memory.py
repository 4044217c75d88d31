import ast
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from gliobench.runtime import memory
from tests.support import ROOT

UNIX_ONLY = {"fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
V1 = "5:cpu,cpuacct:/elsewhere\n4:memory:/slurm/job_7/step_0\n0::/\n"
NO_LIMIT = 9223372036854771712


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        (
            V1,
            {
                "memory/slurm/job_7/memory.limit_in_bytes": 300,
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_LIMIT,
            },
            300,
        ),
        (V1, {"memory/memory.limit_in_bytes": 200}, 200),  # a container sees its own group as the root
        (V1, {"memory/memory.limit_in_bytes": NO_LIMIT}, 1000),
        ("0::/slurm/job:7\n", {"slurm/memory.max": 400, "slurm/job:7/memory.max": "max"}, 400),
        (None, {}, 1000),
    ],
)
def test_the_tightest_limit_counts(monkeypatch, memberships, files, expected):
    for name, limit in files.items():
        Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
        Path("groups", name).write_text(f"{limit}\n")
    if memberships:
        Path("cgroup").write_text(memberships)
    monkeypatch.setattr(memory, "_MEMBERSHIPS", Path("cgroup"))
    monkeypatch.setattr(memory, "_CGROUPS", Path("groups"))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    assert memory.available_bytes() == expected


def test_the_peak_is_in_bytes():
    assert 0.9 * psutil.Process().memory_info().rss < memory.peak_bytes() < psutil.virtual_memory().total


def test_no_module_needs_unix_to_be_imported():
    for file in (*(ROOT / "gliobench").rglob("*.py"), *(ROOT / "baselines").glob("*.py")):
        statements = ast.parse(file.read_bytes()).body
        imported = {alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names}
        imported |= {node.module for node in statements if isinstance(node, ast.ImportFrom)}
        assert not imported & UNIX_ONLY, file


def test_help_works_without_the_modules_that_windows_lacks():
    program = "import sys; sys.modules.update(resource=None, fcntl=None); import gliobench.cli as cli; cli.main()"
    assert "leaderboard" in subprocess.check_output([sys.executable, "-c", program, "--help"], text=True)
