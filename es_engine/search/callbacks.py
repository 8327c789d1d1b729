"""Code that a search calls as it goes. The metrics log and the progress display are callbacks too."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.user_code import call_user_code


class Callback:
    """Override the methods that you need. Each is called on the master rank alone, and may call `run.stop()`.

    `run` is an `es.Run` in `es.train`. In `es.minimize` it has the `optimizer` in place of the policies.
    """

    def on_start(self, run: Any) -> None:
        """Before the first generation of this start. On a resume, `run.generation` is that of the checkpoint."""

    def on_generation(self, run: Any) -> None:
        """After each generation. `run.latest` is its line of metrics."""

    def on_evaluation(self, run: Any) -> None:
        """After `on_generation`, for a generation whose policy was evaluated."""

    def on_checkpoint(self, run: Any) -> None:
        """After the checkpoint, and the policy if there is one, have been written."""

    def on_end(self, run: Any) -> None:
        """Last of all, also after an error. `run.reason` says why the run ended."""


class _FunctionCallback(Callback):
    """Calls a plain function of the run after each generation."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def on_generation(self, run: Any) -> None:
        call_user_code(None, self._function, run)


class _UsersCallback(Callback):
    """Calls the methods of a user's own callback as the user's code."""

    def __init__(self, callback: Callback) -> None:
        self._callback = callback

    def on_start(self, run: Any) -> None:
        call_user_code(None, self._callback.on_start, run)

    def on_generation(self, run: Any) -> None:
        call_user_code(None, self._callback.on_generation, run)

    def on_evaluation(self, run: Any) -> None:
        call_user_code(None, self._callback.on_evaluation, run)

    def on_checkpoint(self, run: Any) -> None:
        call_user_code(None, self._callback.on_checkpoint, run)

    def on_end(self, run: Any) -> None:
        call_user_code(None, self._callback.on_end, run)


def as_callbacks(given: Any) -> list[Callback]:
    """From what a user passes as `callbacks`: nothing, one callback or function, or several."""
    if given is None:
        return []
    if isinstance(given, Iterable):
        return [_as_callback(each) for each in given]
    return [_as_callback(given)]


def _as_callback(given: Any) -> Callback:
    if isinstance(given, Callback):
        _warn_of_unknown_events(given)
        return _UsersCallback(given)
    if isinstance(given, type) or not callable(given):
        raise UsageError(f"a callback must be a function of the run or an instance of es.Callback, got {given!r:.80}")
    return _FunctionCallback(given)


def _warn_of_unknown_events(callback: Callback) -> None:
    """A misspelt method, or one named as in another library, would never be called."""
    events = [name for name in vars(Callback) if name.startswith("on_")]
    for name in dir(type(callback)):
        if name.startswith("on_") and name not in events:
            message = f"no run calls {type(callback).__name__}.{name}: {unknown('event', name, events)}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
