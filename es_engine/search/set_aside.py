"""Keeping an earlier search, when `overwrite` replaces it or when it goes on with other code."""

import itertools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from es_engine.errors import EngineError
from es_engine.storage.atomic import atomic_path

SET_ASIDE_FOLDER = "set-aside"
"""In a run folder. Its subfolders 1, 2 and so on are complete run folders."""
_UNFINISHED = ".unfinished"


def copy_aside(folder: Path, paths: Iterable[Path]) -> Path:
    """Copy files and subfolders of `folder` to the next free number, which appears only once it is complete."""
    parent = folder / SET_ASIDE_FOLDER
    draft = parent / _UNFINISHED
    target = first_free(parent / str(number) for number in itertools.count(1))
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir(parents=True)
        for path in paths:
            copy = draft / path.relative_to(folder)
            copy.parent.mkdir(exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, copy, symlinks=True, copy_function=copy_file)
            else:
                copy_file(path, copy)
        draft.rename(target)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise cannot_set_aside(folder, error) from error
    return target


def copy_file(source: str | Path, target: str | Path) -> None:
    """The copy is on the disk when this returns, so the source may then be removed."""
    with atomic_path(Path(target)) as partial:
        shutil.copyfile(source, partial)


def first_free(paths: Iterable[Path]) -> Path:
    return next(path for path in paths if not path.exists())


def cannot_set_aside(place: Path, error: OSError) -> EngineError:
    return EngineError(f"cannot set {place} aside: {error.strerror or error}. It is as it was")


def this_job() -> str | None:
    """The batch job's id, which a requeue keeps. launch/pbs.sh gives each later job the id of its first."""
    return os.environ.get("SLURM_JOB_ID") or os.environ.get("ES_ENGINE_JOB") or None


def is_requeue_of(job: object) -> bool:
    """Whether this is the job with that id, and it has been requeued."""
    return is_requeued() and job == this_job()


def was_done_before_requeue(writer: str | None) -> bool:
    """Whether this job has been requeued, and may have begun the search that the job `writer` saved last.

    If another job saved it, this one was requeued before it came to overwrite anything.
    """
    return is_requeued() and writer in (None, this_job())


def is_requeued() -> bool:
    return any(os.environ.get(name, "0") not in ("", "0") for name in ("SLURM_RESTART_COUNT", "ES_ENGINE_REQUEUED"))
