"""The observation filter's kernels: an episode's moments, their merging, and normalisation.

A row of moments is the count, the means, then the standard deviations. No variance is ever formed in the units of the
data, where it could overflow or vanish. An episode sums `(x / 2 - origin) * unit` and its square: the origin is half
the first observation, which avoids cancellation, and the unit shrinks whenever a term grows too large.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from es_native.jit import intrinsic, kernel, part
from es_native.kernel_spec import KernelSpec
from es_native.vectors import Index, Vector, repeat, width_for

_FIRST_UNIT = 2.0**1000
_LARGEST_TERM = 2.0**400


class Filtering(NamedTuple):
    """Parts that each take a lane."""

    begin: Callable[..., Any]  # at an episode's first observation
    sense: Callable[..., Any]  # take in the observation and fill `inputs`; false if it is not finite
    finish: Callable[..., Any]  # fill `moments`; false if the last observation is not finite


def filtering(kernel_spec: KernelSpec) -> Filtering:
    inputs, measured = kernel_spec.inputs, kernel_spec.moments
    width = width_for(inputs, 8)

    def for_vectors(builder: Any, lane: Any, body: Callable[..., None]) -> None:
        def visit(index: int | Index) -> None:
            body(lambda name: kernel_spec.pointer(builder, lane, name) + index * width)

        repeat(builder, -(-inputs // width), visit)

    def term(field: Callable[..., Any]) -> Vector:
        half: Vector = field("observation").load(width) * 0.5
        scaled: Vector = (half - field("origin").load(width)) * field("unit").load(width)
        return scaled

    @intrinsic
    def ordinary(_: Any, lane: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            verdict = cgutils.alloca_once_value(builder, cgutils.true_bit)

            def check(field: Callable[..., Any]) -> None:
                vector = term(field) if measured else field("observation").load(width)
                within = vector.all_within(_LARGEST_TERM if measured else sys.float_info.max)
                builder.store(builder.and_(builder.load(verdict), within), verdict)

            for_vectors(builder, values[0], check)
            return builder.load(verdict)

        return types.boolean(lane), emit

    @intrinsic
    def take_in(_: Any, lane: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            clip = kernel_spec.pointer(builder, values[0], "clip").repeat(width)

            def normalise(field: Callable[..., Any]) -> None:
                x = (field("observation").load(width) - field("mean").load(width)) * field("gain").load(width)
                field("inputs").store(x.at_most(clip).at_least(clip * -1.0).narrow())
                if measured:
                    deviation = term(field)
                    field("sums").store(field("sums").load(width) + deviation)
                    field("squares").store(deviation.times_plus(deviation, field("squares").load(width)))

            for_vectors(builder, values[0], normalise)

        return types.void(lane), emit

    @part(key=kernel_spec)
    def begin(lane: Any) -> None:
        lane.steps = 0
        for k in range(inputs * measured):
            lane.origin[k] = 0.5 * lane.observation[k]
            lane.unit[k] = _FIRST_UNIT
            lane.sums[k] = lane.squares[k] = 0.0

    @part(key=kernel_spec)
    def sense(lane: Any) -> bool:
        if not ordinary(lane):
            if not _finite(lane.observation[:]):
                return False
            _shrink_units(lane.observation[:], lane.origin[:], lane.unit[:], lane.sums[:], lane.squares[:])
        take_in(lane)
        lane.steps += 1
        return True

    @part(key=kernel_spec)
    def finish(lane: Any) -> bool:
        lane.moments[0] = lane.steps
        for k in range(inputs * measured):
            mean = lane.sums[k] / lane.steps
            spread = math.sqrt(max(lane.squares[k] / lane.steps - mean * mean, 0.0))
            lane.moments[1 + k] = 2 * (lane.origin[k] + mean / lane.unit[k])
            lane.moments[1 + inputs + k] = 2 * (spread / lane.unit[k])
        return _finite(lane.observation[:])

    return Filtering(begin, sense, finish)


@part
def _finite(values: NDArray[np.float64]) -> bool:
    finite = True
    for k in range(len(values)):
        finite &= math.isfinite(values[k])
    return finite


@part
def _shrink_units(observation: Any, origin: Any, unit: Any, sums: Any, squares: Any) -> None:
    for k in range(len(unit)):
        distance = abs(0.5 * observation[k] - origin[k])
        if distance * unit[k] > _LARGEST_TERM:
            ratio = 1 / (distance * unit[k])
            sums[k] *= ratio
            squares[k] = squares[k] * ratio * ratio
            unit[k] = 1 / distance


@kernel
def merge_moments(total: NDArray[np.float64], rows: NDArray[np.float64]) -> None:
    """Pool `rows` of moments into the row `total`, in their order."""
    inputs = len(total) // 2
    count = total[0]
    for row in range(len(rows)):
        count += rows[row, 0]
    if count == total[0]:
        return
    means, spreads = total[1 : 1 + inputs], total[1 + inputs :]
    origin, shift, unit, squares = np.empty(inputs), np.zeros(inputs), np.empty(inputs), np.empty(inputs)
    for k in range(inputs):
        origin[k] = 0.5 * (means[k] if total[0] else rows[0, 1 + k])  # halves, as a difference could overflow
        unit[k] = 0.5 * spreads[k]  # the largest term, until it is inverted
    for row in range(len(rows)):  # row by row, as a large generation's rows do not fit in the cache
        share, row_means, row_spreads = rows[row, 0] / count, rows[row, 1:], rows[row, 1 + inputs :]
        for k in range(inputs):
            distance = 0.5 * row_means[k] - origin[k]
            shift[k] += distance * share
            unit[k] = max(unit[k], abs(distance), 0.5 * row_spreads[k])
    for k in range(inputs):
        unit[k] = 1 / max(unit[k], 1e-300)
        squares[k] = total[0] * ((0.5 * spreads[k] * unit[k]) ** 2 + (shift[k] * unit[k]) ** 2)
    for row in range(len(rows)):
        weight, row_means, row_spreads = rows[row, 0], rows[row, 1:], rows[row, 1 + inputs :]
        for k in range(inputs):
            distance = (0.5 * row_means[k] - origin[k]) * unit[k] - shift[k] * unit[k]
            squares[k] += weight * ((0.5 * row_spreads[k] * unit[k]) ** 2 + distance**2)
    for k in range(inputs):
        means[k] = 2 * (origin[k] + shift[k])
        spreads[k] = 2 * (math.sqrt(squares[k] / count) / unit[k])
    total[0] = count
