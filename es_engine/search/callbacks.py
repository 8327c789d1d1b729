"""Code that a run calls as it goes. Its own logging and display are callbacks too."""

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from es_engine.errors import UsageError, unknown

if TYPE_CHECKING:
    from es_engine.training.run import Run


class Callback:
    """Override what you need. Each method is called on the master rank alone, and may call `run.stop()`."""

    def on_start(self, run: "Run") -> None:
        """Before the first generation of this start. On a resume, `run.generation` is that of the checkpoint."""

    def on_generation(self, run: "Run") -> None:
        """After each generation. `run.latest` is its line of metrics."""

    def on_evaluation(self, run: "Run") -> None:
        """After `on_generation`, for a generation that was evaluated."""

    def on_checkpoint(self, run: "Run") -> None:
        """After the checkpoint and the policy have been written."""

    def on_end(self, run: "Run") -> None:
        """Last of all, also after an error. `run.reason` says why the run ended."""


class _Function(Callback):
    def __init__(self, function: Callable[["Run"], object]) -> None:
        self._function = function

    def on_generation(self, run: "Run") -> None:
        self._function(run)


def _warn_of_stray_methods(callback: Callback) -> None:
    """A misspelt method, or one named as in another library, would never be called."""
    events = [name for name in vars(Callback) if name.startswith("on_")]
    for name in dir(type(callback)):
        if name.startswith("on_") and name not in events:
            message = f"no run calls {type(callback).__name__}.{name}: {unknown('event', name, events)}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def as_callbacks(given: Any) -> list[Callback]:
    """From one or several. A plain function is called after each generation."""
    listed = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
    for each in listed:
        if isinstance(each, type) or not (isinstance(each, Callback) or callable(each)):
            raise UsageError(
                f"a callback must be a function of the run or an instance of es.Callback, got {each!r:.80}"
            )
        if isinstance(each, Callback):
            _warn_of_stray_methods(each)
    return [each if isinstance(each, Callback) else _Function(each) for each in listed]
