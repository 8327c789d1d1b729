"""What a checkpoint says about the user's code that produced it, and where that code is today."""

import dataclasses
import os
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
    """Hashes of the user's files and objects."""

    searched: list[str]  # the folders in which the search looked for relative names
    root: str  # the innermost folder that holds all the files
    root_from_run: str  # the same folder, relative to the run's, which holds if the two are moved together
    folders: list[str]  # under the root: where the files were found
    files: dict[str, str]  # the hash of each, by its path under the root
    values: dict[str, str]  # the hashes of a script's objects and of the modules' constants, by their names
    python: str  # the version, on which the hash of a function object depends
    version: str  # names the run's copy of the files

    @classmethod
    def of(cls, file: Tree | None) -> "CodeRecord | None":
        """The record in the tree of a checkpoint or a policy file, if it has one."""
        if file is None or CODE_KEY not in file:
            return None
        return cls(**{field.name: file[CODE_KEY][field.name] for field in dataclasses.fields(cls)})

    def copy_in(self, run_folder: Path) -> Path:
        """The folder that stands for `root` in the run's copy of the files."""
        return run_folder / CODE_FOLDER / self.version

    def root_beside(self, run_folder: Path) -> Path:
        """Where `root` is if it has moved with the run."""
        return Path(os.path.normpath(run_folder.resolve() / self.root_from_run))

    def is_complete_in(self, root: Path) -> bool:
        return all(os.path.isfile(root / name) for name in self.files)

    def edited_in(self, root: Path) -> list[str]:
        """The files that exist under another root, but with other contents."""
        return [name for name, digest in self.files.items() if file_digest(root / name) not in (None, digest)]


def file_digest(file: Path) -> str | None:
    """None if there is no such file."""
    if not os.path.isfile(file):
        return None
    return source_digest(file) if file.suffix == ".py" else data_digest(file)
