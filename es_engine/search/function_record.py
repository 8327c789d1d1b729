"""What a checkpoint of `minimize` knows of `f` and `args`, so that a resume notices if they are no longer the same.

Hashes say whether anything may have changed, and cost no call of `f`. Only then is `f` called again, at points whose
values are stored. That tells an edit that matters from one that does not.
"""

import contextlib
import math
import os
import sys
import time
import warnings
import zlib
from collections.abc import Callable
from enum import Enum, auto
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import hashes_of, is_users_module
from es_engine.errors import UsageError
from es_engine.storage import Tree

_KEY = "function"  # in the checkpoint. One of release 0.1.0 lacks it, and so does a file of `Optimizer.save`.
_FILE = "the file "
_GIVEN = ("f", "args", "the code of f", "the code of args")  # Anything else may be as harmless as a start time.
_MOST_TEXTS = 2000  # that are tried as the names of files
_LARGEST_FILE = 1 << 26  # bytes. A larger file is known by its size and its time.
_TIME_BETWEEN_HASHES = 20  # times what they took
_RELATIVE_TOLERANCE = 1e-5  # for a sum in float32 whose order has changed
_ABSOLUTE_TOLERANCE = 1e-14
_NOISE_FACTOR = 20  # times the range of four values. The stored best is a lucky one, some stds below their mean.

Point = tuple[Array, float]  # a candidate, and its value


class FunctionRecord:
    """Make it before the first call of `f`."""

    def __init__(self, f: Callable[..., Any], args: Any, checkpoint: Tree | None) -> None:
        self._arguments = {"f": f, "args": args}
        self._stored: Tree = {} if checkpoint is None else checkpoint.get(_KEY, {})
        self._is_confirmed = checkpoint is None
        self._folder = Path.cwd()
        self._at_start = self._hashes()
        self._latest = self._at_start
        self._next_hashes = 0.0
        # Release 0.1.0 gave a batched f whole generations, and a value's last bits may depend on its batch.
        self.has_whole_batches: bool = checkpoint is not None and self._stored.get("whole_batches", True)

    def confirm(self, best: Point | None, evaluate: Callable[[Array], float], place: object) -> None:
        """Refuse to resume a search on another function. `best` is its best point so far, with the value there."""
        changed = self._changed()
        if changed is None or changed:
            self._judge(
                changed or [], [point for point in (best, self._stored.get("sample")) if point], evaluate, place
            )
        self._is_confirmed = True

    def _judge(
        self, changed: list[str], points: list[Point], evaluate: Callable[[Array], float], place: object
    ) -> None:
        edited = [name for name in changed if name not in self._stored["varying"]]
        verdict = _compare(points, evaluate, measures_noise=bool(edited))
        what = f"{', '.join(edited or changed) or 'f or args'} changed since the search in {place} was saved"
        way_out = "pass overwrite=True to start anew, or another checkpoint path or out folder"
        if verdict is _Verdict.OTHER and (edited or not changed):
            raise UsageError(f"{what}, and f no longer gives the values that it gave. Undo the change, or {way_out}")
        if verdict is _Verdict.SAME:
            needs_warning = any(name in _GIVEN for name in edited)
            what += ", though f has its old values at the points that were tried"
        else:
            needs_warning = verdict is _Verdict.OTHER or bool(edited)
        if needs_warning:
            message = f"{what}. The search goes on from its old results; if they no longer hold, {way_out}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)

    def entries(self, sample: Point | None, is_last: bool) -> Tree:
        """For the checkpoint. `sample` is an early candidate with its value, as a second point far from the best."""
        if not self._is_confirmed:
            return {_KEY: self._stored} if self._stored else {}
        began = time.monotonic()
        if sample is not None and (is_last or began >= self._next_hashes):
            self._latest = self._hashes()
            self._next_hashes = began + _TIME_BETWEEN_HASHES * (time.monotonic() - began)
        varying = {name for name, text in self._latest.items() if text != self._at_start.get(name)}
        first_values = {name: text for name, text in self._stored.get("at_start", {}).items() if name in varying}
        record = {
            "python": sys.implementation.cache_tag,  # Another version has other bytecode.
            "at_start": self._at_start | first_values,
            "latest": self._latest,
            "varying": sorted(varying.union(self._stored.get("varying", []))),  # counters, caches and logs
            "sample": self._stored.get("sample") or sample,
            "whole_batches": self.has_whole_batches,
        }
        return {_KEY: record}

    def _changed(self) -> list[str] | None:
        """None if there are no hashes to compare.

        A counter is as it was at the start if the script is run again, and as it was left if only the call is.
        """
        if self._stored.get("python") != sys.implementation.cache_tag:
            return None
        at_start = self._stored["at_start"]
        latest = self._stored["latest"]
        names = []
        for name, text in self._at_start.items():
            is_log = name.startswith(_FILE) and name in self._stored["varying"]
            if name in at_start and text not in (at_start[name], latest.get(name)) and not is_log:
                names.append(name)
        return names

    def _hashes(self) -> dict[str, str]:
        """Also of the files, modules and environment variables that the code or its data name."""
        hashes = {}
        scalars: list[Any] = []
        for name, value in self._arguments.items():
            hashes |= hashes_of(name, value, scalars.append)
        texts = dict.fromkeys(each for each in scalars if type(each) is str and each.isprintable())
        for text in list(texts)[:_MOST_TEXTS]:
            if text in os.environ:
                hashes[f"${text}"] = str(zlib.crc32(os.fsencode(os.environ[text])))
            file = _module_file(text) or text
            with contextlib.suppress(OSError):
                if (self._folder / file).is_file():
                    hashes[_FILE + file] = _file_hash(self._folder / file)
        return hashes


class _Verdict(Enum):
    SAME = auto()
    OTHER = auto()
    UNKNOWN = auto()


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


def _module_file(name: str) -> str | None:
    """The file of the user's module of that name, which `f` may import only when it is called."""
    spec = PathFinder.find_spec(name) if name.isidentifier() else None
    return spec.origin if spec is not None and is_users_module(name, spec.origin) else None


def _file_hash(path: Path) -> str:
    status = path.stat()
    if 0 < status.st_size <= _LARGEST_FILE:  # A file of the system, which may never end, has no size.
        return str(zlib.crc32(path.read_bytes()))
    return f"{status.st_size} {status.st_mtime_ns}"
