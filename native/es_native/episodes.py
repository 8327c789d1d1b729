"""The episode loop: a task and a policy fused into one kernel.

A step is one long chain of dependent instructions. So the loop keeps several lanes in flight and takes them through
each stage in turn, which lets the processor overlap them. Lanes share nothing, so a return has no trace of its
neighbours.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from es_native.acting import stages
from es_native.addresses import copy_bytes
from es_native.failure import Failure
from es_native.jit import kernel, part
from es_native.kernel_spec import KernelSpec
from es_native.randomness import stream

ROW, SEED, NOISE_KEY = range(3)  # the columns of `episodes`
RETURN, FITNESS, LENGTH, FAILURE = range(4)  # the columns of `scores`
_BAD_OBSERVATION, _BAD_REWARD = int(Failure.OBSERVATION), int(Failure.REWARD)
FINISHED = -1


@part
def _no_control(state: Any, action: Any) -> None:
    pass


@part
def _no_advance(state: Any) -> None:
    pass


class Dynamics(NamedTuple):
    """A task as compiled functions. A task with a `name` is part of this package, so its loop can be cached.

    One that moves all lanes at once takes each action in `control` and moves in `advance`. Its `step` only reports.
    """

    reset: Callable[..., Any]  # (state, observation, random)
    step: Callable[..., Any]  # (state, action, observation, random) -> (reward, terminated)
    name: str | None = None
    control: Callable[..., Any] = _no_control  # (state, action)
    advance: Callable[..., Any] = _no_advance  # (the first lane's state)


@functools.cache
def episode_loop(dynamics: Dynamics, kernel_spec: KernelSpec) -> Callable[..., int]:
    """The kernel that runs episodes to their ends, on one lane for each of `states`.

    `weights` has a row for each candidate; `scores`, `moments` and `last` have one for each of `episodes`. Without
    `resets`, the caller has put the start into the state and the lane.

    It returns FINISHED, or pauses after so many `rounds` of steps, with the networks' inputs in place. It then returns
    how many episodes have `started`. Give that to the next call to go on, and 0 to the first.
    """
    at, begin, sense, think, decide, finish = stages(kernel_spec)
    reset, step, control, advance = dynamics.reset, dynamics.step, dynamics.control, dynamics.advance
    weight_bytes = 4 * kernel_spec.size

    @kernel(key=(dynamics.name or id(step), kernel_spec), cache=dynamics.name is not None, _nrt=dynamics.name is None)
    def run(
        address: int,
        states: Any,
        weights: Any,
        episodes: Any,
        resets: bool,
        limit: int,
        shift: float,
        low: float,
        high: float,
        scores: Any,
        moments: Any,
        last: Any,
        started: int,
        rounds: int,
    ) -> int:
        width = min(len(states), len(episodes))
        if not started:
            for slot in range(width):
                at(address, slot).episode = -1
                at(address, slot).live = 0
        has_free_lane = True
        for _ in range(rounds):
            if started:
                think(address, width)
                for slot in range(width):
                    lane = at(address, slot)
                    if lane.live:
                        decide(lane)
                        control(states[slot], lane.action[:])
                advance(states[0])
                for slot in range(width):
                    lane = at(address, slot)
                    if lane.live:
                        reward, ended = step(
                            states[slot], lane.action[:], lane.observation[:], stream(lane.task_stream)
                        )
                        lane.total += reward
                        lane.fitness += min(max(reward, low), high)
                        if ended or lane.steps >= limit:
                            lane.live, has_free_lane = 0, True
            if has_free_lane:
                has_free_lane = running = False
                for slot in range(width):
                    lane = at(address, slot)
                    if not lane.live and lane.episode >= 0:
                        episode, lane.episode = lane.episode, -1
                        if not (lane.failure or math.isfinite(lane.total)):
                            lane.failure = _BAD_REWARD
                        finish(lane)
                        scores[episode, RETURN] = lane.total
                        scores[episode, FITNESS] = lane.fitness - shift * lane.steps
                        scores[episode, LENGTH], scores[episode, FAILURE] = lane.steps, lane.failure
                        copy_bytes(moments[episode].ctypes.data, lane.moments.ctypes.data, 8 * moments.shape[1])
                        copy_bytes(last[episode].ctypes.data, lane.observation.ctypes.data, 8 * last.shape[1])
                    if not lane.live and started < len(episodes):
                        copy_bytes(lane.weights.ctypes.data, weights[episodes[started, ROW]].ctypes.data, weight_bytes)
                        lane.task_stream[0] = episodes[started, SEED]
                        lane.noise_stream[0] = episodes[started, NOISE_KEY]
                        lane.episode, lane.total, lane.fitness = started, 0.0, 0.0
                        started += 1
                        if resets:
                            reset(states[slot], lane.observation[:], stream(lane.task_stream))
                        begin(lane)
                    running |= lane.live != 0
                if not running:
                    return FINISHED
            for slot in range(width):
                lane = at(address, slot)
                if lane.live and not sense(lane):
                    lane.failure, lane.live, has_free_lane = _BAD_OBSERVATION, 0, True
        return started

    return run
