"""A child's side. A module is brought up to date once it is imported, so a child imports only what it needs."""

import functools
import importlib.util
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from es_engine.cluster.script.own_names import OwnNames
from es_engine.cluster.script.record import MastersValue, ScriptRecord, hashes_of, parts_of
from es_engine.digests import digests_of
from es_engine.errors import UsageError
from es_engine.user_code import call_user_code
from es_engine.user_modules import syntax_of

_MISSING = object()
_PLAIN_KINDS = ("bool", "int", "str", "PosixPath")


class ScriptReplay:
    """An import hook. `fetch(number)` gets a pickled value from the master, and `warn(text)` tells the user."""

    def __init__(self, record: ScriptRecord, fetch: Callable[[int], bytes | None], warn: Callable[[str], None]) -> None:
        self._record = record
        self._fetch = fetch
        self._warn = warn
        self._imports = 0  # that are under way
        self._imported: list[str] = []  # and not yet up to date
        self._equal: dict[int, Any] = {}  # by the master's number, as many modules may import one value
        self._unread = dict(record.files)
        self._names = OwnNames(record.chosen)

    def start(self) -> None:
        sys.argv[:] = self._record.arguments
        sys.meta_path.insert(0, self)
        warnings.filterwarnings("ignore", ".*Overriding environment")  # A module may register an id that was sent.
        self._update_registry()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """The import system calls this. The module comes from the file that the master has it from."""
        file = self._record.files.get(name)
        if file is None or not os.path.isfile(file):
            return None
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file, self))

    def run_import(self, name: str, execute: Callable[[], None]) -> None:
        """Updates wait for the outermost import, because a value may need a module that is only half imported."""
        self._imports += 1
        try:
            execute()
            self._imported.append(name)
            if self._imports == 1:
                self._update_registry()
                while self._imported:
                    self._update_module(self._imported.pop(0))
        finally:
            self._imports -= 1

    def _update_registry(self) -> None:
        for name, masters in self._record.registry.items():
            gymnasium = importlib.import_module("gymnasium")
            if hashes_of(gymnasium.registry.get(name)) != masters.hashes:
                spec = self._load(masters)
                if spec is _MISSING:
                    spec = gymnasium.envs.registration.EnvSpec(name, functools.partial(_refuse, name))
                gymnasium.registry[name] = spec

    def _update_module(self, name: str) -> None:
        for key, masters in self._record.variables[name].items():
            is_submodule = masters.kind == "module" and f"{name}.{key}" in self._record.files
            if not is_submodule:
                self._update(sys.modules[name], key, masters, name, key)

    def _update(self, owner: Any, name: str, masters: MastersValue, module: str, label: str) -> None:
        own = (owner if type(owner) is dict else vars(owner)).get(name, _MISSING)
        if own is not _MISSING and self._equal.get(masters.number, _MISSING) is own:
            return
        is_equal = own is not _MISSING and hashes_of(own) == masters.hashes
        if is_equal:
            self._equal[masters.number] = own
        else:
            self._read_sources(module, type(own).__module__)
        if self._is_updated_in_parts(own, masters, is_equal):
            for key, part in masters.parts.items():
                self._update(own, key, part, module, f"{label}.{key}")
        elif not is_equal and not self._is_own(name, own, masters):
            value = self._load(masters)
            if value is not _MISSING:
                _assign(owner, name, value)
            elif own is not _MISSING and name not in self._names.set_by_functions - self._names.chosen:
                self._warn(
                    f"the workers' {module}.{label} differs from this program's, which cannot be sent to them, so "
                    "their results may differ too. Set it when its module is imported, or start the script with mpirun"
                )

    def _read_sources(self, *modules: str) -> None:
        for module in modules:
            if file := self._unread.pop(module, None):
                self._names.read(syntax_of(Path(file)))

    def _is_updated_in_parts(self, own: Any, masters: MastersValue, is_equal: bool) -> bool:
        """A class stays, and so does an object that holds something of this process."""
        if issubclass(type(own), type):
            return is_equal  # It has the hash of its name.
        if is_equal or not masters.parts or type(own).__name__ != masters.kind:
            return False
        has_own_part = any(self._is_own(key, parts_of(own).get(key), part) for key, part in masters.parts.items())
        return has_own_part or digests_of({"": own}).has_handle

    def _is_own(self, name: str, own: Any, masters: MastersValue) -> bool:
        names = self._names
        if name in names.per_process and masters.kind in _PLAIN_KINDS:
            return True
        is_unset = own is _MISSING or own is None or (type(own) in (bool, int) and own <= 0)
        is_chosen = not names.chosen.isdisjoint([name, *masters.parts])
        # A flag or a whole number may stand for a simulator that only the master has started. Other data is sent.
        may_be_handle = any(value.kind in ("bool", "int") for value in [masters, *masters.parts.values()])
        return name in names.first_use and is_unset and may_be_handle and not is_chosen

    def _load(self, masters: MastersValue) -> Any:
        pickled = self._fetch(masters.number)
        if pickled is None:
            return _MISSING
        try:
            return call_user_code(lambda: "the import of your code", pickle.loads, pickled)
        except Exception:  # Unpickling runs the user's code.
            return _MISSING


class _Loader(SourceFileLoader):
    """Imports a module, and then has it brought up to date."""

    def __init__(self, name: str, file: str, replay: ScriptReplay) -> None:
        super().__init__(name, file)
        self._replay = replay

    def exec_module(self, module: ModuleType) -> None:
        self._replay.run_import(self.name, functools.partial(super().exec_module, module))


def _assign(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, type):
        type.__setattr__(owner, name, value)
    else:
        (owner if type(owner) is dict else vars(owner))[name] = value  # also for a frozen dataclass


def _refuse(name: str, /, **_: Any) -> NoReturn:
    raise UsageError(
        f"the script registered {name} with a class or an argument that cannot be sent to a worker; "
        "register it in a module, and name it as module:id"
    )
