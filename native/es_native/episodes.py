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
from es_native.jit import kernel
from es_native.lanes import Blueprint, Failure
from es_native.randomness import stream

ROW, SEED, NOISE_KEY = range(3)  # the columns of `episodes`
RETURN, FITNESS, LENGTH, FAILURE = range(4)  # the columns of `scores`
_BAD_OBSERVATION, _BAD_REWARD = int(Failure.OBSERVATION), int(Failure.REWARD)


class Dynamics(NamedTuple):
    """A task as two compiled functions. A task with a `name` is part of this package, so its loop can be cached."""

    reset: Callable[..., Any]  # (state, observation, random)
    step: Callable[..., Any]  # (state, action, observation, random) -> (reward, terminated)
    name: str | None = None


@functools.cache
def episode_loop(dynamics: Dynamics, blueprint: Blueprint) -> Callable[..., None]:
    """The kernel that runs episodes to their ends, on one lane for each of `states`.

    `weights` has a row for each candidate; `scores`, `moments` and `last` have one for each of `episodes`. Without
    `resets`, the caller has put the start into the state and the lane.
    """
    at, begin, sense, think, decide, finish = stages(blueprint)
    reset, step = dynamics.reset, dynamics.step
    weight_bytes = 4 * blueprint.size

    @kernel(key=(dynamics.name or id(step), blueprint), cache=dynamics.name is not None, _nrt=dynamics.name is None)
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
    ) -> None:
        width = min(len(states), len(episodes))
        started = 0
        for slot in range(width):
            at(address, slot).episode = -1
            at(address, slot).live = 0
        while True:
            running = False
            for slot in range(width):
                lane = at(address, slot)
                if not lane.live and lane.episode >= 0:
                    episode, lane.episode = lane.episode, -1
                    if not (lane.failure or math.isfinite(lane.total)):
                        lane.failure = _BAD_REWARD
                    finish(lane)
                    scores[episode, RETURN], scores[episode, FITNESS] = lane.total, lane.fitness - shift * lane.steps
                    scores[episode, LENGTH], scores[episode, FAILURE] = lane.steps, lane.failure
                    copy_bytes(moments[episode].ctypes.data, lane.moments.ctypes.data, 8 * moments.shape[1])
                    copy_bytes(last[episode].ctypes.data, lane.observation.ctypes.data, 8 * last.shape[1])
                if not lane.live and started < len(episodes):
                    copy_bytes(lane.weights.ctypes.data, weights[episodes[started, ROW]].ctypes.data, weight_bytes)
                    lane.task_stream[0], lane.noise_stream[0] = episodes[started, SEED], episodes[started, NOISE_KEY]
                    lane.episode, lane.total, lane.fitness = started, 0.0, 0.0
                    started += 1
                    if resets:
                        reset(states[slot], lane.observation[:], stream(lane.task_stream))
                    begin(lane)
                running |= lane.live != 0
            if not running:
                return
            while running:  # until an episode ends
                for slot in range(width):
                    lane = at(address, slot)
                    if lane.live and not sense(lane):
                        lane.failure, lane.live, running = _BAD_OBSERVATION, 0, False
                think(address, width)
                for slot in range(width):
                    lane = at(address, slot)
                    if lane.live:
                        decide(lane)
                for slot in range(width):
                    lane = at(address, slot)
                    if lane.live:
                        reward, ended = step(
                            states[slot], lane.action[:], lane.observation[:], stream(lane.task_stream)
                        )
                        lane.total += reward
                        lane.fitness += min(max(reward, low), high)
                        if ended or lane.steps >= limit:
                            lane.live, running = 0, False

    return run
