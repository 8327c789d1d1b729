"""What an episode of a user's robot does on both simulators.

Each running episode has a `ROBOT` record, and a block of float64 with its `data` and its `state`. The user's functions
see only the block. Tables of `COPY` say what goes from there to the simulator, and what comes back.
"""

import math
import statistics
from typing import Any

import numpy as np

from es_native.addresses import copy_bytes, doubles_at, read_double, record_reader, write_double
from es_native.arrays import FLOAT64_BYTES
from es_native.guard import guarded_call
from es_native.jit import part
from es_native.randomness import next_bits, stream
from es_native.user_robots.entry import CONTROL, OBSERVE, RESET, REWARD, TRY_OBSERVE, call_entry

# One float64 to copy. Both are offsets in bytes, from addresses that the caller gives.
COPY = np.dtype([("source", "i8"), ("target", "i8")])
# An entry of the model becomes nominal × factor. Unless `is_new`, the factor is that of the entry before.
FACTOR = np.dtype([("address", "i8"), ("nominal", "f8"), ("low", "f8"), ("high", "f8"), ("is_new", "i8")])
# A push adds its velocity along (x, y) to the entry of qvel at this offset in the block.
PUSH = np.dtype([("offset", "i8"), ("x", "f8"), ("y", "f8")])
REPORT = np.dtype([("offset", "i8")])  # of an entry of `info` in the block

_TABLE = np.dtype([("address", "i8"), ("count", "i8")])
ROBOT = np.dtype(
    [
        ("entry", "i8"),  # the address of the user's functions
        ("block", "i8"),
        ("first_block", "i8"),  # what the block holds before `reset`
        ("block_bytes", "i8"),
        ("time_offset", "i8"),
        ("timestep", "f8"),
        ("frame_skip", "i8"),
        ("is_unstable", "i8"),
        # The user's functions have their own stream, so that randomisation does not change what they draw.
        ("user_stream", "i8", (1,)),
        ("disturbance_stream", "i8", (1,)),
        ("noise", _TABLE),  # the std for each entry of the observation, or no entries
        ("push_speed", "f8"),
        ("push_probability", "f8"),  # in each step
        ("pushes", _TABLE),
        ("factors", _TABLE),
        ("reports", _TABLE),
        ("inputs", _TABLE),  # from the block to the simulator
        ("outputs", _TABLE),  # and back
        # MuJoCo's structures and functions. A function that is not needed is 0.
        ("model", "i8"),
        ("data", "i8"),
        ("mj_setConst", "i8"),
        ("set_handler", "i8"),  # these three are for `guarded_call`
        ("get_log_handler", "i8"),
        ("buffer_key", "i8"),
        # Only on MuJoCo:
        ("mj_resetData", "i8"),
        ("mj_forward", "i8"),
        ("mj_step", "i8"),
        ("mj_rnePostConstraint", "i8"),
        ("warnings", _TABLE),  # MuJoCo's counts of faults
        ("contact_forces", _TABLE),  # the entries of cfrc_ext
        ("is_fatal", "i8"),  # whether MuJoCo has reported an error
        # Only in the lanes:
        ("lane", "i8"),  # the address of the simulator's own record
        ("step_inputs", _TABLE),  # those of the inputs that can change before a step
        ("parameters", _TABLE),  # from the model to the simulator
    ]
)

# Noise is looked up among evenly spaced quantiles, which is ten times as fast as the method of Box and Muller.
_QUANTILE_BITS = 12
_QUANTILE_COUNT = 2**_QUANTILE_BITS
_QUANTILES = np.array(statistics.NormalDist().quantiles(2 * _QUANTILE_COUNT)[::2], np.float32)

_copy_at = record_reader(COPY)
_factor_at = record_reader(FACTOR)
_push_at = record_reader(PUSH)
_report_at = record_reader(REPORT)


