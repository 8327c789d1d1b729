"""Kernels that start or step many robots, for a caller that chooses the actions. Arrays have a row for each robot."""

import functools
from collections.abc import Callable
from typing import Any

from es_native.episodes import Dynamics
from es_native.jit import kernel
from es_native.randomness import stream


@functools.cache
def reset_kernel(dynamics: Dynamics) -> Callable[..., None]:
    reset = dynamics.reset

    @kernel(key=dynamics.name, allocates=False)
    def reset_robots(robots: Any, chosen: Any, streams: Any, observations: Any) -> None:
        for index in range(len(robots)):
            if chosen[index]:
                reset(robots[index], observations[index], stream(streams[index:]))

    return reset_robots


@functools.cache
def place_kernel(dynamics: Dynamics) -> Callable[..., None]:
    place = dynamics.place

    @kernel(key=dynamics.name, allocates=False)
    def place_robots(robots: Any, coordinates: Any, observations: Any) -> None:
        for index in range(len(robots)):
            place(robots[index], coordinates[index], observations[index])

    return place_robots


@functools.cache
def step_kernel(dynamics: Dynamics) -> Callable[..., None]:
    """A robot that is not `chosen` must be reset next. An unstable one has a reward of NaN, and no observation."""
    control = dynamics.control
    advance = dynamics.advance
    step = dynamics.step

    @kernel(key=dynamics.name, allocates=False)
    def step_robots(
        robots: Any, width: int, chosen: Any, actions: Any, observations: Any, rewards: Any, terminated: Any
    ) -> None:
        for first in range(0, len(robots), width):
            stop = min(first + width, len(robots))
            for index in range(first, stop):
                if chosen[index]:
                    control(robots[index], actions[index])
            advance(robots[first])
            for index in range(first, stop):
                if chosen[index]:
                    rewards[index], terminated[index] = step(robots[index], actions[index], observations[index], None)

    return step_robots
