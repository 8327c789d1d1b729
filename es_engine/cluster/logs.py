"""Turns on the log of the `es_engine` loggers, which are silent by default."""

import logging
import socket
import sys

from es_engine.cluster.mpi.launchers import launcher_rank
from es_engine.errors import unknown

LOG_LEVELS = ("debug", "info", "warning", "error")

_root = logging.getLogger("es_engine")
_root.addHandler(logging.NullHandler())  # Without any handler, Python prints warnings by itself.
_handler = logging.StreamHandler()


def configure_logging(level: str | None) -> None:
    """Write the log to stderr from this level up, with the time, the host and the rank.

    The child processes of a pool that is opened later do the same. With None, nothing changes.
    """
    if level is None:
        return
    if not isinstance(level, str) or level.lower() not in LOG_LEVELS:
        raise unknown("log level", level, LOG_LEVELS)
    label_log(f"rank {launcher_rank()}")
    _handler.stream = sys.stderr
    _root.addHandler(_handler)
    _root.setLevel(level.upper())
    _root.propagate = False  # A handler on the root logger would print each line a second time.


def label_log(process: str) -> None:
    """Set what each line of the log calls this process."""
    origin = {"host": socket.gethostname(), "label": process}
    layout = "%(asctime)s %(host)s %(label)s %(levelname)s %(name)s: %(message)s"
    _handler.setFormatter(logging.Formatter(layout, defaults=origin))


def configured_level() -> str | None:
    """The level that `configure_logging` was last given, if it was called."""
    if _handler not in _root.handlers:
        return None
    return str(logging.getLevelName(_root.level))
