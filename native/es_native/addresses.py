"""Memory by its address. An integer reaches a kernel several times faster than an array does."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils

from es_native.jit import intrinsic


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
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """memcpy, between two addresses."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointers = [builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return types.void(types.intp, types.intp, types.intp), emit
