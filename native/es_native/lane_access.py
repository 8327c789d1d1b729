"""How emitted code finds the lanes and their fields. `dtype` is the record of a lane, from `es_native.lanes`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import cgutils

from es_native.registers import DOUBLE, FLOAT, Pointer


@contextlib.contextmanager
def for_live_lanes(builder: Any, dtype: np.dtype[Any], address: Any, count: Any) -> Iterator[Any]:
    """Emit the body of the `with` as a loop over those of `count` lanes that are live. Yields a pointer to the lane."""
    integer = count.type
    with cgutils.for_range(builder, count) as loop:
        lane_address = builder.add(address, builder.mul(loop.index, integer(dtype.itemsize)))
        live_address = builder.add(lane_address, integer(_byte_offset(dtype, "live")))
        live = builder.load(builder.inttoptr(live_address, integer.as_pointer()))
        with builder.if_then(cgutils.is_true(builder, live)):
            yield builder.inttoptr(lane_address, cgutils.voidptr_t)


def field_pointer(builder: Any, dtype: np.dtype[Any], lane: Any, name: str) -> Pointer:
    """Where a float32 or float64 field of the lane begins."""
    element = dtype[name].base
    llvm_type = FLOAT if element == np.float32 else DOUBLE
    return Pointer(builder, lane, llvm_type) + _byte_offset(dtype, name) // element.itemsize


def _byte_offset(dtype: np.dtype[Any], name: str) -> int:
    assert dtype.fields is not None
    return dtype.fields[name][1]
