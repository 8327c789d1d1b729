"""Lets kernels use memory by its address. Python passes an integer several times faster than an array."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from es_native.arrays import FLOAT64_BYTES
from es_native.jit import intrinsic

CACHE_LINE = 64  # bytes; also the size of the widest vector


def record_reader(dtype: np.dtype[Any]) -> Callable[..., Any]:
    """Make `at(address, index)`, which gives a kernel one record of an array of `dtype`."""
    record = numba.from_dtype(dtype)

    @intrinsic
    def at(_: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            address, index = values
            first = builder.inttoptr(address, context.get_value_type(record))
            return builder.gep(first, [index], inbounds=True)

        return record(types.intp, types.intp), emit

    return at


def _scalar_reader(scalar: Any) -> Callable[..., Any]:
    """Make `read(address)` for one of Numba's scalar types."""

    @intrinsic
    def read(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            (address,) = values
            return builder.load(builder.inttoptr(address, context.get_value_type(scalar).as_pointer()))

        return scalar(types.intp), emit

    return read


read_double = _scalar_reader(types.float64)
read_int = _scalar_reader(types.int32)


@intrinsic
def write_double(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address, value = values
        builder.store(value, builder.inttoptr(address, value.type.as_pointer()))

    return types.void(types.intp, types.float64), emit


@intrinsic
def call_function(_: Any, function: Any, argument: Any) -> Any:
    """Call `void function(void *argument)`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        function, argument = values
        signature = ir.FunctionType(ir.VoidType(), [cgutils.intp_t])
        builder.call(builder.inttoptr(function, signature.as_pointer()), [argument])

    return types.void(types.intp, types.intp), emit


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    """`size` zero bytes that begin on a cache line."""
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """memcpy, between two addresses."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        target, source, count = values
        target_pointer = builder.inttoptr(target, cgutils.voidptr_t)
        source_pointer = builder.inttoptr(source, cgutils.voidptr_t)
        cgutils.raw_memcpy(builder, target_pointer, source_pointer, count, itemsize=1)

    return types.void(types.intp, types.intp, types.intp), emit


def emit_array(context: Any, builder: Any, array_type: Any, address: Any, shape: list[Any]) -> Any:
    """A contiguous float64 array at an address, which does not own its memory. `shape` has LLVM values."""
    strides = [cgutils.intp_t(FLOAT64_BYTES)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(array_type)(context, builder)
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=FLOAT64_BYTES, meminfo=None)
    return array._getvalue()


@intrinsic
def doubles_at(_: Any, address: Any, length: Any) -> Any:
    """The array of so many float64 at an address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, length = values
        return emit_array(context, builder, signature.return_type, address, [length])

    return types.float64[::1](types.intp, types.intp), emit
