"""A run's record of the user's code, and its warnings about an edit. An edit is never refused: it may fix a crash."""

import warnings
from pathlib import Path

from es_engine.search.code_record import CODE_KEY, CodeRecord, file_digest
from es_engine.search.code_snapshot import changes_text, listed, save_record
from es_engine.storage import Tree
from es_engine.training.preparation import Prepared


class CodeEdits:
    """Follows the user's code through one start of a run."""

    def __init__(self, prepared: Prepared) -> None:
        self.names = prepared.changes  # of the files and objects that have changed since the checkpoint
        self._prepared = prepared
        self._folder = prepared.folder
        self._record: Tree | None = None if prepared.checkpoint is None else prepared.checkpoint.get(CODE_KEY)
        self._needs_record = self._record is None or bool(self.names)
        self._checked_replacements = 0

    def entries(self) -> Tree:
        """For a checkpoint or a policy file."""
        return {} if self._record is None else {CODE_KEY: self._record}

    def record(self) -> None:
        """Make today's code the run's own, and copy it. Call this once a generation has run on it."""
        if self._needs_record:
            self._record = save_record(self._prepared.code, self._folder.path, copy=True)
            self._needs_record = False

    def set_aside_and_warn(self, generation: int) -> None:
        """For a run that goes on with changed code."""
        kept = self._shown(self._folder.copy_aside())
        self._warn(
            f"The run goes on with the changed code, so its returns before and after generation {generation:,} "
            f"may not be comparable. The run as it was, with its files, is in {kept}"
        )

    def warn_of_finished_run(self) -> None:
        record = CodeRecord.of(self._prepared.checkpoint)
        assert record is not None
        copy = record.copy_in(self._folder.path)
        restore = f". To undo the change, restore your files from {self._shown(copy)}" if copy.is_dir() else ""
        self._warn(f"Its policy was trained on the earlier code, and nothing is trained now{restore}")

    def check_replaced_workers(self, replacements: int) -> None:
        """A new worker imports the files as they are now. `replacements` is the pool's count so far."""
        if replacements == self._checked_replacements:
            return
        self._checked_replacements = replacements
        digests = self._prepared.code.digests
        edited = [file.name for file in digests if file.suffix == ".py" and file_digest(file) != digests[file]]
        if edited:
            message = (
                f"{listed(edited)} changed during this run, and a worker that was replaced may run the new code while "
                "the others run the old. Stop the run and resume it, to have one version on all"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _warn(self, consequence: str) -> None:
        message = (
            f"{changes_text(self.names)} since {self._folder.name} was saved. {consequence}. "
            "To train from the start, give --overwrite (overwrite=True) or another --out"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _shown(self, path: Path) -> Path:
        return self._folder.name / path.relative_to(self._folder.path)
