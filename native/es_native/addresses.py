"""Memory by its address. An integer reaches a kernel several times faster than an array does."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from es_native.jit import intrinsic

CACHE_LINE = 64  # bytes, and those of the widest vector


def record_reader(dtype: np.dtype[Any]) -> Callable[..., Any]:
    """Make `at(address, index)`, which gives a kernel one record of an array of `dtype`."""
    record = numba.from_dtype(dtype)

    @intrinsic
    def at(_: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.gep(builder.inttoptr(values[0], context.get_value_type(record)), [values[1]], inbounds=True)

        return record(types.intp, types.intp), emit

    return at


def _reader(kind: Any) -> Callable[..., Any]:
    @intrinsic
    def read(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.load(builder.inttoptr(values[0], context.get_value_type(kind).as_pointer()))

        return kind(types.intp), emit

    return read


read_double = _reader(types.float64)
read_int = _reader(types.int32)


@intrinsic
def write_double(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()))

    return types.void(types.intp, types.float64), emit


@intrinsic
def call_function(_: Any, function: Any, argument: Any) -> Any:
    """Call `void function(void *argument)`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.intp_t])
        builder.call(builder.inttoptr(values[0], signature.as_pointer()), values[1:])

    return types.void(types.intp, types.intp), emit


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    """So many bytes, from the start of a cache line."""
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """memcpy, between two addresses."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointers = [builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return types.void(types.intp, types.intp, types.intp), emit
