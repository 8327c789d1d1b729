"""The user's code as a search finds it at its start, and how that differs from the code of its checkpoint."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from es_engine.errors import EngineError
from es_engine.search.code_record import CodeRecord, file_digest
from es_engine.search.data_files import (
    LARGEST_FILE,
    find_file,
    named_in_code,
    named_in_module,
    open_for_writing,
    texts_in,
    with_assets,
)
from es_engine.search.object_digests import ObjectDigests, constants_of, runs_other_code
from es_engine.storage import Tree, atomic_write
from es_engine.user_modules import (
    MOST_FILES,
    discard_old_bytecode,
    import_folder,
    is_edited,
    module_files,
    users_modules,
    with_imports,
)

LARGEST_COPY = 64 * 2**20  # bytes in all
_MOST_NAMES_SHOWN = 5
_OUTPUT_SUFFIXES = (".log", ".out", ".err")
_SCRIPT = "script"  # the role of a file that is copied but not compared, as it also holds the call of the search
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_UNKNOWN = "unknown"  # the digest of a module that this process imported before its file was edited


class CodeWatch:
    """Collects the files and objects on which a search depends. Call `add`, then `compare`, then `tree` at each save.

    Whatever changes while the search runs, such as a log file or a list of calls, is its output and is left out.
    """

    def __init__(self, folders: Sequence[str]) -> None:
        """A relative name is looked for in `folders`."""
        self._folders = list(folders)
        self._used_folders: list[Path] = []
        self._roles: dict[str, list[Path]] = {}
        self._digests: dict[Path, str] = {}
        self._contents: dict[Path, bytes] = {}  # for the copy; the files may be edited before it is written
        self._stamps: dict[Path, object] = {}  # of the data files that may yet turn out to be outputs
        self._objects: dict[str, Any] = {}
        self._modules: dict[str, Path] = {}  # those of the files that are imported, by name
        self._values: dict[str, str] = {}
        self._stored: CodeRecord | None = None
        self.changes: list[str] = []  # the names of the files, functions and variables that differ from the stored ones

    def add(
        self,
        role: str,
        *,
        references: Iterable[str] = (),
        objects: Mapping[str, Any] | None = None,
        arguments: object = None,
        modules: Iterable[Path] = (),
    ) -> None:
        """Add what one setting, the `role`, depends on. Nothing is imported or called.

        `references` are texts such as `module:name`. `objects` are functions, classes and values, each under a name for
        messages. Strings in `arguments`, however nested, may name files. `modules` are further Python files.
        """
        self._objects |= objects or {}
        walked = ObjectDigests(objects or {})
        named = self._find(texts_in(arguments))
        sources = [file for reference in references for file in self._files_of(reference)]
        sources += [file for file in named if file.suffix == ".py"]
        sources = with_imports([*sources, *walked.modules, *modules])
        self._used_folders += map(import_folder, sources)
        named += named_in_code(walked.texts, self._folders)
        named += [file for source in sources for file in named_in_module(source, self._folders)]
        for file in named:
            self._used_folders += [Path(folder) for folder in self._folders if file.is_relative_to(folder)][:1]
        data = [asset for file in named if file.suffix not in _OUTPUT_SUFFIXES for asset in with_assets(file)]
        for file in dict.fromkeys([*sources, *data]):
            self._add_file(role, file)
        if walked.script is not None:
            self._add_file(_SCRIPT, walked.script)

    def compare(self, stored: CodeRecord | None) -> list[str]:
        """Call once the user's modules are imported. Set `changes` and return them. A new search has no `stored`."""
        self._stored = stored
        self._modules = {name: file for name, file in users_modules().items() if file in self._digests}
        self._used_folders += [_folder_of(name, file) for name, file in self._modules.items()]
        self._warn_of_old_imports()
        self._values = self._present_values()
        if stored is not None:
            compared = stored.files_of(stored.roles.keys() - {_SCRIPT})
            changed_files = [name for name in stored.files if name in compared and self._has_changed(stored, name)]
            inputs = {Path(name).name for name in stored.files if name not in changed_files}
            self._stamps = {file: stamp for file, stamp in self._stamps.items() if file.name not in inputs}
            self.changes = changed_files + self._changed_values(stored, changed_files)
        return self.changes

    def changes_text(self) -> str:
        """Such as `reward.py and robot.xml have changed`."""
        return f"{listed(self.changes)} {'has' if len(self.changes) == 1 else 'have'} changed"

    def edited_files(self) -> list[str]:
        """The Python files that have changed since this start."""
        sources = {file: digest for file, digest in self._digests.items() if file.suffix == ".py"}
        return [file.name for file, digest in sources.items() if file_digest(file) != digest]

    def tree(self, place: Path, *, has_run: bool, copy: bool = False) -> Tree:
        """The record to store under `CODE_KEY`, in a file in the folder `place`. With `copy`, the files go there too.

        `has_run` says whether this start has finished a generation. Until it has, the stored record remains true.
        """
        if self._stored is not None and self.changes and not has_run:
            return self._stored.tree()
        if has_run:
            self._drop_outputs()
        record = self._record(place)
        if self._stored is not None and not self.changes and _is_copy(record, self._stored, place):
            return self._stored.tree()  # a run on its copy still knows where the originals are
        if copy:
            self._write_copy(record, place)
        return record.tree()

    def _find(self, names: Iterable[str]) -> list[Path]:
        files = []
        for name in names:
            for folder in self._folders:
                if file := find_file(name, [folder]):
                    files.append(file)
                    if not os.path.isabs(os.path.expanduser(name)):
                        self._used_folders.append(Path(folder))
                    break
        return files

    def _files_of(self, reference: str) -> list[Path]:
        location = reference.rpartition(":")[0]
        if location.endswith(".py"):
            return self._find([location])
        is_module_name = all(part.isidentifier() for part in location.split("."))
        return module_files(location, self._folders) if is_module_name else []

    def _add_file(self, role: str, file: Path) -> None:
        if file not in self._digests:
            if len(self._digests) >= MOST_FILES:
                return
            self._digests[file] = file_digest(file) or ""
            if file.suffix != ".py":
                self._stamps[file] = _stamp(file)
            room = LARGEST_COPY - sum(map(len, self._contents.values()))
            with contextlib.suppress(OSError):
                if file.stat().st_size <= min(room, LARGEST_FILE):
                    self._contents[file] = file.read_bytes()
        self._roles.setdefault(role, []).append(file)

    def _warn_of_old_imports(self) -> None:
        discard_old_bytecode(self._modules.values())
        for name, file in self._modules.items():
            if is_edited(name) or runs_other_code(sys.modules[name], file):
                self._digests[file] = _UNKNOWN
                self._contents.pop(file, None)
                message = (
                    f"{file} has changed since this process imported it, so the old code still runs here. "
                    f"Start Python again, or call importlib.reload({name})"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _present_values(self) -> dict[str, str]:
        constants: dict[str, object] = {}
        for name, file in self._modules.items():
            if name in sys.modules:
                constants |= {f"{file.stem}.{key}": v for key, v in constants_of(sys.modules[name], file).items()}
        return ObjectDigests(self._objects | constants).digests

    def _has_changed(self, stored: CodeRecord, name: str) -> bool:
        """The project may have moved, so a file is known by the last part of its name."""
        namesakes = [digest for file, digest in self._digests.items() if file.name == Path(name).name]
        if namesakes:
            return stored.files[name] not in namesakes
        return file_digest(Path(stored.root, name)) not in (None, stored.files[name])

    def _changed_values(self, stored: CodeRecord, changed_files: list[str]) -> list[str]:
        if stored.python != _PYTHON:
            return []
        changed = [label for label, digest in stored.values.items() if self._values.get(label, digest) != digest]
        named_already = tuple(f"{Path(name).stem}." for name in changed_files)
        return list(dict.fromkeys(label.rstrip("'") for label in changed if not label.startswith(named_already)))

    def _drop_outputs(self) -> None:
        """Files are tested only once, because a later change is more likely the user's, and must be noticed."""
        being_written = open_for_writing() if self._stamps else set()
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp or os.path.realpath(file) in being_written:
                del self._digests[file]
        self._stamps = {}
        present = self._present_values()
        self._values = {label: digest for label, digest in self._values.items() if present.get(label) == digest}

    def _record(self, place: Path) -> CodeRecord:
        digests = self._digests
        values = self._values
        if self._stored is not None and not self.changes:  # what an earlier start left out stays out
            known = {Path(name).name for name in self._stored.files}
            digests = {file: digest for file, digest in digests.items() if file.name in known or file.suffix == ".py"}
            if self._stored.python == _PYTHON:
                values = {label: digest for label, digest in values.items() if label in self._stored.values}
        searched_first = [folder for folder in map(Path, self._folders) if folder in self._used_folders]
        folders = list(dict.fromkeys([*searched_first, *self._used_folders])) if digests else []
        root = Path(os.path.commonpath([*folders, *(file.parent for file in digests)] or [place]))
        names = {file: str(file.relative_to(root)) for file in digests}
        return CodeRecord(
            root=str(root),
            root_from_run=os.path.relpath(root, os.path.realpath(place)),
            folders=[str(folder.relative_to(root)) for folder in folders],
            files={names[file]: digest for file, digest in digests.items()},
            roles={role: [names[file] for file in files if file in names] for role, files in self._roles.items()},
            values=values,
            python=_PYTHON,
        )

    def _write_copy(self, record: CodeRecord, place: Path) -> None:
        copy = record.copy_in(place)
        for name in record.files:
            content = self._contents.pop(Path(record.root, name), None)
            if content is None or (copy / name).exists():
                continue
            try:
                for folder in [*record.folders, os.path.dirname(name)]:
                    (copy / folder).mkdir(parents=True, exist_ok=True)
                atomic_write(copy / name, content)
            except (OSError, EngineError) as error:  # the checkpoint matters more
                warnings.warn(f"the run keeps no copy of {name}: {error}", RuntimeWarning, stacklevel=2)


def listed(names: Sequence[str]) -> str:
    """Such as `a, b and c`, or `a, b, c, d, e and 7 more`."""
    shown = list(names[:_MOST_NAMES_SHOWN])
    if len(names) > len(shown):
        shown.append(f"{len(names) - len(shown)} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _folder_of(module_name: str, file: Path) -> Path:
    """The entry of `sys.path` that a module came from. Its packages may have no `__init__.py` to show that."""
    depth = module_name.count(".") + (file.name == "__init__.py")
    return file.parents[min(depth, len(file.parents) - 1)]


def _is_copy(record: CodeRecord, stored: CodeRecord, place: Path) -> bool:
    return Path(record.root).resolve().is_relative_to(stored.copy_in(place).resolve())


def _stamp(file: Path) -> object:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
