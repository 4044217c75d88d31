"""A model's own source files, found by reading its imports. Nothing is imported."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec, resolve_name
from itertools import islice
from pathlib import Path, PurePosixPath

from gliobench.errors import InputError
from gliobench.models.factories import explain

_IMPORTING_CALLS = ("import_module", "__import__")


@dataclass
class ModelSource:
    files: dict[PurePosixPath, Path] = field(default_factory=dict)
    """The user's own modules, each by where it must lie below a folder on `sys.path`."""
    libraries: set[str] = field(default_factory=set)
    """The installed top-level modules that those import, other than the standard library and gliobench."""

    @property
    def modules(self) -> dict[str, Path]:
        """The same files by module name."""
        return {
            ".".join(name.with_suffix("").parts).removesuffix(".__init__"): file for name, file in self.files.items()
        }


def find_source(module: str, file: Path) -> ModelSource:
    """The files of `module`, which is `file`, and of all that it imports, also inside functions.

    Each file comes after those that it imports. A name that is only computed as the program runs cannot be followed.
    """
    source, root, visited = ModelSource(), import_root(module, file), set[str]()

    def visit(name: str) -> None:
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in visited or top in ("", "gliobench", "__main__") or top in sys.stdlib_module_names:
            return
        places = _places_of(top, root)
        if any(map(is_installed, places)):
            source.libraries.add(top)
            return
        visit(parent)  # importing a.b runs a/__init__.py first, which may itself import a.b
        if name in visited:
            return
        visited.add(name)
        for relative, path in islice(_module_files(name, places), 1):
            for imported in _imported_names(path, package=".".join(relative.parts[:-1])):
                visit(imported)
            source.files[relative] = path

    visit(module)
    return source


def import_root(module: str, file: Path) -> Path:
    """The folder from which `file` is imported as `module`."""
    return file.absolute().parents[module.count(".") + (file.name == "__init__.py")]


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _places_of(top: str, root: Path) -> list[Path]:
    """The file or the folders of a top-level module. An optional import may have none."""
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        spec = None
    found = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    places = [Path(place) for place in found if place]
    if any(map(is_installed, places)) and not is_installed(root):
        return places  # the working folder is searched last, so nothing in it hides an installed library
    return [place for place in (root / f"{top}.py", root / top) if place.exists()] + places


def _module_files(name: str, places: list[Path]) -> Iterator[tuple[PurePosixPath, Path]]:
    top, *inner = name.split(".")
    for place in places:
        if (package := place.joinpath(*inner, "__init__.py")).is_file():
            yield PurePosixPath(top, *inner, "__init__.py"), package
        plain = place.joinpath(*inner).with_suffix(".py") if inner else place
        if plain.suffix == ".py" and plain.is_file():
            yield PurePosixPath(top, *inner).with_suffix(".py"), plain


def parse_file(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read {file} as Python. {explain(error)}") from None


def _imported_names(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(parse_file(file)):
        for name in _names_in(node):
            level = len(name) - len(name.lstrip("."))
            if level == 0 or (package and level <= len(package.split("."))):
                yield resolve_name(name, package)


def _names_in(node: ast.AST) -> list[str]:
    """What `node` may import. In `from a import b`, b is a module if such a file exists."""
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            base = "." * level + (module or "")
            return [base, *(f"{base}.{alias.name}" if module else base + alias.name for alias in aliases)]
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(value=str(name)), *_]):
            return [name] if called in _IMPORTING_CALLS else []
    return []
