"""Importing TensorFlow and Keras: on first use, quietly, and on one thread.

Keras policies, the gradient learners and the exports all get the two modules from here.
"""

import contextlib
import functools
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

from es_engine.cluster import one_thread_variables
from es_engine.errors import UsageError, require

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_LOG_EVERYTHING = "0"
_LOG_ERRORS = "2"
_INTRA_OP_THREADS = "TF_NUM_INTRAOP_THREADS"
_INTER_OP_THREADS = "TF_NUM_INTEROP_THREADS"
_STDERR = 2  # the file descriptor


@functools.cache
def tensorflow() -> Any:
    """The `tensorflow` module. It is limited to one thread, because the thread count changes the bits of a result."""
    os.environ.setdefault(_LOG_LEVEL, _LOG_ERRORS)
    with _banner_hidden():
        tf = require("tensorflow", "tensorflow")
        _limit_threads(tf)
        _trigger_first_use_messages(tf)
    return tf


def keras() -> Any:
    """The `keras` module, which must be on its TensorFlow backend."""
    tensorflow()
    module = require("keras", "tensorflow")
    backend = module.backend.backend()
    if backend != "tensorflow":
        raise UsageError(f"Keras is on its {backend} backend, and this needs TensorFlow; set KERAS_BACKEND=tensorflow")
    return module


def warn_if_multithreaded() -> None:
    """Warn if the user's code started TensorFlow before `tensorflow()` could limit its threads."""
    limit = tensorflow().config.threading.get_intra_op_parallelism_threads()  # 0 means no limit
    if limit == 0 and _INTRA_OP_THREADS not in os.environ:
        message = "TensorFlow has started on several threads, so this run may not repeat to the bit"
        warnings.warn(f"{message}; set {_INTRA_OP_THREADS}=1 before importing it", RuntimeWarning, stacklevel=2)


def _limit_threads(tf: Any) -> None:
    variables = one_thread_variables()
    # TensorFlow refuses the change once it has run an operation, and the user's own value may not be a number.
    with contextlib.suppress(RuntimeError, ValueError):
        tf.config.threading.set_intra_op_parallelism_threads(int(variables[_INTRA_OP_THREADS]))
        tf.config.threading.set_inter_op_parallelism_threads(int(variables[_INTER_OP_THREADS]))


def _trigger_first_use_messages(tf: Any) -> None:
    """TensorFlow prints when it first looks for devices, and XLA prints when it first compiles."""
    zero = tf.zeros(1)
    compiled = tf.function(lambda x: x + 1, jit_compile=True, autograph=False)
    compiled(zero)


@contextlib.contextmanager
def _banner_hidden() -> Iterator[None]:
    """TensorFlow prints several lines on every rank before it reads its log level. Show them only if it fails."""
    if "tensorflow" in sys.modules or os.environ[_LOG_LEVEL] == _LOG_EVERYTHING:
        yield
        return
    with tempfile.TemporaryFile() as banner, os.fdopen(os.dup(_STDERR), "wb") as real_stderr:
        os.dup2(banner.fileno(), _STDERR)
        try:
            yield
        except Exception:
            banner.seek(0)
            real_stderr.write(banner.read())
            raise
        finally:
            os.dup2(real_stderr.fileno(), _STDERR)
