"""The file from which `minimize` resumes."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.optimizers import Optimizer
from es_engine.storage import load_tree, save_tree


class Checkpoint:
    """A saved optimizer that also notes its x0. Without a path it does nothing."""

    def __init__(self, path: str | os.PathLike[str] | None, seconds: float, fresh: Optimizer) -> None:
        if not (path is None or isinstance(path, str | os.PathLike)):
            raise UsageError(f"checkpoint must be the path of a file, got {validation.shown(path)}")
        self._path = None if path is None else Path(path)
        self._seconds = seconds
        self._saved_at = time.monotonic()
        self._x0 = hashlib.sha256(fresh.centre.tobytes()).hexdigest() if path is not None else ""

    def resume(self, fresh: Optimizer, x0: ArrayLike, given: list[str]) -> Optimizer:
        """The saved optimizer if there is one, provided that the arguments named in `given` agree with it."""
        if self._path is None:
            return fresh
        if not self._path.exists():
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"cannot make a folder for the checkpoint {self._path}: {error.strerror}") from error
            self.save(fresh)  # a path that cannot be written fails now, and not after hours
            return fresh
        saved, wanted = load_tree(self._path, kind="optimizer"), fresh.description()
        differences = [name for name in given if saved["arguments"].get(name) != wanted["arguments"].get(name)]
        differences += ["algorithm"] * (saved["class"] != wanted["class"])
        differences += ["direction"] * (saved["arguments"]["direction"] != "min")
        differences += ["x0"] * (saved.get("x0", self._x0) != self._x0 or saved["dtype"] != wanted["dtype"])
        if differences:
            raise UsageError(
                f"{self._path} holds a search with another {', '.join(differences)}; pass the same arguments to "
                "resume it, or another checkpoint path to start anew"
            )
        optimizer = type(fresh)(x0, **saved["arguments"])
        optimizer.load_state(saved["state"])
        return optimizer

    def save(self, optimizer: Optimizer) -> None:
        if self._path is not None:
            save_tree(self._path, {**optimizer.description(), "x0": self._x0}, kind="optimizer")
            self._saved_at = time.monotonic()

    def save_if_due(self, optimizer: Optimizer) -> None:
        if time.monotonic() - self._saved_at >= self._seconds:
            self.save(optimizer)

    @contextmanager
    def on_error(self, optimizer: Optimizer) -> Iterator[None]:
        """Keep the finished generations if the user's code raises or is interrupted. Not for use around `tell`."""
        try:
            yield
        except BaseException:
            self.save(optimizer)
            raise
