"""A policy's step on its lanes, in three stages: normalize the observation, run the network, decode the action."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types

from es_native.addresses import record_reader
from es_native.decoding import decode_stage
from es_native.failure import Failure
from es_native.forward import forward_stage
from es_native.jit import kernel, part
from es_native.kernel_spec import KernelSpec
from es_native.normalizing import filter_parts

# The stages that `stepper` can run, as bits, in their order.
BEGIN = 1
NORMALIZE = 2
FORWARD = 4
DECODE = 8
FINISH = 16
STEP = NORMALIZE | FORWARD | DECODE

_BAD_OBSERVATION = int(Failure.OBSERVATION)


class StepParts(NamedTuple):
    """The compiled parts from which a kernel builds a policy's step."""

    lane_at: Callable[..., Any]  # (address, slot) -> lane
    begin: Callable[..., Any]  # (lane), once it has an episode's first observation
    normalize: Callable[..., Any]  # (lane) -> whether the observation is finite
    forward: Callable[..., Any]  # (address, count), for all live lanes at once
    decode: Callable[..., Any]  # (lane)
    finish: Callable[..., Any]  # (lane), at the end of its episode


@functools.cache
def step_parts(spec: KernelSpec) -> StepParts:
    begin_moments, normalize, finish_moments = filter_parts(spec)

    @part(key=spec)
    def begin(lane: Any) -> None:
        lane.live = 1
        lane.failure = 0
        for k in range(len(lane.memory)):
            lane.memory[k] = 0.0
        begin_moments(lane)

    @part(key=spec)
    def finish(lane: Any) -> None:
        lane.live = 0
        is_finite = finish_moments(lane)
        if not is_finite and not lane.failure:
            lane.failure = _BAD_OBSERVATION

    return StepParts(record_reader(spec.dtype), begin, normalize, forward_stage(spec), decode_stage(spec), finish)


@functools.cache
def stepper(spec: KernelSpec) -> Callable[[int, int, int], int | None]:
    """Make the kernel `step(address, count, stages)`, for environments that Python steps.

    BEGIN makes all `count` lanes at `address` live. The other stages run on those that are live.

    The kernel returns the first number of the first lane's action as an integer, which saves the caller a read for a
    discrete action. It returns None if an observation was not finite; that lane has then failed, and is not live.
    """
    lane_at, begin, normalize, forward, decode, finish = step_parts(spec)

    @kernel(key=spec, allocates=False, nogil=False)  # releasing the GIL would take longer than the kernel
    def step(address: int, count: int, stages: int) -> int | None:
        all_finite = True
        for slot in range(count):
            lane = lane_at(address, slot)
            if stages & BEGIN:
                begin(lane)
            if lane.live and stages & NORMALIZE:
                is_finite = normalize(lane)
                if not is_finite:
                    lane.failure = _BAD_OBSERVATION
                    lane.live = 0
                    all_finite = False
        if stages & FORWARD:
            forward(address, count)
        for slot in range(count):
            lane = lane_at(address, slot)
            if lane.live and stages & DECODE:
                decode(lane)
            if lane.live and stages & FINISH:
                finish(lane)
        if not all_finite:
            return None
        return int(lane_at(address, 0).action[0])

    # `compile` returns the entry point itself, so that a call skips Numba's dispatch on the types.
    return step.compile((types.intp, types.intp, types.intp))  # type: ignore[attr-defined, no-any-return]
