"""The run folder: the checkpoints, the config, the metrics and the policy of one search."""

from pathlib import Path

from es_engine.errors import UsageError
from es_engine.search.checkpoints import CheckpointStore
from es_engine.search.lock import RunLock
from es_engine.storage import PARTIAL_FILES, Tree, atomic_write, load_tree, save_tree

CONFIG_FILE = "config.toml"
USERS_CONFIG_FILE = "config.original.toml"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_FILE = "checkpoint.h5"
PREVIOUS_FILE = "checkpoint.previous.h5"
POLICY_FILE = "policy.h5"
STOP_FILE = "STOP"
_OUR_CONFIG = b"format_version "  # how every config.toml that the engine writes begins


class RunFolder(CheckpointStore):
    """Reads and writes the files of a run folder. Making one touches nothing on the disk."""

    def __init__(self, path: Path, kind: str = "checkpoint") -> None:
        self.name = path  # as the user wrote it, for messages
        self.path = path.absolute()  # the user's code may change the current folder
        super().__init__(path / CHECKPOINT_FILE, kind, previous=path / PREVIOUS_FILE, lock=RunLock(self.path))

    def load_checkpoint(self) -> Tree | None:
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.name} is a file; --out needs a folder")
        checkpoint = super().load_checkpoint()
        if checkpoint is None and (self.path / POLICY_FILE).exists():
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

    def save_policy(self, tree: Tree) -> None:
        self.check_lock()
        save_tree(self.path / POLICY_FILE, tree, kind="policy")

    def load_policy(self) -> Tree | None:
        """The tree of policy.h5, or None if it is missing or damaged."""
        try:
            return load_tree(self.path / POLICY_FILE, kind="policy")
        except UsageError:
            return None

    def _prepare_folder(self) -> list[Path]:
        for partial in self.path.glob(PARTIAL_FILES):
            partial.unlink(missing_ok=True)
        files = [self.path / CONFIG_FILE, self.path / METRICS_FILE]
        return [file for file in files if not file.exists()]

    def _cannot_resume(self, problem: str) -> UsageError:
        return UsageError(f"{problem}. The run cannot resume; give another --out, or remove the folder")

    def _cannot_create(self, error: OSError) -> UsageError:
        return UsageError(f"cannot create the run folder {self.name}: {error.strerror}; give another --out")
