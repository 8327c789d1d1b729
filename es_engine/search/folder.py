"""The run folder: the checkpoints, the config, the metrics and the policy of one search."""

import filecmp
import re
import shutil
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.search import set_aside
from es_engine.search.checkpoints import CheckpointStore, shown_path
from es_engine.search.code_record import CODE_FOLDER, VERSION_DIGITS
from es_engine.search.lock import RunLock
from es_engine.storage import PARTIAL_FILES, Tree, atomic_write, load_tree, save_tree

CONFIG_FILE = "config.toml"
USERS_CONFIG_FILE = "config.original.toml"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_FILE = "checkpoint.h5"
PREVIOUS_FILE = "checkpoint.previous.h5"
POLICY_FILE = "policy.h5"
TABLE_FILE = "evaluations.csv"
JOURNAL_FILE = "evaluations.jsonl"
BEST_FILE = "best.toml"
CALLS_FOLDER = "calls"
RUNNING_MARK = ".running-"  # in the name of a call's folder until the call has ended
STDOUT_FILE = "stdout.txt"  # in the folder of a call
STDERR_FILE = "stderr.txt"
STOP_FILE = "STOP"
_SHARD_FILE = "replay-shard-{}.h5"
_CALL_NAME = re.compile(rf"\d{{6,}}({re.escape(RUNNING_MARK)}\w+)?")
_TENSORBOARD_FILES = "tensorboard/events.*.es-engine"
_CODE_VERSIONS = f"{CODE_FOLDER}/{'[0-9a-f]' * VERSION_DIGITS}"
_OUR_CONFIG = b"format_version "  # how every config.toml that the engine writes begins


def shard_file(folder: Path, index: int) -> Path:
    """Where a shard of the replay buffer is saved."""
    return folder / _SHARD_FILE.format(index)


class RunFolder(CheckpointStore):
    """Reads and writes the files of a run folder. Making one touches nothing on the disk."""

    def __init__(self, path: Path, kind: str = "checkpoint") -> None:
        self.given_name = path
        self.path = path.absolute()  # the user's code may change the current folder
        super().__init__(path / CHECKPOINT_FILE, kind, previous=path / PREVIOUS_FILE, lock=RunLock(self.path))

    @property
    def name(self) -> Path:
        """For messages."""
        return shown_path(self.given_name, self.path)

    def load_checkpoint(self, overwrite: bool = False) -> Tree | None:
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.name} is a file; --out needs a folder")
        checkpoint = super().load_checkpoint(overwrite)
        if checkpoint is None and not overwrite and (self.path / POLICY_FILE).exists():
            raise self._cannot_resume(f"{self.name} has a {POLICY_FILE} but no {CHECKPOINT_FILE}")
        return checkpoint

    def save_config(self, text: str) -> None:
        """Write config.toml. If the user had put a file of that name there, it is kept under another name."""
        path = self.path / CONFIG_FILE
        new = text.encode(errors="replace")
        old = path.read_bytes() if path.is_file() else None
        if old == new:
            return
        is_users = old is not None and not old.startswith(_OUR_CONFIG)
        atomic_write(path, new, previous=self.path / USERS_CONFIG_FILE if is_users else None)

    @property
    def journal_path(self) -> Path:
        return self.path / JOURNAL_FILE

    def call_folders(self) -> list[Path]:
        """Those that calls of a program have left, and not the user's own."""
        numbered = [path for path in self.path.glob(f"{CALLS_FOLDER}/*") if _CALL_NAME.fullmatch(path.name)]
        return [path for path in numbered if RUNNING_MARK in path.name or (path / STDERR_FILE).exists()]

    def save_policy(self, tree: Tree) -> None:
        self.check_lock()
        save_tree(self.path / POLICY_FILE, tree, kind="policy")

    def load_policy(self) -> Tree | None:
        """The tree of policy.h5, or None if it is missing or damaged."""
        try:
            return load_tree(self.path / POLICY_FILE, kind="policy")
        except UsageError:
            return None

    def copy_aside(self) -> Path:
        """A run that has not moved on since it was last copied is not copied again."""
        for earlier in self.path.glob(f"{set_aside.SET_ASIDE_FOLDER}/[0-9]*/{CHECKPOINT_FILE}"):
            if not self.is_overwriting and self._file.exists() and filecmp.cmp(earlier, self._file, shallow=False):
                return earlier.parent
        return set_aside.copy_aside(self.path, self._own_files())

    def _own_files(self) -> list[Path]:
        """What the engine wrote. Removing any number of them from the front leaves a run that resumes, or none."""
        patterns = [POLICY_FILE, PREVIOUS_FILE, CHECKPOINT_FILE, METRICS_FILE, _TENSORBOARD_FILES, _CODE_VERSIONS]
        patterns.append(_SHARD_FILE.format("[0-9]*"))
        if (self.path / JOURNAL_FILE).exists():
            patterns += [BEST_FILE, TABLE_FILE, JOURNAL_FILE]
        files = [file for pattern in patterns for file in self.path.glob(pattern)] + self.call_folders()
        config = self.path / CONFIG_FILE
        is_our_config = config.is_file() and config.read_bytes().startswith(_OUR_CONFIG)
        return [*files, config] if is_our_config else files

    def _holds_search(self) -> bool:
        return any((self.path / name).exists() for name in (CHECKPOINT_FILE, PREVIOUS_FILE, POLICY_FILE))

    def _remove_search(self) -> None:
        for path in self._own_files():
            # The config is replaced next, and a second attempt may need it. The new run may be running the copied code.
            if path.name != CONFIG_FILE and not path.is_dir():
                path.unlink()
            elif path.parent.name == CALLS_FOLDER:
                shutil.rmtree(path)

    def _bring_back(self, copy: Path) -> None:
        shutil.copytree(copy, self.path, copy_function=set_aside.copy_file, dirs_exist_ok=True)
        shutil.rmtree(copy)
        copy.parent.rmdir()

    def _prepare_folder(self) -> list[Path]:
        for partial in self.path.glob(PARTIAL_FILES):
            partial.unlink(missing_ok=True)
        files = [self.path / CONFIG_FILE, self.path / METRICS_FILE]
        return [file for file in files if not file.exists()]

    def _cannot_resume(self, problem: str) -> UsageError:
        return UsageError(f"{problem}. The run cannot resume; give --overwrite to set it aside, or another --out")

    def _cannot_create(self, error: OSError) -> UsageError:
        return UsageError(f"cannot create the run folder {self.name}: {error.strerror}; give another --out")
