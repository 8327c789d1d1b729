"""The decode stage of a policy's step: from a lane's `outputs` to its `action`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from es_native.activations import tanh
from es_native.jit import intrinsic, part
from es_native.kernel_spec import KernelSpec, Rounding
from es_native.randomness import stream
from es_native.registers import Register

_FLOAT32 = int(Rounding.FLOAT32)
_INTEGER = int(Rounding.INTEGER)


def decode_stage(spec: KernelSpec) -> Callable[..., Any]:
    """Make the part `decode(lane)`. `Component` says how each number of the action is computed."""
    components = spec.components
    count = len(components)
    # Numba treats these arrays as constants, so LLVM removes the cases that this action space does not have.
    options = np.array([each.options for each in components])
    has_tanh = np.array([each.tanh for each in components])
    offset = np.array([each.offset for each in components])
    scale = np.array([each.scale for each in components])
    low = np.array([each.low for each in components])
    high = np.array([each.high for each in components])
    rounding = np.array([each.rounding for each in components])
    is_noisy = np.array([each.noisy for each in components])

    @part(key=spec)
    def decode(lane: Any) -> None:
        first = 0  # the first output of component k
        for k in range(count):
            if options[k]:
                best = 0
                for option in range(1, options[k]):
                    if lane.outputs[first + option] > lane.outputs[first + best]:
                        best = option
                value = float(best)
            elif has_tanh[k]:
                value = np.float64(_scalar_tanh(lane.outputs[first]))
            else:
                value = np.float64(lane.outputs[first])
            first += max(1, options[k])

            value = offset[k] + scale[k] * value
            if is_noisy[k] and lane.noise:
                value += stream(lane.noise_stream).normal(0.0, lane.noise)
            # Unlike min and max, these comparisons also move a NaN inside the bounds.
            value = value if value > low[k] else low[k]
            value = value if value < high[k] else high[k]
            if rounding[k] == _FLOAT32:
                value = np.float64(np.float32(value))
            elif rounding[k] == _INTEGER:
                value = np.rint(value)
            lane.action[k] = value

    return decode


@intrinsic
def _scalar_tanh(_: Any, x: Any) -> Any:
    """The layers' own tanh, for one float32."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (scalar,) = values
        register = Register(builder, builder.bitcast(scalar, ir.VectorType(scalar.type, 1)))
        return builder.bitcast(tanh(register).value, scalar.type)

    return types.float32(types.float32), emit
