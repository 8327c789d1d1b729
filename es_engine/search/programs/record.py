"""What a checkpoint knows of a program. A resume makes no call to find out whether it has changed."""

import warnings
from collections.abc import Callable

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.search.checkpoints import CheckpointStore
from es_engine.search.code_record import file_digest
from es_engine.search.objective_record import ObjectiveRecord, Point
from es_engine.search.programs.program import OutsideProgram
from es_engine.storage import Tree

_SETTINGS = "program"  # keys of the checkpoint
_FILES = "program_files"


class ProgramRecord(ObjectiveRecord):
    """Other settings are refused. An edited file gives a warning, as the edit may be the fix of a crash."""

    way_out = "give --overwrite, or another --out"

    def __init__(self, program: OutsideProgram, store: CheckpointStore, checkpoint: Tree | None) -> None:
        self._name = store.checkpoint_name
        self._checkpoint = checkpoint or {}
        self._settings = {
            "command": program.words,
            "templates": sorted(program.inputs),
            "result": program.result,
            "result_label": program.result_label,
            "constraints": program.constraints,
        }
        self._files = {name: file_digest(path) for name, path in program.files.items()}

    def results_hold(self, known: Point | None, evaluate: Callable[[Array], Array], is_first_generation: bool) -> bool:
        stored = self._checkpoint.get(_SETTINGS, {})
        settings = [name for name, value in self._settings.items() if stored.get(name, ()) != value]
        stored_files = self._checkpoint.get(_FILES, {})
        files = [name for name, digest in self._files.items() if stored_files.get(name, digest) != digest]
        if is_first_generation and known is None:  # No call has succeeded yet.
            return not settings and not files
        if settings:
            raise UsageError(
                f"{self._name} holds a search with another {', '.join(settings)}. Undo the change to resume it. "
                f"To start anew, {self.way_out}"
            )
        if files:
            message = (
                f"{', '.join(files)} changed since {self._name} was saved. The search goes on from its old results; "
                f"if they no longer hold, {self.way_out}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return True

    def entries(self, sample: Point | None) -> Tree:
        return {_SETTINGS: self._settings, _FILES: self._files}
