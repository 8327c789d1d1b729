"""A policy's step on a lane: observation, filter, network, action."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from es_native.activations import tanh
from es_native.addresses import record_reader
from es_native.failure import Failure
from es_native.jit import intrinsic, kernel, part
from es_native.kernel_spec import KernelSpec, Rounding
from es_native.moments import filtering
from es_native.randomness import stream
from es_native.vectors import Vector, padded

# The stages that `stepper` can run, as bits, in their order.
BEGIN, NORMALIZE, FORWARD, DECODE, FINISH = 1, 2, 4, 8, 16
STEP = NORMALIZE | FORWARD | DECODE
_BAD_OBSERVATION = int(Failure.OBSERVATION)
_FLOAT32, _INTEGER = int(Rounding.FLOAT32), int(Rounding.INTEGER)


class Stages(NamedTuple):
    """`at(address, slot)` finds a lane, `think(address, count)` takes all live lanes, and the others each take one."""

    at: Callable[..., Any]
    begin: Callable[..., Any]
    sense: Callable[..., Any]
    think: Callable[..., Any]
    decide: Callable[..., Any]
    finish: Callable[..., Any]


@functools.cache
def stages(kernel_spec: KernelSpec) -> Stages:
    begin_moments, sense, finish_moments = filtering(kernel_spec)

    @part(key=kernel_spec)
    def begin(lane: Any) -> None:
        lane.live = 1
        lane.failure = 0
        for k in range(len(lane.memory)):
            lane.memory[k] = 0.0
        begin_moments(lane)

    @part(key=kernel_spec)
    def finish(lane: Any) -> None:
        lane.live = 0
        if not finish_moments(lane) and not lane.failure:
            lane.failure = _BAD_OBSERVATION

    return Stages(record_reader(kernel_spec.dtype), begin, sense, _network(kernel_spec), _decoder(kernel_spec), finish)


@functools.cache
def stepper(kernel_spec: KernelSpec) -> Callable[[int, int, int], int | None]:
    """The kernel `step(address, count, stages)`, for environments that Python steps.

    It runs the stages on those of `count` lanes that are live, and on all when they begin. It returns the first number
    of the first lane's action, as an integer, or None if an observation was not finite: that lane is live no longer.
    """
    at, begin, sense, think, decide, finish = stages(kernel_spec)

    @kernel(key=kernel_spec, _nrt=False, nogil=False)  # too short for the release of the GIL to pay
    def step(address: int, count: int, chosen: int) -> int | None:
        sound = True
        for slot in range(count):
            lane = at(address, slot)
            if chosen & BEGIN:
                begin(lane)
            if lane.live and chosen & NORMALIZE and not sense(lane):
                lane.failure, lane.live, sound = _BAD_OBSERVATION, 0, False
        if chosen & FORWARD:
            think(address, count)
        for slot in range(count):
            lane = at(address, slot)
            if lane.live and chosen & DECODE:
                decide(lane)
            if lane.live and chosen & FINISH:
                finish(lane)
        return int(at(address, 0).action[0]) if sound else None

    return step.compile((types.intp,) * 3)  # type: ignore[attr-defined, no-any-return]  # skips the dispatch on types


def _network(kernel_spec: KernelSpec) -> Callable[..., Any]:
    """Each layer runs on all live lanes before the next begins, so that one lane's work hides another's latency."""

    @intrinsic
    def think(_: Any, address: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            weight = memory = hidden = 0  # floats used by the layers before
            source = ("inputs", 0)
            for number, layer in enumerate(kernel_spec.layers, 1):
                target = ("outputs", 0) if number == len(kernel_spec.layers) else ("hidden", hidden)
                starts = itertools.accumulate(map(math.prod, layer.shapes[:-1]), initial=weight)
                places = [source, target, ("memory", memory), ("scratch", 0), *(("weights", at) for at in starts)]
                with kernel_spec.live_lanes(builder, *values) as lane:
                    pointers = [kernel_spec.pointer(builder, lane, name) + offset for name, offset in places]
                    layer.emit(pointers[4:], *pointers[:4])
                weight, memory, hidden = weight + layer.size, memory + layer.memory, hidden + padded(layer.outputs)
                source = target

        return types.void(types.intp, types.intp), emit

    return think


@intrinsic
def _squash(_: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        single = Vector(builder, builder.bitcast(values[0], ir.VectorType(values[0].type, 1)))
        return builder.bitcast(tanh(single).value, values[0].type)

    return types.float32(types.float32), emit


def _decoder(kernel_spec: KernelSpec) -> Callable[..., Any]:
    count = len(kernel_spec.components)
    # Numba freezes these arrays, so LLVM removes the cases that this action space does not have.
    options, squashed, offset, scale, low, high, rounding, noisy = map(
        np.array, zip(*kernel_spec.components, strict=True)
    )

    @part(key=kernel_spec)
    def decide(lane: Any) -> None:
        first = 0
        for k in range(count):
            if options[k]:
                best = 0
                for option in range(1, options[k]):
                    best = option if lane.outputs[first + option] > lane.outputs[first + best] else best
                value = float(best)
            else:
                value = np.float64(_squash(lane.outputs[first]) if squashed[k] else lane.outputs[first])
            first += max(1, options[k])
            value = offset[k] + scale[k] * value
            if noisy[k] and lane.noise:
                value += stream(lane.noise_stream).normal(0.0, lane.noise)
            value = value if value > low[k] else low[k]  # in this form, NaN too ends inside the bounds
            value = value if value < high[k] else high[k]
            if rounding[k] == _FLOAT32:
                value = np.float64(np.float32(value))
            elif rounding[k] == _INTEGER:
                value = np.rint(value)
            lane.action[k] = value

    return decide
