"""The normalize stage of a policy's step: it filters a lane's observation, and measures the episode's moments.

A variance in the units of the data could overflow or vanish. So an episode sums the term `(x / 2 - origin) * unit` and
its square. The origin is half the first observation, which avoids cancellation. The unit starts large, and shrinks
whenever a term would grow too large.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from es_native.arrays import Float64Array
from es_native.jit import intrinsic, part
from es_native.kernel_spec import KernelSpec
from es_native.lane_access import field_pointer
from es_native.registers import WIDTH, LoopIndex, Pointer, Register, emit_loop, width_for

_FIRST_UNIT = 2.0**1000
_LARGEST_TERM = 2.0**400  # a sum of its squares is still far from overflowing
_FLOAT64_WIDTH = WIDTH // 2


class FilterParts(NamedTuple):
    """The compiled parts of the observation filter. Each takes a lane."""

    begin: Callable[..., Any]  # starts the sums, at an episode's first observation
    normalize: Callable[..., Any]  # fills `inputs` and adds to the sums; false if the observation is not finite
    finish: Callable[..., Any]  # fills `moments`; false if the last observation is not finite


def filter_parts(spec: KernelSpec) -> FilterParts:
    measured = spec.measured_inputs
    is_in_range = _range_check(spec)
    filter_and_sum = _filter_and_sum(spec)

    @part(key=spec)
    def begin(lane: Any) -> None:
        lane.steps = 0
        for k in range(measured):
            lane.origin[k] = 0.5 * lane.observation[k]
            lane.unit[k] = _FIRST_UNIT
            lane.sums[k] = 0.0
            lane.squares[k] = 0.0

    @part(key=spec)
    def normalize(lane: Any) -> bool:
        if not is_in_range(lane):
            if not _all_finite(lane.observation[:]):
                return False
            _shrink_units(lane.observation[:], lane.origin[:], lane.unit[:], lane.sums[:], lane.squares[:])
        filter_and_sum(lane)
        lane.steps += 1
        return True

    @part(key=spec)
    def finish(lane: Any) -> bool:
        lane.moments[0] = lane.steps
        for k in range(measured):
            mean = lane.sums[k] / lane.steps
            variance = lane.squares[k] / lane.steps - mean * mean
            std = math.sqrt(max(variance, 0.0))
            lane.moments[1 + k] = 2 * (lane.origin[k] + mean / lane.unit[k])
            lane.moments[1 + measured + k] = 2 * (std / lane.unit[k])
        return _all_finite(lane.observation[:])

    return FilterParts(begin, normalize, finish)


class _InputVector:
    """For emitted code: the same few entries of each of a lane's fields that have an entry for each input."""

    def __init__(self, builder: Any, spec: KernelSpec, lane: Any, first: int | LoopIndex) -> None:
        self._builder = builder
        self._dtype = spec.dtype
        self._lane = lane
        self._first = first
        self._width = _vector_width(spec)

    def load(self, name: str) -> Register:
        return self._field(name).load(self._width)

    def store(self, name: str, entries: Register) -> None:
        self._field(name).store(entries)

    def term(self) -> Register:
        """What the observation adds to the episode's sums."""
        return (self.load("observation") * 0.5 - self.load("origin")) * self.load("unit")

    def _field(self, name: str) -> Pointer:
        return field_pointer(self._builder, self._dtype, self._lane, name) + self._first


def _vector_width(spec: KernelSpec) -> int:
    return width_for(spec.inputs, _FLOAT64_WIDTH)


def _for_input_vectors(builder: Any, spec: KernelSpec, lane: Any, body: Callable[[_InputVector], None]) -> None:
    """Emit `body` in a loop over all inputs of a lane."""
    width = _vector_width(spec)
    vectors = math.ceil(spec.inputs / width)
    emit_loop(builder, vectors, lambda index: body(_InputVector(builder, spec, lane, index * width)))


def _range_check(spec: KernelSpec) -> Callable[..., Any]:
    """Make `is_in_range(lane)`: the quick test that the observation is finite, and that no unit must shrink."""

    @intrinsic
    def is_in_range(_: Any, lane: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            (lane,) = values
            result = cgutils.alloca_once_value(builder, cgutils.true_bit)

            def check(vector: _InputVector) -> None:
                if spec.moments:
                    in_range = vector.term().all_within(_LARGEST_TERM)
                else:
                    in_range = vector.load("observation").all_within(sys.float_info.max)
                builder.store(builder.and_(builder.load(result), in_range), result)

            _for_input_vectors(builder, spec, lane, check)
            return builder.load(result)

        return types.boolean(lane), emit

    return is_in_range


def _filter_and_sum(spec: KernelSpec) -> Callable[..., Any]:
    """Make `filter_and_sum(lane)`, which fills the lane's `inputs` and adds its observation to the sums."""

    @intrinsic
    def filter_and_sum(_: Any, lane: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            (lane,) = values
            clip = field_pointer(builder, spec.dtype, lane, "clip").broadcast(_vector_width(spec))

            def update(vector: _InputVector) -> None:
                normalized = (vector.load("observation") - vector.load("mean")) * vector.load("gain")
                clipped = normalized.min(clip).max(clip * -1.0)
                vector.store("inputs", clipped.to_f32())
                if spec.moments:
                    term = vector.term()
                    vector.store("sums", vector.load("sums") + term)
                    vector.store("squares", term.fma(term, vector.load("squares")))

            _for_input_vectors(builder, spec, lane, update)

        return types.void(lane), emit

    return filter_and_sum


@part
def _all_finite(values: Float64Array) -> bool:
    finite = True
    for k in range(len(values)):
        finite &= math.isfinite(values[k])
    return finite


@part
def _shrink_units(
    observation: Float64Array, origin: Float64Array, unit: Float64Array, sums: Float64Array, squares: Float64Array
) -> None:
    """Where a term would be too large, choose the unit that makes it 1, and convert the sums to that unit."""
    for k in range(len(unit)):
        distance = abs(0.5 * observation[k] - origin[k])
        if distance * unit[k] > _LARGEST_TERM:
            ratio = 1 / (distance * unit[k])
            sums[k] *= ratio
            squares[k] = squares[k] * ratio * ratio
            unit[k] = 1 / distance
