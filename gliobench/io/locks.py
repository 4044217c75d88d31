"""Letting one process at a time write somewhere, also on a file system without `flock`."""

import _thread
import errno
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

LEASE_SECONDS = 30.0
"""A lease that its holder has not renewed for this long is taken over."""

# What Lustre, NFS without its lock daemon, SMB and FUSE mounts answer to flock.
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL}

log = logging.getLogger(__name__)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock `path`. Without `wait`, raise `TimeoutError` if a living process has it."""
    from filelock import FileLock  # imported here, since it is slow to import and reading needs no lock

    with ExitStack() as held:
        try:
            # filelock's own fallback never expires, so a job killed on another node could not be resumed.
            held.enter_context(FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            held.enter_context(leased(path.with_name(f"{path.name}.lease"), wait))
        yield


@contextmanager
def leased(path: Path, wait: bool = True) -> Iterator[None]:
    """Like `locked`, by a file that exists only while it is held, and that a thread keeps renewing."""
    from filelock import SoftFileLease

    def stop(_: object) -> None:
        log.error(f"{path} was removed, or taken over by another process while this one was suspended.")
        _thread.interrupt_main()

    # Only watching a lease for longer than it lasts tells a dead holder on another machine from a living one.
    timeout = -1 if wait else 1.5 * LEASE_SECONDS
    with SoftFileLease(path, lease_duration=LEASE_SECONDS, on_compromise=stop, timeout=timeout):
        yield