@part
def copy_entries(table: Any, source: int, target: int) -> None:
    """Adding 0 turns -0 into 0. The sign of a zero is the only effect that other lanes can have."""
    address = table.address  # read once: the compiler must assume that a write could change the record
    for index in range(table.count):
        copy = _copy_at(address, index)
        write_double(target + copy.target, read_double(source + copy.source) + 0.0)


@part
def call_mujoco(robot: Any, function: int) -> None:
    """Call `function(model, data)`, unless it is 0 or an earlier call has failed."""
    if not function or robot.is_fatal:
        return
    if not guarded_call(robot.set_handler, robot.get_log_handler, robot.buffer_key, function, robot.model, robot.data):
        robot.is_fatal = 1
        robot.is_unstable = 1


@part
def begin(robot: Any, random: Any) -> None:
    """Draw the episode's model, and have the user's `reset` fill the block."""
    robot.is_unstable = 0
    robot.is_fatal = 0
    robot.user_stream[0] = next_bits(random)
    robot.disturbance_stream[0] = next_bits(random)
    factor = 1.0
    for index in range(robot.factors.count):
        entry = _factor_at(robot.factors.address, index)
        if entry.is_new:
            factor = random.uniform(entry.low, entry.high)
        write_double(entry.address, entry.nominal * factor)
    call_mujoco(robot, robot.mj_setConst)
    copy_bytes(robot.block, robot.first_block, robot.block_bytes)
    call_entry(robot.entry, RESET, robot.block, 0, stream(robot.user_stream))


@part
def apply_action(robot: Any, action: Any) -> None:
    """Have the user's `control` change the block, and push the robot now and then."""
    call_entry(robot.entry, CONTROL, robot.block, action.ctypes.data, stream(robot.user_stream))
    random = stream(robot.disturbance_stream)
    if robot.push_speed and random.uniform(0.0, 1.0) < robot.push_probability:
        angle = random.uniform(0.0, math.tau)
        for index in range(robot.pushes.count):
            push = _push_at(robot.pushes.address, index)
            change = robot.push_speed * (push.x * math.cos(angle) + push.y * math.sin(angle))
            write_double(robot.block + push.offset, read_double(robot.block + push.offset) + change)


@part
def observe(robot: Any, observation: Any) -> None:
    call_entry(robot.entry, OBSERVE, robot.block, observation.ctypes.data, stream(robot.user_stream))
    stds = doubles_at(robot.noise.address, robot.noise.count)
    for index in range(len(stds)):
        quantile = next_bits(stream(robot.disturbance_stream)) >> np.uint64(64 - _QUANTILE_BITS)
        observation[index] += stds[index] * _QUANTILES[quantile]


@part
def observe_start(robot: Any, observation: Any) -> None:
    call_entry(robot.entry, TRY_OBSERVE, robot.block, 0, stream(robot.user_stream))
    observe(robot, observation)


@part
def finish_step(robot: Any, action: Any, observation: Any) -> tuple[float, bool]:
    """The reward, and whether the episode has ended. The block must have the simulator's outputs."""
    if robot.is_unstable:
        return math.nan, True
    time = read_double(robot.block + robot.time_offset)
    for _ in range(robot.frame_skip):  # This rounds as MuJoCo does.
        time += robot.timestep
    write_double(robot.block + robot.time_offset, time)
    reward, terminated = call_entry(robot.entry, REWARD, robot.block, action.ctypes.data, stream(robot.user_stream))
    observe(robot, observation)
    return reward, terminated


@part
def write_coordinates(robot: Any, coordinates: Any) -> None:
    """Put qpos and then qvel into the block, which begins with them."""
    copy_bytes(robot.block, coordinates.ctypes.data, FLOAT64_BYTES * len(coordinates))


@part
def report(robot: Any, index: int) -> Any:
    return read_double(robot.block + _report_at(robot.reports.address, index).offset)


@part
def is_unstable(robot: Any) -> bool:
    return bool(robot.is_unstable)
