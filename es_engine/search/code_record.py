"""What a checkpoint says about the user's code that produced it, and where that code is today."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from es_engine.search.data_files import data_digest
from es_engine.storage import Tree
from es_engine.user_modules import source_digest

CODE_KEY = "code"
"""The record's key in a checkpoint or a policy file. A file of release 0.1.0 does not have this key."""
CODE_FOLDER = "code"
"""In a run folder. It has a subfolder for each version of the user's files, which never changes once it is written."""
VERSION_DIGITS = 8


@dataclass(frozen=True)
class CodeRecord:
    """Hashes of the user's files and objects. Files and folders are named relative to `root`."""

    root: str
    root_from_run: str  # the same folder, relative to the run's, which holds if the two are moved together
    folders: list[str]  # in which relative names and modules were found
    files: dict[str, str]
    roles: dict[str, list[str]]  # the files that each setting, such as "env", needs
    values: dict[str, str]  # of the objects that a script passed, and of the modules' constants
    python: str  # the version, on which the hash of a function object depends

    @classmethod
    def of(cls, file: Tree | None) -> "CodeRecord | None":
        """The record in the tree of a checkpoint or a policy file, if it has one."""
        if file is None or CODE_KEY not in file:
            return None
        return cls(**{field.name: file[CODE_KEY][field.name] for field in dataclasses.fields(cls)})

    def tree(self) -> Tree:
        return dataclasses.asdict(self)

    def copy_in(self, run_folder: Path) -> Path:
        """The folder that stands for `root` in the run's copy of the files."""
        version = hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()
        return run_folder / CODE_FOLDER / version[:VERSION_DIGITS]

    def root_beside(self, run_folder: Path) -> Path:
        """Where `root` is if it has moved with the run."""
        return Path(os.path.normpath(run_folder.resolve() / self.root_from_run))

    def files_of(self, roles: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(name for role in roles for name in self.roles.get(role, [])))

    def differing(self, root: Path, names: Iterable[str]) -> list[str]:
        """Those of the files that are missing under another root, or have changed there."""
        return [name for name in names if file_digest(root / name) != self.files[name]]


def file_digest(file: Path) -> str | None:
    """None if there is no such file."""
    if not os.path.isfile(file):
        return None
    return source_digest(file) if file.suffix == ".py" else data_digest(file)
