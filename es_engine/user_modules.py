"""The user's own Python files, as opposed to libraries: which they are, what they import, and whether they changed."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

import es_native

MOST_FILES = 200
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARY_FOLDERS = [
    Path(sysconfig.get_path("stdlib")).resolve(),
    Path(__file__).resolve().parent,
    Path(es_native.__file__).resolve().parent,
]
_as_imported: dict[str, tuple[object, str]] = {}  # each module's spec and digest, by its name


def is_users(path: Path) -> bool:
    """Whether a file or folder belongs neither to Python, nor to an installed library, nor to the engine."""
    real = Path(os.path.realpath(path))
    if _INSTALL_FOLDERS.intersection(path.parts + real.parts):
        return False
    return not any(real.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def file_of(module: object) -> Path | None:
    """The source file of one of the user's modules. None for any other."""
    if type(module) is not ModuleType:  # a lazy module would load itself to answer
        return None
    return _users_source(vars(module).get("__file__"))


def users_modules() -> dict[str, Path]:
    """The files of the user's modules that this process has imported, by name. The script is not among them."""
    files = {name: file_of(module) for name, module in sys.modules.copy().items()}
    return {name: file for name, file in files.items() if file is not None and not name.startswith("__")}


def module_files(name: str, folders: Sequence[str]) -> list[Path]:
    """The user's files that `import name` runs: those of its packages, and its own. This imports nothing."""
    files = []
    search_path = [*folders, *sys.path]
    parts = name.split(".")
    for depth, part in enumerate(parts, 1):
        module = sys.modules.get(".".join(parts[:depth]))
        if not part.isidentifier():
            break
        if module is not None:
            file = file_of(module)
            search_path = list(getattr(module, "__dict__", {}).get("__path__", []))
        elif spec := PathFinder.find_spec(part, search_path):
            file = _users_source(spec.origin)
            search_path = [os.path.join(folder, part) for folder in search_path]
        else:
            break
        if file is not None and not part.startswith("__"):
            files.append(file)
    return files


def with_imports(files: Iterable[Path]) -> list[Path]:
    """These files, and the user's files that they import, directly or not. The nearest `MOST_FILES` are returned."""
    found = list(dict.fromkeys(files))
    for file in found:
        if len(found) >= MOST_FILES:
            break
        found += [each for each in dict.fromkeys(_imported_by(file)) if each not in found]
    return found[:MOST_FILES]


def import_folder(file: Path) -> Path:
    """The folder that must be on `sys.path` for this file to be imported with its packages."""
    folder = file.parent
    while folder != folder.parent and os.path.isfile(folder / "__init__.py"):
        folder = folder.parent
    return folder


def syntax_of(file: Path) -> ast.Module:
    """What runs when the file is imported. It is empty for a file that cannot be read or parsed."""
    return _source_of(file).syntax


def source_digest(file: Path) -> str:
    """A hash that is blind to comments, docstrings, layout, and the block under `if __name__ == "__main__"`."""
    return _source_of(file).digest


def strings_in(file: Path) -> list[str]:
    nodes = _source_of(file).nodes
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def constants_of(name: str) -> dict[str, object]:
    """The present value of each number that an imported module assigns at its top. A script may have set another."""
    variables = vars(sys.modules[name])
    file = Path(variables["__file__"])
    source = _source_of(file)
    counters = {each for node in source.nodes if isinstance(node, ast.Global) for each in node.names}
    names = []
    for node in source.syntax.body:
        if isinstance(node, ast.Assign) and isinstance(getattr(node.value, "operand", node.value), ast.Constant):
            names += [
                target.id for target in node.targets if isinstance(target, ast.Name) and target.id not in counters
            ]
    return {f"{file.stem}.{each}": variables[each] for each in names if isinstance(variables.get(each), int | float)}


def is_edited(name: str) -> bool:
    """Whether an imported module's file has changed since the import."""
    module = sys.modules.get(name)
    file = file_of(module)
    if module is None or file is None:
        return False
    digest = source_digest(file)
    if name not in _as_imported or _as_imported[name][0] is not module.__spec__:  # a reload makes a new spec
        _as_imported[name] = (module.__spec__, "" if _was_written_after_import(module, file) else digest)
        discard_old_bytecode([file])
    return _as_imported[name][1] != digest


def discard_old_bytecode(files: Iterable[Path]) -> None:
    """Python trusts a .pyc file if the source has the same size and second as before, and so misses a quick edit."""
    for file in files:
        with contextlib.suppress(OSError):
            if _bytecode_of(file).stat().st_mtime_ns <= file.stat().st_ctime_ns:
                _bytecode_of(file).unlink()


def _was_written_after_import(module: ModuleType, file: Path) -> bool:
    """Python's own loader writes the .pyc file anew if it compiles the source, so an older one shows a later edit."""
    bytecode = _bytecode_of(file)
    is_writable = not sys.dont_write_bytecode and os.access(bytecode.parent, os.W_OK)
    if not is_writable or type(module.__loader__) is not SourceFileLoader:
        return False
    try:
        return bytecode.stat().st_mtime_ns < file.stat().st_mtime_ns <= time.time_ns()  # another clock may be ahead
    except OSError:
        return False


def _bytecode_of(file: Path) -> Path:
    return Path(importlib.util.cache_from_source(str(file)))


def _users_source(file: object) -> Path | None:
    if not isinstance(file, str) or not file.endswith(".py") or "/site-packages/" in file:  # most modules end here
        return None
    return _users_path(os.path.abspath(file))


@functools.cache
def _users_path(file: str) -> Path | None:
    return Path(file) if is_users(Path(file)) else None


def _imported_by(file: Path) -> Iterator[Path]:
    folders = [str(import_folder(file))]
    for node in _source_of(file).nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from module_files(alias.name, folders)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "import_module" and node.args:
            yield from module_files(str(getattr(node.args[0], "value", "")), folders)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:  # each may be a submodule
                name = f"{node.module}.{alias.name}" if node.module else alias.name
                yield from _relative_files(file, node.level, name) if node.level else module_files(name, folders)


def _relative_files(file: Path, level: int, name: str) -> list[Path]:
    place = Path(os.path.normpath(file.joinpath(*[".."] * level)))
    candidates = [place / "__init__.py"]
    for part in name.split("."):
        candidates += [place / f"{part}.py", place / part / "__init__.py"]
        place /= part
    return [candidate for candidate in candidates if os.path.isfile(candidate)]


class _Source:
    """A file's syntax tree, without what cannot change an environment or an objective."""

    def __init__(self, text: bytes) -> None:
        self.syntax = ast.parse(text)
        self.nodes: list[ast.AST] = [self.syntax]
        outline: list[object] = []
        for node in self.nodes:
            outline.append(type(node).__name__)
            for field, value in ast.iter_fields(node):
                if isinstance(value, list):
                    value[:] = filter(_has_effect, value)
                for item in value if isinstance(value, list) else [value]:
                    if isinstance(item, ast.AST):
                        self.nodes.append(item)
                        outline.append(field)
                    elif item is not None or isinstance(value, list):  # each version of Python adds fields of None
                        outline.append((field, item))
        self.digest = hashlib.sha256(ascii(outline).encode()).hexdigest()


_parse = functools.lru_cache(MOST_FILES)(_Source)


def _source_of(file: Path) -> _Source:
    try:
        return _parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return _parse(b"")


def _has_effect(node: object) -> bool:
    match node:
        case ast.Expr(value=ast.Constant()):
            return False
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()]), orelse=[]):
            return ast.unparse(node.test) != "__name__ == '__main__'"
    return True
