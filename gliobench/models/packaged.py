"""Running the copy of a model's code that a package holds, and never another module of the same name."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from gliobench.config.schema import Table
from gliobench.config.texts import map_texts
from gliobench.models.factories import Factory


class PackagedCode:
    """A folder of modules that are in `sys.modules` only while they run, so two packages may both have a `net.py`."""

    def __init__(self, folder: Path, files: Mapping[str, Path]) -> None:
        """`files` are the package's copies of the files that options name, by the option's value."""
        self.folder, self.files = folder, files
        self._names = {path.stem for path in folder.glob("*.py")}
        self._names |= {path.parent.name for path in folder.glob("*/__init__.py")}
        self._modules: dict[str, ModuleType] = {}
        self._is_imported = False

    def holds(self, module: str) -> bool:
        return module.partition(".")[0] in self._names

    @contextmanager
    def imported(self) -> Iterator[None]:
        if self._is_imported:
            yield
            return
        others, wrote_no_bytecode = self._take_modules(), sys.dont_write_bytecode
        sys.modules.update(self._modules)
        sys.path.insert(0, str(self.folder))
        self._is_imported = sys.dont_write_bytecode = True  # using a package leaves it as it is
        try:
            yield
        finally:
            self._is_imported, sys.dont_write_bytecode = False, wrote_no_bytecode
            sys.path.remove(str(self.folder))
            self._modules = self._take_modules()
            sys.modules.update(others)

    def _take_modules(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if self.holds(name)}


@dataclass(frozen=True)
class PackagedFactory(Factory):
    code: PackagedCode = field(kw_only=True)

    @property
    def file(self) -> Path:
        place = self.code.folder.joinpath(*self.module.split("."))
        return place / "__init__.py" if place.is_dir() else place.with_suffix(".py")

    def load(self) -> Callable[..., Any]:
        with self.code.imported():
            return super().load()

    def options(self, given: Mapping[str, Any]) -> Table:
        with self.code.imported():
            return super().options(given)

    def call(self, options: Mapping[str, Any], *supplied: Any, **named: Any) -> object:
        with self.code.imported():
            located = map_texts(lambda text: str(self.code.files.get(text, text)), options)
            network = super().call(located, *supplied, **named)
        if isinstance(network, nn.Module):  # its forward pass may import, too
            running = ExitStack()
            network.register_forward_pre_hook(lambda *_: running.enter_context(self.code.imported()))
            network.register_forward_hook(lambda *_: running.close(), always_call=True)
        return network
