"""The folder of a study or a comparison."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.search import set_aside


def create_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create the folder {folder}: {error.strerror}; give another --out") from None


def move_aside(folder: Path, names: Iterable[str]) -> None:
    """Name the settings file last, so that a kill at any point leaves a folder that resumes, or an empty one."""
    target = set_aside.first_free(folder / set_aside.SET_ASIDE_FOLDER / str(number) for number in itertools.count(1))
    try:
        target.mkdir(parents=True)
        for name in names:
            if (folder / name).exists():
                (folder / name).rename(target / name)
    except OSError as error:
        raise set_aside.cannot_set_aside(folder, error) from error
