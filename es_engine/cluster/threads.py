"""One thread a rank for the numerical libraries."""

import os
import sys

from threadpoolctl import ThreadpoolController

_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)
_LOADED = {
    "openblas": "OPENBLAS_NUM_THREADS",
    "mkl": "MKL_NUM_THREADS",
    "blis": "BLIS_NUM_THREADS",
    "openmp": "OMP_NUM_THREADS",
}


def one_thread_variables() -> dict[str, str]:
    """The environment variables that ask each library for one thread, or for what the user has set."""
    # A BLAS library obeys OMP_NUM_THREADS when its own variable is unset, so the user's value carries over.
    fallback = os.environ.get("OMP_NUM_THREADS", "1")
    return {name: os.environ.get(name, fallback if name in _LOADED.values() else "1") for name in _VARIABLES}


def limit_threads() -> None:
    """Keep BLAS, OpenMP, Numba and TensorFlow to one thread, except where the user's environment says otherwise."""
    variables = one_thread_variables()
    if "numba" in sys.modules:  # it has read its variable, and may refuse to compile after a change
        del variables["NUMBA_NUM_THREADS"]
    os.environ.update(variables)
    controller = ThreadpoolController()
    for library, name in _LOADED.items():
        if os.environ[name] == "1":  # a library that is already loaded has read its variable
            controller.select(internal_api=library).limit(limits=1)
