import errno
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gliobench
from gliobench import InputError
from gliobench.io import locks
from tests.support import BRIEF

HOLDER = """
import pathlib, sys
from gliobench.io import locks
locks.LEASE_SECONDS = 0.6
with locks.leased(pathlib.Path(".lock.lease")):
    print(flush=True)
    for line in sys.stdin:
        pass
"""


def refuse_flock(monkeypatch, code=errno.ENOLCK):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_lock_still_has_one_holder(monkeypatch, code):
    refuse_flock(monkeypatch, code)
    with locks.locked(Path(".lock")), pytest.raises(TimeoutError), locks.locked(Path(".lock"), wait=False):
        pass
    with locks.locked(Path(".lock"), wait=False):
        assert Path(".lock.lease").exists()


@pytest.mark.parametrize("silencing", [signal.SIGKILL, signal.SIGSTOP])
def test_the_lease_of_a_holder_that_has_gone_silent_is_taken_over(monkeypatch, silencing):
    refuse_flock(monkeypatch)
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            holder.send_signal(silencing)
            with locks.locked(Path(".lock"), wait=False):
                assert str(os.getpid()) in Path(".lock.lease").read_text()
        finally:
            holder.kill()


def test_a_run_and_its_leaderboard_need_no_flock(monkeypatch, cohort):
    refuse_flock(monkeypatch)
    options = {"data": cohort, "recipe": "toy", "settings": BRIEF, "out": "run"}
    assert "scenet" in gliobench.run("scenet", "custom", **options).leaderboard_page.read_text()
    with locks.locked(Path("run/.lock")), pytest.raises(InputError, match="Another process"):
        gliobench.run("scenet", "custom", **options)
