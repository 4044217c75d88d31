"""The gliobench that is running, as a wheel, and the libraries that it runs with. It needs no checkout or network."""

import base64
import hashlib
import re
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from gliobench.io.spreadsheets import to_csv

# An editable install keeps these outside the package's own folder.
_ATTACHED_PACKAGES = ("baselines", "published", "sweeps", "tasks")
_SHIPPED_ENDINGS = (".py", ".toml", ".csv", ".html", ".typed")


def write_wheel(folder: Path) -> Path:
    installed = metadata.distribution("gliobench")
    stem = f"gliobench-{installed.version}"
    contents = dict(_package_files(files("gliobench"), "gliobench"))
    for name in _ATTACHED_PACKAGES:
        contents |= _package_files(files(f"gliobench.{name}"), f"gliobench/{name}")
    descriptions = {
        "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO"),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: gliobench\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "licenses/LICENSE": installed.read_text("licenses/LICENSE"),
    }
    contents |= {f"{stem}.dist-info/{name}": text.encode() for name, text in descriptions.items() if text}
    record = f"{stem}.dist-info/RECORD"
    rows = [(name, _record_hash(content), len(content)) for name, content in contents.items()]
    contents[record] = to_csv([*rows, (record, "", "")]).encode()

    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in sorted(contents.items(), key=lambda item: (".dist-info/" in item[0], item[0])):
            entry = zipfile.ZipInfo(name)  # undated, so the same code gives the same bytes
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def pinned_requirements(modules: Iterable[str]) -> list[str]:
    """The installed versions of gliobench's dependencies, and of the libraries that provide `modules`."""
    needed = [line for line in metadata.requires("gliobench") or [] if "extra ==" not in line]
    names = {re.split(r"[^\w.-]", line)[0] for line in needed}
    if modules := list(modules):
        providers = metadata.packages_distributions()
        names |= {name for module in modules for name in providers.get(module, [])}
    # A local version, like torch's +cpu, is not on PyPI.
    versions = {re.sub(r"[_.]", "-", name.lower()): metadata.version(name).partition("+")[0] for name in names}
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _package_files(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_file() and entry.name.endswith(_SHIPPED_ENDINGS):
            yield f"{prefix}/{entry.name}", entry.read_bytes()
        elif entry.is_dir() and (entry / "__init__.py").is_file():
            yield from _package_files(entry, f"{prefix}/{entry.name}")


def _record_hash(content: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
