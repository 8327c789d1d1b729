"""Random numbers that are addressed by a key, on the SplitMix64 generator (Steele, Lea and Flood 2014)."""

import math
from typing import Any

import numpy as np
from numba import extending, types
from numba.core import cgutils

from es_native.arrays import Int64Array
from es_native.jit import intrinsic, kernel, part

_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # what the generator adds to its state for each number


@part
def _scramble(bits: np.uint64) -> np.uint64:
    """SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@part
def _child_key(key: np.uint64, index: int) -> np.uint64:
    """The key at `index` below `key`."""
    return _scramble(_scramble(key) + np.uint64(index + 1) * _STRIDE)


@kernel(allocates=False)
def fill_keys(seed: int, purpose: int, generation: int, indices: Int64Array, out: Int64Array) -> None:
    """For each index a key of 63 bits, which depends on these four numbers and nothing else."""
    purpose_key = _child_key(np.uint64(seed), purpose)
    generation_key = _child_key(purpose_key, generation)
    for k in range(len(indices)):
        out[k] = _child_key(generation_key, indices[k]) >> np.uint64(1)


class _RandomType(types.Type):  # type: ignore[misc]
    """What a task receives as `random`: a pointer to the 64 bits of its episode's stream."""


RANDOM = _RandomType("Random")
extending.register_model(_RandomType)(extending.models.OpaqueModel)


@intrinsic
def stream(_: Any, bits: Any) -> Any:
    """The random stream whose state is the first entry of an int64 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(bits)(context, builder, values[0])
        return builder.bitcast(array.data, cgutils.voidptr_t)

    return RANDOM(bits), emit


@intrinsic
def _advance(_: Any, random: Any) -> Any:
    """Move the stream to its next state, and return that."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        state = builder.bitcast(values[0], context.get_value_type(types.uint64).as_pointer())
        bits = builder.add(builder.load(state), context.get_constant(types.uint64, int(_STRIDE)))
        builder.store(bits, state)
        return bits

    return types.uint64(RANDOM), emit


@part
def next_bits(random: Any) -> np.uint64:
    """The stream's next 64 bits. They may also serve as the state of a new stream."""
    return _scramble(_advance(random))


@part
def _unit_uniform(random: Any) -> float:
    """The stream's next number in [0, 1)."""
    top_53_bits = next_bits(random) >> np.uint64(11)
    return np.int64(top_53_bits) * 2.0**-53


# The methods of `random`. They have no annotations, because Numba requires the inner and the outer signature to be
# equal. Users may pass the arguments by these names. As in NumPy, a `size` or an array among them gives an array.
_METHOD_OPTIONS = {"forceinline": True, "no_cpython_wrapper": True}


def _gives_array(first: Any, second: Any, size: Any) -> bool:
    return isinstance(first, types.Array) or isinstance(second, types.Array) or not cgutils.is_nonelike(size)


@extending.overload_method(_RandomType, "uniform", jit_options=_METHOD_OPTIONS)
def _uniform(random, low=0.0, high=1.0, size=None):  # type: ignore[no-untyped-def]
    def number(random, low=0.0, high=1.0, size=None):  # type: ignore[no-untyped-def]
        return low + (high - low) * _unit_uniform(random)

    def array(random, low=0.0, high=1.0, size=None):  # type: ignore[no-untyped-def]
        draws = np.empty((low + high).shape if size is None else size)
        for index in range(draws.size):
            draws.flat[index] = _unit_uniform(random)
        return low + (high - low) * draws

    return array if _gives_array(low, high, size) else number


@extending.overload_method(_RandomType, "normal", jit_options=_METHOD_OPTIONS)
def _normal(random, mean=0.0, deviation=1.0, size=None):  # type: ignore[no-untyped-def]
    def box_muller(random, mean=0.0, deviation=1.0, size=None):  # type: ignore[no-untyped-def]
        radius = math.sqrt(-2.0 * math.log(1.0 - _unit_uniform(random)))
        return mean + deviation * radius * math.cos(math.tau * _unit_uniform(random))

    def array(random, mean=0.0, deviation=1.0, size=None):  # type: ignore[no-untyped-def]
        draws = np.empty((mean + deviation).shape if size is None else size)
        for index in range(draws.size):
            draws.flat[index] = random.normal()
        return mean + deviation * draws

    return array if _gives_array(mean, deviation, size) else box_muller
