"""One thread a rank for the numerical libraries.

More threads would compete with the other ranks for the cores, and the number of BLAS threads changes the last bits of a
result. `limit_threads` is for a process that is ours. `one_thread` is for a block inside the user's process.
"""

import os
import sys
import threading
from typing import Any

from threadpoolctl import ThreadpoolController

# By threadpoolctl's name for the library. Each of these obeys OMP_NUM_THREADS when its own variable is unset.
_POOL_VARIABLES = {
    "openblas": "OPENBLAS_NUM_THREADS",
    "mkl": "MKL_NUM_THREADS",
    "blis": "BLIS_NUM_THREADS",
    "openmp": "OMP_NUM_THREADS",
}
_OTHER_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


def one_thread_variables() -> dict[str, str]:
    """The environment variables that ask each library for one thread, or for what the user has set."""
    openmp_threads = os.environ.get("OMP_NUM_THREADS", "1")
    variables = {name: os.environ.get(name, openmp_threads) for name in _POOL_VARIABLES.values()}
    for name in _OTHER_VARIABLES:
        variables[name] = os.environ.get(name, "1")
    return variables


def limit_threads() -> None:
    """Keep BLAS, OpenMP, Numba and TensorFlow to one thread, except where the user's environment says otherwise."""
    variables = one_thread_variables()
    if "numba" in sys.modules:  # Numba has read its variable, and may refuse to compile after a change.
        del variables["NUMBA_NUM_THREADS"]
    os.environ.update(variables)
    # A library that is already loaded has read its variable too.
    ThreadpoolController().select(internal_api=libraries_to_limit()).limit(limits=1)


def libraries_to_limit() -> list[str]:
    """The libraries for which the user's environment does not ask for several threads, by threadpoolctl's names."""
    variables = one_thread_variables()
    return [library for library, name in _POOL_VARIABLES.items() if variables[name] == "1"]


class OneThread:
    """A block in which some libraries use one thread. They get their counts back when the last Python thread leaves it.

    The keywords choose the libraries, as for `ThreadpoolController.select`, among those loaded at the first use.
    A block costs a few microseconds, where `threadpool_limits` would cost more than a small generation.
    """

    def __init__(self, **selection: Any) -> None:
        self._selection = selection
        self._libraries: list[Any] | None = None
        self._previous_counts: list[tuple[Any, int]] = []
        self._depth = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._depth == 0:
                self._limit()
            self._depth += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                for library, count in self._previous_counts:
                    library.set_num_threads(count)

    def _limit(self) -> None:
        if self._libraries is None:
            self._libraries = ThreadpoolController().select(**self._selection).lib_controllers
        self._previous_counts = []
        for library in self._libraries:
            count = library.num_threads or 1
            if count > 1:
                self._previous_counts.append((library, count))
                library.set_num_threads(1)


one_thread = OneThread(user_api="blas")
