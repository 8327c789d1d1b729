"""Any MuJoCo task whose observation and reward are plain functions of the simulator's arrays.

A task is data. A probe reads one number from the simulator's memory; the observation is a row of probes, and so is the
input of each reward term and of the health check. The caller resets the simulator.
"""

import math
from typing import Any

import numpy as np

from es_native.addresses import copy_bytes, read_double, read_int, record_reader
from es_native.episodes import Dynamics
from es_native.guard import guarded_call
from es_native.jit import part

PLAIN, SINE, COSINE = range(3)
SUM, SQUARES, NORM, CHANGE = range(4)

# clip(function(*address - *minus), low, high). For health, the bounds are the open interval that it must stay in.
PROBE = np.dtype(
    [(name, "i8") for name in ("address", "minus", "function")] + [(n, "f8") for n in ("low", "high", "weight")]
)
# scale * clip(x, low, high): x is the weighted sum of probes first..stop, or of their squares, the root of that, or the
# sum's change over the step.
TERM = np.dtype(
    [(name, "i8") for name in ("kind", "first", "stop")] + [(n, "f8") for n in ("scale", "low", "high", "before")]
)
_ADDRESSES = ("model", "data", "mj_step", "mj_forces", "error_hook", "controls", "warnings", "probes", "terms")
_COUNTS = ("frame_skip", "observed", "vital", "term_count", "terminates", "fatal")
# The probes are the `observed` ones, the `vital` ones, then those of the terms. `mj_forces` may be 0.
ROBOT = np.dtype(
    [(name, "i8") for name in _ADDRESSES + _COUNTS] + [("healthy_reward", "f8"), ("constant_reward", "f8")]
)
_WARNING_BYTES = 8  # mjWarningStat; `warnings` points to the count of the first of three: bad qpos, qvel and qacc

_probe = record_reader(PROBE)
_term = record_reader(TERM)


@part
def _read(probe: Any) -> Any:
    value = read_double(probe.address) - read_double(probe.minus)
    if probe.function:
        value = math.sin(value) if probe.function == SINE else math.cos(value)
    return probe.low if value < probe.low else probe.high if value > probe.high else value


@part
def _total(robot: Any, term: Any) -> float:
    total = 0.0
    for k in range(term.first, term.stop):
        value = _read(_probe(robot.probes, k))
        total += _probe(robot.probes, k).weight * (value * value if term.kind in (SQUARES, NORM) else value)
    return total


@part
def reset(robot: Any, observation: Any, random: Any) -> None:
    """Nothing: Gymnasium draws the start."""


@part(forceinline=False)
def step(robot: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    """An unstable simulation ends the episode with a reward of NaN."""
    for k in range(robot.term_count):
        term = _term(robot.terms, k)
        if term.kind == CHANGE:
            term.before = _total(robot, term)
    copy_bytes(robot.controls, action.ctypes.data, 8 * len(action))
    for frame in range(robot.frame_skip + (robot.mj_forces != 0)):
        function = robot.mj_step if frame < robot.frame_skip else robot.mj_forces
        if not guarded_call(robot.error_hook, function, robot.model, robot.data):
            robot.fatal = 1
            return math.nan, True
    for k in range(3):
        if read_int(robot.warnings + k * _WARNING_BYTES):
            return math.nan, True

    for k in range(robot.observed):
        observation[k] = _read(_probe(robot.probes, k))
    healthy = True
    for k in range(robot.observed, robot.observed + robot.vital):
        probe = _probe(robot.probes, k)
        healthy &= probe.low < read_double(probe.address) < probe.high
    reward = robot.constant_reward + robot.healthy_reward * healthy
    for k in range(robot.term_count):
        term = _term(robot.terms, k)
        value = _total(robot, term) - term.before
        reward += term.scale * min(max(math.sqrt(value) if term.kind == NORM else value, term.low), term.high)
    return reward, robot.terminates != 0 and not healthy


ROBOTICS = Dynamics(reset, step, "robot")
