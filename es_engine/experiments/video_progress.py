"""Showing how far the recording of a video has come."""

import contextlib
import math
import os
import sys
import time

from es_engine.quantities import clock

_TERMINAL_SECONDS = 0.1  # between two updates
_LOG_SECONDS = 10.0
_ERASE_LINE = "\r\x1b[K"


class VideoProgress:
    """Rewrites one line on a terminal, and adds a line now and then to a log. It writes to standard error.

    The process that renders calls `show`, and may be killed at any moment. So it never hides the terminal's cursor.
    """

    def __init__(self, steps: int) -> None:
        self._steps = steps  # that the episode had when it was measured
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._began = 0.0
        self._shown = 0.0

    def show(self, step: int) -> None:
        """Call this after the reset, with 0, and after each step."""
        now = time.monotonic()
        if step == 0:
            self._began = now
            self._shown = -math.inf if self._is_terminal else now  # A short video adds nothing to a log.
            return
        if now - self._shown < (_TERMINAL_SECONDS if self._is_terminal else _LOG_SECONDS):
            return
        self._shown = now
        text = f"Filming: step {step:,}"
        if step <= self._steps:  # An environment that ignores its seed may go on for longer.
            seconds_left = (now - self._began) * (self._steps - step) / step
            text += f" of {self._steps:,}, {clock(seconds_left)} left"
        _write(_ERASE_LINE + text if self._is_terminal else text + "\n")

    def clear(self) -> None:
        if self._is_terminal:
            _write(_ERASE_LINE)


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe or a full log must not end the recording.
        print(text, end="", file=sys.stderr, flush=True)
