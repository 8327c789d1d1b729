"""Random numbers that are addressed by a key, on the SplitMix64 generator (Steele, Lea and Flood 2014)."""

import math
from typing import Any

import numpy as np
from numba import extending, types
from numba.core import cgutils
from numpy.typing import NDArray

from es_native.jit import INLINED, intrinsic, kernel, part

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


@part
def _scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@part
def _descend(key: np.uint64, index: int) -> np.uint64:
    return _scramble(_scramble(key) + np.uint64(index + 1) * _STRIDE)


@kernel(_nrt=False)
def fill_keys(seed: int, purpose: int, generation: int, indices: NDArray[np.int64], out: NDArray[np.int64]) -> None:
    """For each index a key of 63 bits, which depends on these four numbers and nothing else."""
    key = _descend(_descend(np.uint64(seed), purpose), generation)
    for k in range(len(indices)):
        out[k] = _descend(key, indices[k]) >> np.uint64(1)


class _RandomType(types.Type):  # type: ignore[misc]
    """What a task receives as `random`: a pointer to the 64 bits of its episode's stream."""


_RANDOM = _RandomType("Random")
extending.register_model(_RandomType)(extending.models.OpaqueModel)


@intrinsic
def stream(_: Any, bits: Any) -> Any:
    """The random stream whose state is the first entry of an int64 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(context.make_array(bits)(context, builder, values[0]).data, cgutils.voidptr_t)

    return _RANDOM(bits), emit


@intrinsic
def _advance(_: Any, random: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        state = builder.bitcast(values[0], context.get_value_type(types.uint64).as_pointer())
        bits = builder.add(builder.load(state), context.get_constant(types.uint64, int(_STRIDE)))
        builder.store(bits, state)
        return bits

    return types.uint64(_RANDOM), emit


@part
def _fraction(random: Any) -> float:
    return np.int64(_scramble(_advance(random)) >> np.uint64(11)) * 2.0**-53


@extending.overload_method(_RandomType, "uniform", jit_options=INLINED)
def _uniform(random, low=0.0, high=1.0):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
    return lambda random, low=0.0, high=1.0: low + (high - low) * _fraction(random)


@extending.overload_method(_RandomType, "normal", jit_options=INLINED)
def _normal(random, mean=0.0, deviation=1.0):  # type: ignore[no-untyped-def]
    def box_muller(random, mean=0.0, deviation=1.0):  # type: ignore[no-untyped-def]
        radius = math.sqrt(-2.0 * math.log(1.0 - _fraction(random)))
        return mean + deviation * radius * math.cos(math.tau * _fraction(random))

    return box_muller
