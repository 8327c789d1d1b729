"""What a checkpoint of `minimize` knows of `f` and `args`, so that a resume notices if they are no longer the same.

Hashes say whether anything may have changed, and cost no call of `f`. Only then is `f` called again, at points whose
values are stored. That tells an edit that matters from one that does not.

`take_snapshot` names the user's edits. It does not look into a library's objects, such as a sparse matrix, nor at most
values that a script sets in a module. So the hashes that MPI ranks compare are stored too, as a reason to call `f`.
"""

import math
import os
import sys
import time
import warnings
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import hashes_of
from es_engine.errors import UsageError
from es_engine.search.checkpoints import CheckpointStore
from es_engine.search.code_record import CODE_KEY, CodeRecord
from es_engine.search.code_snapshot import changes_since, listed, save_record, take_snapshot
from es_engine.search.data_files import data_digest, find_file
from es_engine.search.folder import RunFolder
from es_engine.storage import Tree

_KEY = "function"  # in the checkpoint. One of release 0.1.0 lacks it, and so does a file of `Optimizer.save`.
_GIVEN = {"f", "args", "the code of f", "the code of args"}  # Any other variable may be as harmless as a start time.
_FILE = "the file "
_MOST_TEXTS = 2000  # that are tried as the names of files
_TIME_BETWEEN_HASHES = 20  # times what they took
_RELATIVE_TOLERANCE = 1e-5  # for a sum in float32 whose order has changed
_ABSOLUTE_TOLERANCE = 1e-14
_NOISE_FACTOR = 20  # times the range of four values. The stored best is a lucky one, some stds below their mean.
_WAY_OUT = "pass overwrite=True to start anew, or another checkpoint path or out folder"

Point = tuple[Array, float]  # a candidate, and its value


class _Verdict(Enum):
    """What new calls of `f` say about its values."""

    SAME = auto()
    OTHER = auto()
    UNKNOWN = auto()


class FunctionRecord:
    """Make it before the first call of `f`."""

    def __init__(self, f: Callable[..., Any], args: Any, store: CheckpointStore, checkpoint: Tree | None) -> None:
        self._arguments = {"f": f, "args": args}
        self._store = store
        self._checkpoint = checkpoint or {}
        self._stored: Tree = self._checkpoint.get(_KEY, {})
        self._is_confirmed = checkpoint is None
        self._folders = [os.getcwd()]
        self._code = take_snapshot(self._folders, objects=self._arguments, arguments=args)
        self._changes = changes_since(CodeRecord.of(checkpoint), self._code)
        self._code_tree = self._checkpoint.get(CODE_KEY)
        self._needs_code_record = self._code_tree is None or bool(self._changes)
        self._at_start = self._hashes()
        self._latest = self._at_start
        self._next_hashes = 0.0
        # Release 0.1.0 gave a batched f whole generations, and a value's last bits may depend on its batch.
        self.has_whole_batches: bool = checkpoint is not None and self._stored.get("whole_batches", True)

    def confirm(self, best: Point | None, evaluate: Callable[[Array], float]) -> None:
        """Refuse to resume a search on another function. `best` is its best point so far."""
        is_comparable = self._stored.get("python") == sys.implementation.cache_tag
        changed = self._changed() if is_comparable else []
        if changed or self._changes or not is_comparable:
            steady = [name for name in changed if name not in self._stored["varying"]]
            points = [point for point in (best, self._stored.get("sample")) if point is not None]
            verdict = _compare(points, evaluate, measures_noise=bool(self._changes or steady))
            self._report(verdict, changed, steady)
        self._is_confirmed = True

    def entries(self, sample: Point | None, is_last: bool) -> Tree:
        """For the checkpoint. `sample` is an early candidate of this start, or None if `f` has not run yet."""
        if not self._is_confirmed:
            return {key: self._checkpoint[key] for key in (_KEY, CODE_KEY) if key in self._checkpoint}
        has_run = sample is not None
        began = time.monotonic()
        if has_run and (is_last or began >= self._next_hashes):
            self._latest = self._hashes()
            self._next_hashes = began + _TIME_BETWEEN_HASHES * (time.monotonic() - began)
        varying = {name for name, text in self._latest.items() if text != self._at_start.get(name)}
        varying.update(self._stored.get("varying", []))
        first_values = {name: text for name, text in self._stored.get("at_start", {}).items() if name in varying}
        record = {
            "python": sys.implementation.cache_tag,  # Another version has other bytecode.
            "at_start": self._at_start | first_values,
            "latest": self._latest,
            "varying": sorted(varying),  # counters, caches and logs
            "sample": self._stored.get("sample") or sample,  # a second point, which is far from the best
            "whole_batches": self.has_whole_batches,
        }
        if has_run and self._needs_code_record:
            self._code_tree = save_record(self._code, self._store.place, copy=isinstance(self._store, RunFolder))
            self._needs_code_record = False
        return {_KEY: record} if self._code_tree is None else {_KEY: record, CODE_KEY: self._code_tree}

    def _report(self, verdict: _Verdict, changed: list[str], steady: list[str]) -> None:
        edits = self._changes
        names = listed(edits or steady or changed or ["f or args"])
        what = f"{names} changed since the search in {self._store.checkpoint_name} was saved"
        if verdict is _Verdict.OTHER and (edits or steady or not changed):
            raise UsageError(f"{what}, and f no longer gives the values that it gave. Undo the change, or {_WAY_OUT}")
        if verdict is _Verdict.SAME:
            needs_warning = bool(edits) and not _GIVEN.isdisjoint(steady)
            what += ", though f has its old values at the points that were tried"
        else:
            needs_warning = bool(edits) or verdict is _Verdict.OTHER
        if needs_warning:
            message = f"{what}. The search goes on from its old results; if they no longer hold, {_WAY_OUT}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _changed(self) -> list[str]:
        """A counter is as it was at the start if the script is run again, and as it was left if only the call is."""
        at_start = self._stored["at_start"]
        latest = self._stored["latest"]
        logs = [name for name in self._stored["varying"] if name.startswith(_FILE)]
        shared = [name for name in self._at_start if name in at_start and name not in logs]
        return [name for name in shared if self._at_start[name] not in (at_start[name], latest.get(name))]

    def _hashes(self) -> dict[str, str]:
        """Also of the environment variables and the files, of whatever kind, that the code or its data name."""
        hashes: dict[str, str] = {}
        scalars: list[Any] = []
        for name, value in self._arguments.items():
            hashes |= hashes_of(name, value, scalars.append)
        texts = list(dict.fromkeys(each for each in scalars if type(each) is str and each.isprintable()))
        for text in texts[:_MOST_TEXTS]:
            if text in os.environ:
                hashes |= hashes_of(f"${text}", os.environ[text])
            if file := find_file(text, self._folders):
                hashes[_FILE + text] = data_digest(file)
        return hashes


def _compare(points: list[Point], evaluate: Callable[[Array], float], measures_noise: bool) -> _Verdict:
    """Whether `f` still has the stored values. A noisy one has others only if they are far outside its noise."""
    for x, stored in points:
        values = [evaluate(x)]
        if math.isclose(values[0], stored, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE):
            continue
        values.append(evaluate(x))
        if values[0] == values[1]:
            return _Verdict.OTHER
        if not measures_noise:
            return _Verdict.UNKNOWN
        values += [evaluate(x), evaluate(x)]
        is_far = abs(values[0] - stored) > _NOISE_FACTOR * float(np.ptp(values))
        return _Verdict.OTHER if is_far or np.isnan(values).all() else _Verdict.UNKNOWN
    return _Verdict.SAME if points else _Verdict.UNKNOWN
