"""Importing TensorFlow and Keras: late, quietly, and on one thread."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from es_engine.cluster import one_thread_variables
from es_engine.errors import UsageError, require


@functools.cache
def tensorflow() -> Any:
    """The module. Unless it has already run something, it is held to one thread, as thread counts change bits."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with _banner_hidden():
        tf = require("tensorflow", "tensorflow")
        threads, variables = tf.config.threading, one_thread_variables()
        with contextlib.suppress(RuntimeError, ValueError):
            threads.set_intra_op_parallelism_threads(int(variables["TF_NUM_INTRAOP_THREADS"]))
            threads.set_inter_op_parallelism_threads(int(variables["TF_NUM_INTEROP_THREADS"]))
        tf.zeros(1)  # looks for devices, and says so
        tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.zeros(1))  # XLA announces its first use
    return tf


def keras() -> Any:
    """The module, which must be on its TensorFlow backend."""
    tensorflow()
    module = require("keras", "tensorflow")
    if (backend := module.backend.backend()) != "tensorflow":
        raise UsageError(f"Keras is on its {backend} backend, and this needs TensorFlow; set KERAS_BACKEND=tensorflow")
    return module


@contextlib.contextmanager
def _banner_hidden() -> Iterator[None]:
    """TensorFlow prints several lines on every rank before it reads its log level. They are shown if it fails."""
    if "tensorflow" in sys.modules or os.environ["TF_CPP_MIN_LOG_LEVEL"] == "0":
        yield
        return
    with tempfile.TemporaryFile() as banner, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(banner.fileno(), 2)
        try:
            yield
        except Exception:
            banner.seek(0)
            stderr.write(banner.read())
            raise
        finally:
            os.dup2(stderr.fileno(), 2)
