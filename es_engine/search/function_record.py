"""What a checkpoint of `minimize` knows of `f` and `args`, so that a resume notices if they are no longer the same.

A snapshot of the user's code says whether anything has changed, and costs no call of `f`. Only then is `f` called
again, at points whose values are stored. That tells an edit that matters from one that does not.
"""

import os
import warnings
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.search.checkpoints import CheckpointStore
from es_engine.search.code_record import CODE_KEY, CodeRecord
from es_engine.search.code_snapshot import changes_since, changes_text, save_record, take_snapshot
from es_engine.search.folder import RunFolder
from es_engine.search.objective_record import ObjectiveRecord, Point
from es_engine.storage import Tree

# Keys of the checkpoint. One of release 0.1.0 lacks them, and so does a file of `Optimizer.save`.
_SAMPLE = "sample"  # an early candidate with its value, as a second point that is far from the best
_WHOLE_BATCHES = "whole_batches"
_CONSTRAINTS = "constraints"
_RELATIVE_TOLERANCE = 1e-5  # for a sum in float32 whose order has changed
_ROUNDING = 1e-14  # of the values' range, for a value near zero
_NOISE_FACTOR = 20  # times the range of four values. The stored best is a lucky one, some stds below their mean.


class _Verdict(Enum):
    """What new calls of `f` say about its values."""

    SAME = auto()
    OTHER = auto()
    UNKNOWN = auto()


class FunctionRecord(ObjectiveRecord):
    """Make it before the first call of `f`."""

    def __init__(
        self,
        given: dict[str, Any],
        args: Any,
        constraint_form: list[int],
        store: CheckpointStore,
        checkpoint: Tree | None,
    ) -> None:
        """`given` has `f` and whatever else decides its numbers, apart from `args`, by their names for messages."""
        if checkpoint is not None and checkpoint.get(_CONSTRAINTS, [0, 0]) != constraint_form:
            raise UsageError(
                f"{store.checkpoint_name} holds a search with other constraints; pass the same to resume it. "
                f"To start anew, {self.way_out}"
            )
        self._constraint_form = constraint_form
        each_argument = enumerate(args if isinstance(args, tuple) else (args,))
        objects = {f"args[{index}]": argument for index, argument in each_argument}
        objects |= given | {"the number of args": len(objects)}
        self._store = store
        self._snapshot = take_snapshot([os.getcwd()], objects=objects, arguments=args, exact=True)
        self._changes = changes_since(CodeRecord.of(checkpoint), self._snapshot)
        self._entries = {key: checkpoint[key] for key in (CODE_KEY, _SAMPLE) if checkpoint and key in checkpoint}
        self._is_new = checkpoint is None
        self._may_have_changed = bool(self._changes) or CODE_KEY not in self._entries
        self.is_outdated = self._may_have_changed or _SAMPLE not in self._entries
        # Release 0.1.0 gave a batched f whole generations, and a value's last bits may depend on its batch.
        self.has_whole_batches: bool = checkpoint is not None and checkpoint.get(_WHOLE_BATCHES, True)

    def results_hold(self, known: Point | None, evaluate: Callable[[Array], Array], is_first_generation: bool) -> bool:
        """Whether the stored results are those of this function. `known` is the best point so far, or a recorded one.

        A search on another function is refused, unless it was still in its first generation and can just begin again.
        """
        if not self._may_have_changed:
            return True
        points = [point for point in (known, self._entries.get(_SAMPLE)) if point is not None]
        verdict = _compare(points, evaluate, has_changes=bool(self._changes))
        if is_first_generation and (verdict is _Verdict.OTHER or not points):
            return False
        what = f"{changes_text(self._changes or ['f or args'])} since {self._store.checkpoint_name} was saved"
        if verdict is _Verdict.OTHER:
            subject = "f or a constraint" if any(self._constraint_form) else "f"
            raise UsageError(
                f"{what}, and {subject} no longer gives the values that it gave. "
                f"Undo the change, or start anew: {self.way_out}"
            )
        needs_warning = bool(self._changes)
        if verdict is _Verdict.SAME:  # A changed variable or data file may be as harmless as a start time.
            needs_warning = any(name.startswith("args[") or name.endswith(("()", ".py")) for name in self._changes)
            what += ", though f has its old values at the points that were tried"
        if needs_warning:
            message = (
                f"{what}. The search goes on from its old results; if they no longer hold, start anew: {self.way_out}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return True

    def entries(self, sample: Point | None) -> Tree:
        if sample is not None and self.is_outdated:
            self.is_outdated = False
            code = save_record(self._snapshot, self._store.place, copy=isinstance(self._store, RunFolder))
            self._entries = {CODE_KEY: code, _SAMPLE: sample}
        elif self._is_new and CODE_KEY not in self._entries:  # for the journal, if the first generation is killed
            self._entries = {CODE_KEY: save_record(self._snapshot, self._store.place, copy=False)}
        return self._entries | {_WHOLE_BATCHES: self.has_whole_batches, _CONSTRAINTS: self._constraint_form}


def _compare(points: list[Point], evaluate: Callable[[Array], Array], has_changes: bool) -> _Verdict:
    """Whether `f` has the stored values. A noisy one has others only after a known change, far outside its noise."""
    if not points:
        return _Verdict.UNKNOWN
    stored_numbers = [np.atleast_1d(numbers) for _, numbers in points]
    with np.errstate(invalid="ignore"):  # A constraint may be infinite.
        scales = np.nan_to_num(np.abs(stored_numbers[0] - stored_numbers[-1]), posinf=0)
        scales[scales == 0] = 1.0  # so that neither the unit of f nor an offset hides a change
        for (x, _), stored in zip(points, stored_numbers, strict=True):
            numbers = evaluate(x)
            if numbers.shape != stored.shape and not np.isnan(numbers[0]):
                return _Verdict.OTHER
            differs = ~np.isclose(numbers, stored, rtol=_RELATIVE_TOLERANCE, atol=_ROUNDING * scales)
            if differs.any():
                repeats = [numbers, evaluate(x), evaluate(x), evaluate(x)]  # two noisy counts are often equal by chance
                rows = np.array([np.broadcast_to(each, stored.shape) for each in repeats])
                is_other = _is_beyond_noise(rows[:, differs], stored[differs], has_changes)
                return _Verdict.OTHER if is_other else _Verdict.UNKNOWN
            if (np.abs(numbers - stored) > _RELATIVE_TOLERANCE * scales).any():
                return _Verdict.UNKNOWN
    return _Verdict.SAME


def _is_beyond_noise(repeats: Array, stored: Array, has_changes: bool) -> bool:
    """`repeats` has a row for each new call."""
    noise = np.ptp(repeats, axis=0)
    is_far = (np.abs(repeats[0] - stored) > _NOISE_FACTOR * noise) | np.isnan(repeats).all(axis=0)
    return bool((noise == 0).any() or (is_far.any() and has_changes))
