"""Kernels that start or step many robots, for a caller that chooses the actions. Arrays have a row for each robot."""

from typing import Any

from es_native.jit import kernel
from es_native.physics.simulator import advance, control, outcome, place, reset
from es_native.randomness import stream


@kernel(allocates=False)
def reset_robots(robots: Any, chosen: Any, streams: Any, observations: Any) -> None:
    for index in range(len(robots)):
        if chosen[index]:
            reset(robots[index], observations[index], stream(streams[index:]))


@kernel(allocates=False)
def place_robots(robots: Any, coordinates: Any, observations: Any) -> None:
    for index in range(len(robots)):
        place(robots[index], coordinates[index], observations[index])


@kernel(allocates=False)
def step_robots(
    robots: Any, width: int, chosen: Any, actions: Any, observations: Any, rewards: Any, terminated: Any
) -> None:
    """A robot that is not `chosen` must be reset next. An unstable one has a reward of NaN, and no observation."""
    for first in range(0, len(robots), width):
        stop = min(first + width, len(robots))
        for index in range(first, stop):
            if chosen[index]:
                control(robots[index], actions[index])
        advance(robots[first])
        for index in range(first, stop):
            if chosen[index]:
                rewards[index], terminated[index] = outcome(robots[index], actions[index], observations[index], None)
