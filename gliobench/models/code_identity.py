"""The identity of a user's code: a digest of what it says, and making sure that this process runs just that."""

import ast
import inspect
import logging
import sys
from collections.abc import Iterator
from importlib import invalidate_caches
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from gliobench.errors import InputError
from gliobench.io.files import digest
from gliobench.models.factories import Factory, explain
from gliobench.models.source import find_source, parse_file

log = logging.getLogger(__name__)

_NOT_CODE = ("kind", "type_comment", "type_ignores")
_versions_seen: dict[Path, tuple[int, bytes]] = {}


def current_digest(factory: Factory) -> str:
    """The digest of the factory's module, and of all the user's modules that it imports, as they are on disk.

    Any of them that Python imported before an edit is reloaded, so that the code that runs is the code digested. Call
    it only as a command starts: an edit during a long run must not reach that run's later folds.
    """
    modules = find_source(factory.module, factory.file).modules
    _reload_if_edited(modules, factory)
    files = modules or {factory.module: factory.file}  # an installed package counts by that one module
    return digest({name: _canonical(parse_file(file)) for name, file in files.items()})


def _canonical(node: object) -> object:
    """A syntax tree without layout, comments or docstrings, in a form that every version of Python agrees on."""
    match node:
        case list():
            return [_canonical(child) for child in node if not _is_docstring(child)]
        case ast.Constant():
            return ascii(node.value)
        case ast.JoinedStr():  # versions cut the text of an f-string into different pieces
            pieces: list[object] = [""]
            for part in node.values:
                if isinstance(part, ast.Constant):
                    pieces[-1] = f"{pieces[-1]}{part.value!s}"
                else:
                    pieces += [_canonical(part), ""]
            return pieces
        case ast.AST():  # later versions add fields, which are empty in code that earlier ones can read
            fields = {name: _canonical(value) for name, value in ast.iter_fields(node) if name not in _NOT_CODE}
            return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]
    return node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _reload_if_edited(modules: dict[str, Path], factory: Factory) -> None:
    versions = {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in modules.values()}
    imported = {
        sys.modules[name]: file
        for name, file in modules.items()
        if Path(getattr(sys.modules.get(name), "__file__", None) or "").resolve() == file.resolve()
    }
    edited = [file for module, file in imported.items() if _was_edited(module, file, versions[file])]
    if edited:
        log.info(f"Reloading the code of {factory}, since {edited[0]} has changed.")
        invalidate_caches()
        for module, file in imported.items():  # all of them, since one may hold another's classes
            try:
                # `importlib.reload` trusts bytecode that misses an edit within the same second.
                exec(compile(versions[file][1], file, "exec"), vars(module))
            except Exception as error:
                raise InputError(f"Cannot load {file}, which {factory} needs:\n{explain(error)}") from error
    _versions_seen.update(versions)


def _was_edited(module: ModuleType, file: Path, version: tuple[int, bytes]) -> bool:
    if file in _versions_seen:
        return _versions_seen[file] != version
    # The user imported it, at a time that is not known.
    return not _is_bytecode_current(module, file) or not _are_functions_current(module, file)


def _is_bytecode_current(module: ModuleType, file: Path) -> bool:
    """Importing leaves a cached file, whose header has the time and size of the source that was imported."""
    cached = Path(getattr(module, "__cached__", None) or "")
    if sys.dont_write_bytecode or not cached.is_file() or any((header := cached.read_bytes()[:16])[4:8]):
        return True
    stat = file.stat()
    return header[8:] == b"".join((int(fact) % 2**32).to_bytes(4, "little") for fact in (stat.st_mtime, stat.st_size))


def _are_functions_current(module: ModuleType, file: Path) -> bool:
    if not isinstance(module.__loader__, SourceFileLoader):  # such as pytest's, which rewrites the code
        return True
    on_disk = set(_code_within(compile(file.read_bytes(), file, "exec", dont_inherit=True)))
    values = list(vars(module).values())
    values += [member for value in values if inspect.isclass(value) for member in vars(value).values()]
    running = [value.__code__ for value in values if inspect.isfunction(value)]
    return all(code in on_disk for code in running if code.co_filename == module.__file__)


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_within(constant)
