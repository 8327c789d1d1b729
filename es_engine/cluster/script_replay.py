"""Gives a child process what the master's script has set. script_state.py has the record that this works from.

A module is brought up to date as it is imported, so a child imports nothing that its work does not need.
"""

import functools
import importlib.util
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from es_engine.cluster.digests import Digest, attributes
from es_engine.cluster.script_state import ScriptRecord, SentVariable, names_process, parts_of
from es_engine.errors import UsageError
from es_engine.user_code import call_user_code

_MISSING = object()


class ScriptReplay:
    """An import hook. `fetch(number)` gets a large value from the master, and `warn(text)` tells the user."""

    def __init__(self, fetch: Callable[[int], bytes | None], warn: Callable[[str], None]) -> None:
        self._fetch = fetch
        self._warn = warn
        self._record = ScriptRecord([], {}, {})
        self._created: set[str] = set()  # the names of the folders and temporary files that imports have made here
        self._imports = 0  # that are under way
        self._outdated: dict[str, list[str]] = {}  # the imported modules that differ, each with its variables that do
        sys.meta_path.insert(0, self)
        warnings.filterwarnings("ignore", ".*Overriding environment")  # A module may register an id that was sent.

    def apply(self, record: ScriptRecord) -> None:
        if record.modules and not self._record.modules:
            sys.addaudithook(self._note_created)
        self._record = record
        sys.argv[:] = record.arguments
        self._outdated = {name: [] for name in record.modules if name in sys.modules}
        self._update_modules()
        self._finish()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """The import system calls this. The module comes from the file that the master has it from."""
        module = self._record.modules.get(name)
        if module is None or not os.path.isfile(module.file):
            return None
        return importlib.util.spec_from_file_location(name, module.file, loader=_Loader(name, module.file, self))

    def run_import(self, name: str, execute: Callable[[], None]) -> None:
        self._imports += 1
        try:
            execute()
            self._outdated[name] = []
            self._update_modules()
        finally:
            self._imports -= 1
        if not self._imports:
            self._finish()

    def _update_modules(self) -> None:
        """A value may need a module that is only half imported, so what fails is tried again after the next import."""
        for name in list(self._outdated):
            if self._outdated.pop(name, None) is None or name not in sys.modules:
                continue
            module = sys.modules[name]
            if failed := self._update_parts(module, attributes(module), self._record.modules[name].variables, name):
                self._outdated[name] = failed

    def _finish(self) -> None:
        self._imports += 1  # An id's class may import a module of the user's.
        try:
            self._update_registry()
        finally:
            self._imports -= 1
        names = [name for failed in self._outdated.values() for name in failed]
        self._outdated.clear()
        if names:
            self._warn(
                f"the workers' value of {', '.join(names)} differs from this program's, which cannot be sent to them, "
                "so their results may differ too. Set it when its module is imported, or start the script with mpirun"
            )

    def _update_registry(self) -> None:
        if not self._record.registry:
            return
        import gymnasium

        for name, variable in self._record.registry.items():
            if Digest(gymnasium.registry.get(name)).text != variable.digest:
                spec = self._load(variable)
                if spec is _MISSING:
                    spec = gymnasium.envs.registration.EnvSpec(name, functools.partial(_refuse, name))
                gymnasium.registry[name] = spec

    def _update_parts(
        self, owner: Any, own: dict[str, Any], variables: dict[str, SentVariable | None], path: str
    ) -> list[str]:
        """Return the names of the values that still differ."""
        failed = []
        for name, variable in variables.items():
            if variable is not None:
                failed += self._update(owner, name, own.get(name, _MISSING), variable, f"{path}.{name}")
        return failed

    def _update(self, owner: Any, name: str, own: Any, variable: SentVariable, path: str) -> list[str]:
        scalars: list[Any] = []
        digest = Digest(own, scalars.append)
        is_equal = digest.text == variable.digest and own is not _MISSING
        is_same_kind = type(own).__name__ == variable.kind
        belongs_here = self._has_own_path(scalars) or (variable.names_process and names_process(scalars))
        own_parts = parts_of(own) if is_same_kind else None
        if own_parts is not None and variable.parts is not None:
            if isinstance(own, type):
                stays = is_equal  # A class has the hash of its name.
            else:
                stays = digest.has_handle or belongs_here or variable.value is None or _has_lazy_part(variable)
            if stays:
                return self._update_parts(own, own_parts, variable.parts, path)
        if is_equal:
            is_replaced_handle = digest.has_handle and variable.is_assigned and variable.value is None
            return [path] if is_replaced_handle else []
        if belongs_here and not variable.is_assigned:
            return []
        value = self._load(variable)
        if value is _MISSING:
            # Without the variable, the user's code either makes it or fails. A simulator's state changes with use.
            is_harmless = own is _MISSING or (is_same_kind and digest.has_handle and not variable.is_assigned)
            return [] if is_harmless and not self._may_load_later(variable) else [path]
        try:
            _assign(owner, name, value)
        except (AttributeError, TypeError):
            return [path]
        return []

    def _may_load_later(self, variable: SentVariable) -> bool:
        return self._imports > 1 and variable.value is not None

    def _load(self, variable: SentVariable) -> Any:
        pickled = self._fetch(variable.value) if isinstance(variable.value, int) else variable.value
        if pickled is None:
            return _MISSING
        try:
            return call_user_code(lambda: "the import of your code", pickle.loads, pickled)
        except Exception:  # Unpickling runs the user's code.
            return _MISSING

    def _has_own_path(self, scalars: list[Any]) -> bool:
        """Two processes that were given one scratch folder would overwrite each other's files."""
        return any(not self._created.isdisjoint(each.split(os.sep)) for each in scalars if type(each) is str)

    def _note_created(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.mkdir", "tempfile.mkstemp") and self._imports and not os.path.exists(arguments[0]):
            self._created.add(os.path.basename(os.fsdecode(arguments[0]).rstrip(os.sep)))


class _Loader(SourceFileLoader):
    """Imports a module, and then has it brought up to date."""

    def __init__(self, name: str, file: str, replay: ScriptReplay) -> None:
        super().__init__(name, file)
        self._replay = replay

    def exec_module(self, module: ModuleType) -> None:
        self._replay.run_import(self.name, functools.partial(super().exec_module, module))


def _has_lazy_part(variable: SentVariable) -> bool:
    return any(part is None or _has_lazy_part(part) for part in (variable.parts or {}).values())


def _assign(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, dict):
        owner[name] = value
    elif isinstance(owner, type):
        setattr(owner, name, value)
    else:
        vars(owner)[name] = value  # also for a frozen dataclass


def _refuse(name: str, /, **_: Any) -> NoReturn:
    raise UsageError(
        f"the script registered {name} with a class or an argument that cannot be sent to a worker; "
        "register it in a module, and name it as module:id"
    )
