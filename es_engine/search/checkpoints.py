"""A search's checkpoint file, with its lock and, in a run folder, the checkpoint before it."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.search import set_aside
from es_engine.search.lock import RunLock
from es_engine.storage import DamagedFileError, Tree, load_tree, save_tree

_JOB_KEY = "job"  # the batch job that wrote the checkpoint


def is_from_before_requeue(checkpoint: Tree) -> bool:
    """Whether this very job may have written the checkpoint, and has been requeued since."""
    return set_aside.was_done_before_requeue(checkpoint.get(_JOB_KEY))


def shown_path(name: Path, path: Path) -> Path:
    """`name` is as the user wrote it, and `path` absolute. The name is no use once the current folder has changed."""
    return name if os.path.realpath(path) == _real_path(name) else path


def _real_path(name: Path) -> str | None:
    try:
        return os.path.realpath(name)
    except FileNotFoundError:  # the current folder has been removed
        return None


class CheckpointStore:
    """Reads and writes one search's checkpoint, and keeps other jobs away from it.

    `minimize(checkpoint=...)` uses it as it is. `RunFolder` adds the other files of a run.
    """

    def __init__(self, file: Path, kind: str, *, previous: Path | None = None, lock: RunLock | None = None) -> None:
        """`kind` is that of the stored tree. Each checkpoint moves the one before it to `previous`, if given."""
        self._name = file
        self._file = file.absolute()  # the user's code may change the current folder
        self._previous = None if previous is None else previous.absolute()
        self._kind = kind
        self._lock = lock or RunLock(self._file, is_file=True)
        self._is_damaged = False
        self._first_modified = self._modified()
        self._created: list[Path] = []  # what to remove if the search is refused before its first checkpoint
        self.place = self._file.parent
        self.is_overwriting = False
        self.replaced: Path | None = None  # where `overwrite` has put the earlier search

    @property
    def checkpoint_name(self) -> Path:
        """For messages."""
        return shown_path(self._name, self._file)

    @property
    def journal_path(self) -> Path:
        return self._file.with_name(f"{self._file.name}.evaluations.jsonl")

    def load_checkpoint(self, overwrite: bool = False) -> Tree | None:
        """The newest intact checkpoint, or None if there is none yet.

        With `overwrite` it is None too, and `locked` sets the present search aside. A requeued job does that only once.
        """
        if not overwrite:
            return self._newest_intact()
        checkpoint = self._newest_intact() if set_aside.is_requeued() else None
        if checkpoint is not None and is_from_before_requeue(checkpoint):
            return checkpoint
        self.is_overwriting = True
        return None

    def _newest_intact(self) -> Tree | None:
        damage = []
        for file in (self._file, self._previous):
            if file is None or not file.exists():
                continue
            try:
                tree = load_tree(self.checkpoint_name.with_name(file.name), kind=self._kind)
            except DamagedFileError as error:
                damage.append(str(error))
                continue
            if damage:
                self._is_damaged = True
                warnings.warn(f"{damage[0]}. Resuming from the checkpoint before it", RuntimeWarning, stacklevel=2)
            return tree
        if damage:
            raise self._cannot_resume("; ".join(damage))
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and take the lock. A search that is refused before its first checkpoint leaves nothing."""
        new_folders = self._create_folder()
        try:
            with self._lock:
                if self._modified() != self._first_modified:
                    raise UsageError(
                        f"another job wrote to {self.checkpoint_name} as this one started; give the command again"
                    )
                with self._replacing():
                    self._created = self._prepare_folder() + new_folders
                    yield
        except UsageError:  # some faults of an environment show only in its first episode
            self._remove_created()
            raise

    def check_lock(self) -> None:
        self._lock.check()

    def save_checkpoint(self, tree: Tree) -> None:
        self.check_lock()
        previous = None if self._is_damaged else self._previous  # a damaged file must not replace an intact one
        if job := set_aside.this_job():
            tree = tree | {_JOB_KEY: job}
        save_tree(self._file, tree, kind=self._kind, previous=previous)
        self._is_damaged = False
        self._created = []

    def remove_checkpoint(self) -> None:
        """For a search that has nothing worth a resume. Call with the lock held."""
        for file in (self._previous, self._file):
            if file is not None:
                file.unlink(missing_ok=True)

    def copy_aside(self) -> Path:
        """Keep the search as it stands, and return where. Call with the lock held."""
        names = (f"{self._file.stem}.{set_aside.SET_ASIDE_FOLDER}-{n}{self._file.suffix}" for n in itertools.count(1))
        target = set_aside.first_free(map(self._file.with_name, names))
        try:
            set_aside.copy_file(self._file, target)
        except OSError as error:
            raise set_aside.cannot_set_aside(self.checkpoint_name, error) from error
        return target

    @contextlib.contextmanager
    def _replacing(self) -> Iterator[None]:
        """Set the earlier search aside. It comes back if the new one is refused before its first checkpoint."""
        if self.is_overwriting and self._holds_search():
            self.replaced = self.copy_aside()
            self._remove_search()
        try:
            yield
        except UsageError:
            if self.replaced is not None and not self._file.exists():
                self._created = []
                with contextlib.suppress(OSError):
                    self._bring_back(self.replaced)
            raise

    def _holds_search(self) -> bool:
        return self._file.is_file()

    def _remove_search(self) -> None:
        self._file.unlink()

    def _bring_back(self, copy: Path) -> None:
        copy.rename(self._file)

    def _prepare_folder(self) -> list[Path]:
        """Called once the lock is held. Return the files that this search is about to create."""
        return []

    def _cannot_resume(self, problem: str) -> UsageError:
        return UsageError(f"{problem}. The search cannot resume; give another checkpoint path, or remove the file")

    def _cannot_create(self, error: OSError) -> UsageError:
        return UsageError(f"cannot make a folder for the checkpoint {self.checkpoint_name}: {error.strerror}")

    def _modified(self) -> int | None:
        try:
            return self._file.stat().st_mtime_ns
        except OSError:
            return None

    def _create_folder(self) -> list[Path]:
        """Return the folders that did not exist, innermost first."""
        missing = [folder for folder in self._file.parents if not folder.exists()]
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._cannot_create(error) from None
        return missing

    def _remove_created(self) -> None:
        for path in self._created:
            with contextlib.suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                else:
                    path.unlink()
