"""The decorators that compile functions: `kernel` for those that Python calls, and `part` for those that kernels call.

A closure passes as `key` all that it was specialised for. The key's `repr` must be the same in every process. Options
that are not named here go to `numba.njit`.
"""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba
from numba import extending

from es_native.cache import KernelCache
from es_native.numba_internals import allocation_option, replace_cache

F = TypeVar("F", bound=Callable[..., Any])

PART_OPTIONS = {"forceinline": True, "no_cpython_wrapper": True, **allocation_option(False)}
_KEY_LENGTH = 24  # hexadecimal digits of a key's hash


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, key: object = None, cache: bool = True, allocates: bool = True, **options: Any) -> Callable[[F], F]: ...
def kernel(
    function: F | None = None, /, *, key: object = None, cache: bool = True, allocates: bool = True, **options: Any
) -> Any:
    """Compile on the first call, release the GIL, and keep the result on disk.

    With `allocates=False` the kernel cannot create arrays, and is faster where it takes many slices.
    """

    def decorate(function: F) -> F:
        compiled = _jit(function, key, {"nogil": True} | allocation_option(allocates) | options)
        if cache:
            replace_cache(compiled, KernelCache(f"{function.__module__}.{function.__qualname__}"))
        return cast(F, compiled)

    return decorate if function is None else decorate(function)


@overload
def part(function: F, /) -> F: ...
@overload
def part(*, key: object = None, allocates: bool = False, **options: Any) -> Callable[[F], F]: ...
def part(function: F | None = None, /, *, key: object = None, allocates: bool = False, **options: Any) -> Any:
    """Compile a function that is inlined into the kernels that use it. Python cannot call it."""

    def decorate(function: F) -> F:
        return cast(F, _jit(function, key, PART_OPTIONS | allocation_option(allocates) | options))

    return decorate if function is None else decorate(function)


def pasted(function: F) -> F:
    """Mark a named step of one kernel or part. Numba pastes its body into the caller, and compiles the two as one.

    This compiles faster than a `part`, which LLVM optimises first alone and then again in its caller.
    """
    return part(inline="always")(function)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`: a function that kernels can call, written in LLVM instructions.

    The definition takes a typing context and the types of the arguments. It returns the signature, and a function
    `emit(context, builder, signature, values)` that writes the instructions.
    """
    return cast(Callable[..., Any], extending.intrinsic(definition))


def _jit(function: Callable[..., Any], key: object, options: dict[str, Any]) -> Any:
    if key is not None:
        # The name becomes the symbol, and two specialisations of one closure may be loaded into one process.
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        function.__qualname__ += "_" + digest[:_KEY_LENGTH]
    return numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
