"""How functions become kernels."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba
from numba import extending

from es_native.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])

INLINED = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, key: object = None, cache: bool = True, **options: Any) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, *, key: object = None, cache: bool = True, **options: Any) -> Any:
    """Compile on first call, release the GIL, and keep the result on disk.

    A closure passes as `key` all that it was specialised for; the key's `repr` must be the same in every process.
    """

    def decorate(function: F) -> F:
        compiled = _compile(function, key, **{"nogil": True, **options})
        if cache:
            compiled._cache = KernelCache(f"{function.__module__}.{function.__qualname__}")
        return cast(F, compiled)

    return decorate(function) if function else decorate


@overload
def part(function: F, /) -> F: ...
@overload
def part(*, key: object = None, **options: Any) -> Callable[[F], F]: ...
def part(function: F | None = None, /, *, key: object = None, **options: Any) -> Any:
    """A piece that is inlined into the kernels that use it. It cannot allocate, and Python cannot call it."""

    def decorate(function: F) -> F:
        return cast(F, _compile(function, key, **INLINED | options))

    return decorate(function) if function else decorate


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`: a function written in LLVM instructions."""
    return cast(Callable[..., Any], extending.intrinsic(definition))


def _compile(function: Callable[..., Any], key: object, **options: Any) -> Any:
    if key is not None:  # the name becomes the symbol, and two specialisations may be loaded into one process
        function.__qualname__ += "_" + hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    return numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
