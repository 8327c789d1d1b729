"""The files of a run folder."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.search.lock import RunLock
from es_engine.storage import DamagedFileError, Tree, atomic_write, load_tree, save_tree

CONFIG_FILE = "config.toml"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_FILE = "checkpoint.h5"
PREVIOUS_FILE = "checkpoint.previous.h5"
POLICY_FILE = "policy.h5"
STOP_FILE = "STOP"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.name = path  # as the user wrote it
        self.path = path.absolute()  # an environment may change the current folder
        self._created: list[Path] = []
        self._damaged = False
        self._claim = RunLock(self.path)
        self._found = self._checkpoint_stamp()

    def load_checkpoint(self) -> Tree | None:
        """The newest sound checkpoint, or None if the folder holds no run."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.name} is a file; --out needs a folder")
        damage = []
        for name in (CHECKPOINT_FILE, PREVIOUS_FILE):
            if (self.path / name).exists():
                try:
                    tree = load_tree(self.name / name, kind="checkpoint")
                except DamagedFileError as error:
                    damage.append(str(error))
                    continue
                if damage:
                    self._damaged = True
                    warnings.warn(f"{damage[0]}. Resuming from the checkpoint before it", RuntimeWarning, stacklevel=2)
                return tree
        if damage or (self.path / POLICY_FILE).exists():
            problem = "; ".join(damage) or f"{self.name} has a {POLICY_FILE} but no {CHECKPOINT_FILE}"
            raise UsageError(f"{problem}. The run cannot resume; give another --out, or remove the folder")
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and keep other jobs out. A run refused before its first checkpoint leaves nothing."""
        folders = self._create()
        try:
            with self._claim:
                if self._checkpoint_stamp() != self._found:
                    raise UsageError(f"another job wrote to {self.name} as this one started; give the command again")
                for part in self.path.glob(".*.part"):  # of a write that was killed
                    part.unlink(missing_ok=True)
                files = [self.path / name for name in (CONFIG_FILE, METRICS_FILE) if not (self.path / name).exists()]
                self._created = files + folders
                yield
        except UsageError:  # some faults of an environment show only in its first episode
            self._discard()
            raise

    def check_lock(self) -> None:
        self._claim.check()

    def _checkpoint_stamp(self) -> int | None:
        with contextlib.suppress(OSError):
            return (self.path / CHECKPOINT_FILE).stat().st_mtime_ns
        return None

    def _create(self) -> list[Path]:
        missing = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot create the run folder {self.name}: {error.strerror}; give another --out"
            ) from None
        return missing

    def _discard(self) -> None:
        for path in self._created:
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()

    def save_config(self, content: str) -> None:
        """A file there that we did not write is kept under another name."""
        path, text = self.path / CONFIG_FILE, content.encode(errors="replace")
        old = path.read_bytes() if path.is_file() else None
        if old != text:
            foreign = old is not None and not old.startswith(text.partition(b"=")[0])
            atomic_write(path, text, previous=self.path / "config.original.toml" if foreign else None)

    def save_checkpoint(self, tree: Tree) -> None:
        self.check_lock()
        previous = None if self._damaged else self.path / PREVIOUS_FILE  # a damaged file must not replace a sound one
        save_tree(self.path / CHECKPOINT_FILE, tree, kind="checkpoint", previous=previous)
        self._damaged, self._created = False, []

    def save_policy(self, tree: Tree) -> None:
        self.check_lock()
        save_tree(self.path / POLICY_FILE, tree, kind="policy")

    def load_policy(self) -> Tree | None:
        """The tree of policy.h5, if it is there and sound."""
        with contextlib.suppress(UsageError):
            return load_tree(self.path / POLICY_FILE, kind="policy")
        return None
