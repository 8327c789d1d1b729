"""A user's functions as one piece of machine code, which kernels call by its address."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from es_native.addresses import doubles_at
from es_native.arrays import FLOAT64_BYTES
from es_native.jit import intrinsic, kernel, part
from es_native.numba_internals import emit_native_call
from es_native.randomness import RANDOM
from es_native.user_robots.data import DataType, Layout, data_reader

RESET, CONTROL, REWARD, OBSERVE, TRY_OBSERVE = range(5)

# (which function, the address of the block, the address of the action or the observation, random) -> (reward, ended)
SIGNATURE = types.Tuple([types.float64, types.boolean])(types.intp, types.intp, types.intp, RANDOM)

# The bits of a NaN that no calculation gives, unless it starts from this one.
_UNSET = np.int64(0x7FF8_0000_0000_E5E5)
_FAR = 1e30  # beyond the bounds of any clipping


class UnsetObservationError(Exception):
    """`observe` has not set the entry whose index is the argument."""


class Sizes(NamedTuple):
    """The lengths of the arrays that the functions get. `state` follows the fields in the block."""

    state: int
    action: int
    observation: int


def argument_types(layout: Layout) -> dict[str, tuple[Any, ...]]:
    """The types of the arguments of each function, by its name."""
    array = types.float64[::1]
    return {
        "reset": (DataType(layout, True), array, RANDOM),
        "control": (DataType(layout, True), array, array, RANDOM),
        "reward": (DataType(layout, False), array, array),
        "observe": (DataType(layout, False), array, array),
    }


@part(allocates=True)
def _check_marks(observation: Any) -> None:
    has_nan = False
    for index in range(len(observation)):  # Without an exit, this loop runs in vector instructions.
        has_nan |= math.isnan(observation[index])
    if not has_nan:
        return
    for index in range(len(observation)):
        if np.float64(abs(observation[index])).view(np.int64) == _UNSET:
            raise UnsetObservationError(index)


def entry_point(functions: dict[str, Any], layout: Layout, sizes: Sizes, key: object) -> Any:
    """Make the kernel with `SIGNATURE`. `functions` are jitted, and have the `argument_types`."""
    reset = functions["reset"]
    control = functions["control"]
    reward = functions["reward"]
    observe = functions["observe"]
    writable_data = data_reader(DataType(layout, True))
    readable_data = data_reader(DataType(layout, False))
    state_offset = FLOAT64_BYTES * layout.size
    state_size, action_size, observation_size = sizes

    @part(key=key, allocates=True, forceinline=False)
    def try_observe(data: Any, state: Any) -> None:
        """Clipping can turn an unset entry's mark into a number. But that number depends on what the entry held."""
        trials = np.full((2, observation_size), _FAR)
        trials[1] = -_FAR
        for observation in trials:
            observe(data, state.copy(), observation)
        for index in range(observation_size):
            if abs(trials[0, index] - trials[1, index]) > 0:
                raise UnsetObservationError(index)

    @kernel(key=key, cache=False)
    def run(which: int, block: int, array: int, random: Any) -> tuple[float, bool]:
        state = doubles_at(block + state_offset, state_size)
        if which == REWARD:
            value, ended = reward(readable_data(block), state, doubles_at(array, action_size))
            return float(value), bool(ended)
        if which == RESET:
            reset(writable_data(block), state, random)
        elif which == CONTROL:
            control(writable_data(block), state, doubles_at(array, action_size), random)
        elif which == TRY_OBSERVE:
            try_observe(readable_data(block), state)
        else:
            observation = doubles_at(array, observation_size)
            for index in range(observation_size):
                observation[index] = np.int64(_UNSET).view(np.float64)
            observe(readable_data(block), state, observation)
            _check_marks(observation)
        return 0.0, False

    return run


@intrinsic
def call_entry(_: Any, entry: Any, which: Any, block: Any, array: Any, random: Any) -> Any:
    """Call the entry point at the address `entry`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit_native_call(context, builder, SIGNATURE, values[0], values[1:])

    return SIGNATURE.return_type(types.intp, *SIGNATURE.args), emit
