"""Any MuJoCo task whose observation and reward are plain functions of the simulator's arrays.

A task is data. A probe reads one number from the simulator's memory; the observation is a row of probes, and so is the
input of each reward term and of the health check. The caller resets the simulator.
"""

import math
from typing import Any

import numpy as np

from es_native.addresses import copy_bytes, read_double, read_int, record_reader
from es_native.arrays import FLOAT64_BYTES
from es_native.episodes import Dynamics
from es_native.guard import WARNING_BYTES, guarded_call
from es_native.jit import part, pasted

# The function that a probe applies.
PLAIN, SINE, COSINE = range(3)

# How a reward term combines its weighted probes.
SUM = 0
SQUARES = 1  # the sum of their squares
NORM = 2  # the root of that
CHANGE = 3  # how much their sum has changed during the step

# A probe's value is clip(function(*address - *minus), low, high). A health probe is not clipped: the robot is healthy
# while low < *address < high.
PROBE = np.dtype(
    [
        ("address", "i8"),
        ("minus", "i8"),
        ("function", "i8"),
        ("low", "f8"),
        ("high", "f8"),
        ("weight", "f8"),  # in its reward term
    ]
)

# A term's value is scale * clip(x, low, high), where `kind` says how x follows from the probes `first` to `stop` - 1.
TERM = np.dtype(
    [
        ("kind", "i8"),
        ("first", "i8"),
        ("stop", "i8"),
        ("scale", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("before", "f8"),  # for CHANGE, the sum before the step
    ]
)

# The task's state. The first ten fields are addresses.
ROBOT = np.dtype(
    [
        ("model", "i8"),
        ("data", "i8"),
        ("mj_step", "i8"),
        ("mj_forces", "i8"),  # the function that computes contact forces after a step, or 0 if nothing reads them
        ("set_handler", "i8"),  # see `guarded_call`
        ("get_log_handler", "i8"),
        ("controls", "i8"),
        ("warnings", "i8"),  # the count of the first of the warnings below
        ("probes", "i8"),  # those of the observation, of the health check, then of each term
        ("terms", "i8"),
        ("buffer_key", "i8"),
        ("frame_skip", "i8"),
        ("observation_probes", "i8"),
        ("health_probes", "i8"),
        ("term_count", "i8"),
        ("terminates", "i8"),  # whether an episode ends when the robot is unhealthy
        ("fatal", "i8"),  # set when MuJoCo has reported an error
        ("healthy_reward", "f8"),
        ("constant_reward", "f8"),
    ]
)

_WARNINGS = 3  # MuJoCo counts how often qpos, qvel and qacc were out of range

_probe_at = record_reader(PROBE)
_term_at = record_reader(TERM)


@part
def _probe_value(probe: Any) -> Any:
    value = read_double(probe.address) - read_double(probe.minus)
    if probe.function != PLAIN:
        value = math.sin(value) if probe.function == SINE else math.cos(value)
    if value < probe.low:
        return probe.low
    if value > probe.high:
        return probe.high
    return value


@part
def _weighted_sum(robot: Any, term: Any) -> float:
    total = 0.0
    for k in range(term.first, term.stop):
        probe = _probe_at(robot.probes, k)
        value = _probe_value(probe)
        if term.kind in (SQUARES, NORM):
            value = value * value
        total += probe.weight * value
    return total


@pasted
def _simulate(robot: Any) -> bool:
    """Run the frames of one step, and return whether the simulation stayed stable."""
    calls = robot.frame_skip + 1 if robot.mj_forces else robot.frame_skip
    for call in range(calls):
        function = robot.mj_step if call < robot.frame_skip else robot.mj_forces
        if not guarded_call(
            robot.set_handler, robot.get_log_handler, robot.buffer_key, function, robot.model, robot.data
        ):
            robot.fatal = 1
            return False
    warnings = 0
    for k in range(_WARNINGS):
        warnings += read_int(robot.warnings + k * WARNING_BYTES)
    return warnings == 0


@pasted
def _is_healthy(robot: Any) -> bool:
    healthy = True
    for k in range(robot.health_probes):
        probe = _probe_at(robot.probes, robot.observation_probes + k)
        healthy &= probe.low < read_double(probe.address) < probe.high
    return healthy


@pasted
def _reward(robot: Any, healthy: bool) -> float:
    reward: float = robot.constant_reward + (robot.healthy_reward if healthy else 0.0)
    for k in range(robot.term_count):
        term = _term_at(robot.terms, k)
        value = _weighted_sum(robot, term) - term.before
        if term.kind == NORM:
            value = math.sqrt(value)
        reward += term.scale * min(max(value, term.low), term.high)
    return reward


@part
def reset(robot: Any, observation: Any, random: Any) -> None:
    """Does nothing, because Gymnasium draws the start."""


@part(forceinline=False)
def step(robot: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    """An unstable simulation ends the episode with a reward of NaN."""
    for k in range(robot.term_count):
        term = _term_at(robot.terms, k)
        if term.kind == CHANGE:
            term.before = _weighted_sum(robot, term)
    copy_bytes(robot.controls, action.ctypes.data, FLOAT64_BYTES * len(action))
    is_stable = _simulate(robot)
    if not is_stable:
        return math.nan, True

    for k in range(robot.observation_probes):
        observation[k] = _probe_value(_probe_at(robot.probes, k))
    healthy = _is_healthy(robot)
    terminated = robot.terminates != 0 and not healthy
    return _reward(robot, healthy), terminated


ROBOTICS = Dynamics(reset, step, "robot")
