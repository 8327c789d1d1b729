"""A study's record of the user's code, and of the batch job that began it."""

import json
import warnings
from pathlib import Path

from es_engine.search import set_aside
from es_engine.search.code_record import CODE_KEY, CodeRecord
from es_engine.search.code_snapshot import CodeSnapshot, changes_since, changes_text, save_record
from es_engine.storage import Tree, atomic_write

CODE_FILE = "code.json"
_JOB_KEY = "job"  # the batch job that began the study


def compare_code(folder: Path, code: CodeSnapshot) -> None:
    """Warn if the code is not that with which the study began. A study without a record gets one."""
    stored = CodeRecord.of(_load(folder))
    if stored is None:
        save_code(folder, code)
    elif changes := changes_since(stored, code):
        message = (
            f"{changes_text(changes)} since the study in {folder} began. Its earlier trials keep their scores, which "
            "may no longer hold. To search from the start, give --overwrite (overwrite=True) or another --out"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def save_code(folder: Path, code: CodeSnapshot) -> None:
    """The record leaves out the files and variables that running the environment has changed so far."""
    tree = {CODE_KEY: save_record(code, folder.absolute(), copy=True), _JOB_KEY: set_aside.this_job()}
    atomic_write(folder / CODE_FILE, json.dumps(tree).encode())


def drop_outputs(folder: Path, code: CodeSnapshot) -> None:
    """Call after the first trial. The record of other code stays as it is."""
    if not changes_since(CodeRecord.of(_load(folder)), code):
        save_code(folder, code)


def was_begun_by_this_job(folder: Path) -> bool:
    """A job that is requeued must resume the study that it has overwritten."""
    stored = _load(folder)
    return stored is not None and set_aside.is_requeue_of(stored.get(_JOB_KEY))


def _load(folder: Path) -> Tree | None:
    try:
        tree: Tree = json.loads((folder / CODE_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    return tree
