"""Copies of a run's folder, for a stage that is repeated while a silent worker still holds the folder's lock.

That worker may wake up at any time, or never. So both attempts go on, each in its own folder, and the first to finish
counts. Both compute the same run. If the copy wins, it takes the folder's place, and the other attempt loses its lock.
"""

import contextlib
import os
import shutil
from pathlib import Path

from es_engine.errors import EngineError
from es_engine.search.folder import CHECKPOINT_FILE, POLICY_FILE, PREVIOUS_FILE
from es_engine.search.lock import LOCK_FILE

_COPY = ".copy-"


def is_locked(run: Path) -> bool:
    return os.path.exists(run / LOCK_FILE)


def copy_run(run: Path) -> Path:
    """The checkpoints come first, so that the metrics reach at least as far. The run writes its policy file again."""
    copy = _new_name(run)
    checkpoints = [run / PREVIOUS_FILE, run / CHECKPOINT_FILE]
    try:
        copy.mkdir(parents=True)
        others = [file for file in run.glob("[!.]*") if file not in (*checkpoints, run / POLICY_FILE)]
        for file in [*checkpoints, *others]:
            with contextlib.suppress(FileNotFoundError):
                (shutil.copytree if file.is_dir() else shutil.copy)(file, copy / file.name)
    except OSError as error:
        raise EngineError(f"cannot copy {run}: {error.strerror}. The same command resumes") from error
    return copy


def adopt_copy(copy: Path, run: Path) -> None:
    """If this fails or is cut short, the run's next stage repeats some generations."""
    replaced = _new_name(run)
    with contextlib.suppress(OSError):
        run.rename(replaced)
    with contextlib.suppress(OSError):
        copy.rename(run)
    shutil.rmtree(replaced, ignore_errors=True)


def remove_copies_and_locks(parent: Path) -> None:
    """The runs are two levels below `parent`. Call with the lock of the whole held, and no stage running."""
    for copy in parent.glob(f"*/*{_COPY}*"):
        shutil.rmtree(copy, ignore_errors=True)
    for lock in parent.glob(f"*/*/{LOCK_FILE}"):
        with contextlib.suppress(OSError):
            lock.unlink()


def _new_name(run: Path) -> Path:
    return run.with_name(f"{run.name}{_COPY}{os.urandom(4).hex()}")
