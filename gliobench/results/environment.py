"""Which code produced a result."""

import json
import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from gliobench.results.record import Environment

_PACKAGES = ("gliobench", "torch", "numpy", "nibabel", "monai", "pytorch-optimizer")


def describe_environment(hardware: str) -> Environment:
    versions = {"python": platform.python_version(), **{name: metadata.version(name) for name in _PACKAGES}}
    return Environment(versions=versions, commit=_commit(), hardware=hardware)


def _commit() -> str | None:
    """The commit of the checkout that holds this file, or of the git URL it was installed from. A wheel has none."""
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists() and shutil.which("git"):
        describe = [
            "git",
            "-C",
            str(checkout),
            "describe",
            "--always",
            "--dirty",
            "--abbrev=40",
            "--exclude=*",
        ]
        return subprocess.run(describe, capture_output=True, text=True, check=False).stdout.strip() or None
    origin = json.loads(metadata.distribution("gliobench").read_text("direct_url.json") or "{}")
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit
