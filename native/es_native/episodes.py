"""The episode loop: a task and a policy fused into one kernel.

A step is one long chain of dependent instructions. So the loop runs several episodes at once, each in its own lane, and
takes all lanes through each stage in turn, which lets the processor overlap them. Lanes have no data in common, so an
episode's result does not depend on the others.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from es_native.acting import step_parts
from es_native.addresses import copy_bytes
from es_native.arrays import FLOAT32_BYTES, FLOAT64_BYTES, Float32Array, Float64Array, Int64Array
from es_native.failure import Failure
from es_native.jit import kernel, part, pasted
from es_native.kernel_spec import KernelSpec
from es_native.randomness import stream

ROW, SEED, NOISE_KEY = range(3)  # the columns of `episodes`; ROW is the episode's row of `weights`
RETURN, FITNESS, LENGTH, FAILURE = range(4)  # the columns of `scores`
INFO_SUM, INFO_COUNT, INFO_LAST = range(3)  # the last axis of `info`; the count is of the steps that gave a value
FINISHED = -1

_NO_EPISODE = -1
_BAD_OBSERVATION = int(Failure.OBSERVATION)
_BAD_REWARD = int(Failure.REWARD)
_UNSTABLE = int(Failure.UNSTABLE)


@part
def _no_control(state: Any, action: Any) -> None:
    pass


@part
def _no_advance(state: Any) -> None:
    pass


@part
def _no_report(state: Any, index: int) -> float:
    return math.nan


@part
def _no_place(state: Any, coordinates: Any, observation: Any) -> None:
    pass


@part
def _never_unstable(state: Any) -> bool:
    return False


class Dynamics(NamedTuple):
    """A task as compiled parts. A task with a `name` belongs to this package, so its loop can be cached.

    Most tasks move one episode in `step`. The SIMD simulator moves all lanes at once: it takes each lane's action in
    `control` and moves in `advance`, and its `step` only reports the result.
    """

    reset: Callable[..., Any]  # (state, observation, random)
    step: Callable[..., Any]  # (state, action, observation, random) -> (reward, terminated)
    name: str | None = None
    control: Callable[..., Any] = _no_control  # (state, action)
    advance: Callable[..., Any] = _no_advance  # (the first lane's state)
    report: Callable[..., Any] = _no_report  # (state, index) -> a number of the last step's info, or NaN for none
    is_unstable: Callable[..., Any] = _never_unstable  # (state) -> whether the simulator gave up on the last step
    place: Callable[..., Any] = _no_place  # (state, qpos and qvel, observation), for a vector environment


@functools.cache
def episode_loop(dynamics: Dynamics, spec: KernelSpec) -> Callable[..., int]:
    """Make the kernel that runs episodes to their ends. Its arguments, in order:

    - `address`, `states`: the policy's lanes, and the task's state for each of them.
    - `weights`, `episodes`: a row for each candidate, and a row for each episode to run.
    - `resets`: whether the kernel draws each start. If not, the caller has put it into the state and the lane.
    - `limit`: the most steps in an episode.
    - `shift`, `low`, `high`: a step adds `clip(reward, low, high) - shift` to the fitness.
    - `scores`, `moments`, `last_observations`: the results, with a row for each episode.
    - `info_indices`, `info`: what to ask of `report` after each step, and the totals, by episode and by index.
    - `started`: 0 in the first call, and afterwards what the last call returned.
    - `rounds`: the most steps of a lane in this call.

    The kernel returns FINISHED when all episodes have ended. If it runs out of rounds first, it returns how many
    episodes have started. The `inputs` of the live lanes are then ready for the next forward pass.
    """
    lane_at, begin, normalize, forward, decode, finish = step_parts(spec)
    reset = dynamics.reset
    step = dynamics.step
    control = dynamics.control
    advance = dynamics.advance
    report = dynamics.report
    is_unstable = dynamics.is_unstable
    has_info = report is not _no_report  # a constant, so that the loop of a task without info has no code for it
    weight_bytes = FLOAT32_BYTES * spec.size
    is_users_task = dynamics.name is None
    key = (id(step) if is_users_task else dynamics.name, spec)

    @pasted
    def choose_actions(address: int, width: int, states: Any) -> None:
        forward(address, width)
        for slot in range(width):
            lane = lane_at(address, slot)
            if lane.live:
                decode(lane)
                control(states[slot], lane.action[:])

    @pasted
    def add_info(state: Any, episode: int, info_indices: Int64Array, info: Float64Array) -> None:
        for column in range(len(info_indices)):
            value = report(state, info_indices[column])
            if not math.isnan(value):
                info[episode, column, INFO_SUM] += value
                info[episode, column, INFO_COUNT] += 1
                info[episode, column, INFO_LAST] = value

    @pasted
    def step_tasks(
        address: int,
        width: int,
        states: Any,
        limit: int,
        low: float,
        high: float,
        info_indices: Int64Array,
        info: Float64Array,
    ) -> bool:
        """Apply the actions. Return whether an episode has ended."""
        any_ended = False
        advance(states[0])
        for slot in range(width):
            lane = lane_at(address, slot)
            if lane.live:
                reward, terminated = step(states[slot], lane.action[:], lane.observation[:], stream(lane.task_stream))
                lane.total += reward
                lane.fitness += min(max(reward, low), high)
                if has_info:
                    add_info(states[slot], lane.episode, info_indices, info)
                if terminated or lane.steps >= limit:
                    lane.live = 0
                    any_ended = True
        return any_ended

    @pasted
    def normalize_observations(address: int, width: int) -> bool:
        """Return whether an episode has ended, because its observation is not finite."""
        any_ended = False
        for slot in range(width):
            lane = lane_at(address, slot)
            if lane.live:
                is_finite = normalize(lane)
                if not is_finite:
                    lane.failure = _BAD_OBSERVATION
                    lane.live = 0
                    any_ended = True
        return any_ended

    @pasted
    def load_episode(lane: Any, episode: int, episodes: Int64Array, weights: Float32Array) -> None:
        copy_bytes(lane.weights.ctypes.data, weights[episodes[episode, ROW]].ctypes.data, weight_bytes)
        lane.task_stream[0] = episodes[episode, SEED]
        lane.noise_stream[0] = episodes[episode, NOISE_KEY]
        lane.episode = episode
        lane.total = 0.0
        lane.fitness = 0.0

    @pasted
    def record_episode(
        lane: Any,
        state: Any,
        shift: float,
        scores: Float64Array,
        moments: Float64Array,
        last_observations: Float64Array,
    ) -> None:
        episode = lane.episode
        lane.episode = _NO_EPISODE
        if not lane.failure and not math.isfinite(lane.total):
            lane.failure = _UNSTABLE if is_unstable(state) else _BAD_REWARD
        finish(lane)
        scores[episode, RETURN] = lane.total
        scores[episode, FITNESS] = lane.fitness - shift * lane.steps
        scores[episode, LENGTH] = lane.steps
        scores[episode, FAILURE] = lane.failure
        # A table whose content the caller does not want has no columns.
        moment_bytes = FLOAT64_BYTES * moments.shape[1]
        observation_bytes = FLOAT64_BYTES * last_observations.shape[1]
        copy_bytes(moments[episode].ctypes.data, lane.moments.ctypes.data, moment_bytes)
        copy_bytes(last_observations[episode].ctypes.data, lane.observation.ctypes.data, observation_bytes)

    @kernel(key=key, cache=not is_users_task, allocates=is_users_task)
    def run(
        address: int,
        states: Any,
        weights: Float32Array,
        episodes: Int64Array,
        resets: bool,
        limit: int,
        shift: float,
        low: float,
        high: float,
        scores: Float64Array,
        moments: Float64Array,
        last_observations: Float64Array,
        info_indices: Int64Array,
        info: Float64Array,
        started: int,
        rounds: int,
    ) -> int:
        width = min(len(states), len(episodes))
        if started == 0:
            for slot in range(width):
                lane_at(address, slot).episode = _NO_EPISODE
                lane_at(address, slot).live = 0

        needs_refill = True
        for _ in range(rounds):
            if started > 0:
                choose_actions(address, width, states)
                needs_refill |= step_tasks(address, width, states, limit, low, high, info_indices, info)
            if needs_refill:
                # Each lane whose episode has ended hands in its results, and takes the next episode.
                any_live = False
                for slot in range(width):
                    lane = lane_at(address, slot)
                    if not lane.live and lane.episode != _NO_EPISODE:
                        record_episode(lane, states[slot], shift, scores, moments, last_observations)
                    if not lane.live and started < len(episodes):
                        load_episode(lane, started, episodes, weights)
                        started += 1
                        if resets:
                            reset(states[slot], lane.observation[:], stream(lane.task_stream))
                        begin(lane)
                    any_live |= lane.live != 0
                if not any_live:
                    return FINISHED
            needs_refill = normalize_observations(address, width)
        return started

    return run
