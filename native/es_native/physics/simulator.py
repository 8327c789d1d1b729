"""Robots in the lanes of one or more vectors, and the kernels that start and step them one at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from es_native.addresses import CACHE_LINE, aligned_zeros, call_function, read_double, record_reader, write_double
from es_native.arrays import FLOAT64_BYTES, Float64Array
from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.physics.compiler import compiled
from es_native.physics.program import LIVE, REWARD, STATE, STEPS, TERMINATED, UNSTABLE, WARM, Program

UNIFORM, NORMAL, DISC = range(3)


class Draw(NamedTuple):
    """How an entry of qpos or qvel starts: centre + scale × noise.

    The noise is uniform within ±1, or standard normal. With DISC, this entry and the one before lie in the unit disc.
    """

    kind: int
    centre: float
    scale: float


_DRAW = np.dtype([("kind", "i8"), ("centre", "f8"), ("scale", "f8")])
_ROBOT = np.dtype(
    [
        # Addresses:
        ("function", "i8"),  # the compiled step
        ("vector", "i8"),  # the memory of the vector that holds this robot; it begins with the table
        ("column", "i8"),  # the robot's own entry in the table's first row
        ("spare", "i8"),  # the memory of the spare vector
        ("draws", "i8"),
        # Sizes:
        ("row_bytes", "i8"),
        ("coordinates", "i8"),  # the number of entries in qpos and qvel
        # Rows of the table:
        ("controls", "i8"),  # the first control
        ("observation", "i8"),  # the first entry of the observation, just after the last control
        ("rows", "i8"),  # the end
    ]
)
_draw_at = record_reader(_DRAW)
lane_record_at = record_reader(_ROBOT)


class Simulator:
    """The memory of `count` robots. `robots` has a record for each, which the parts below take as their state."""

    def __init__(self, program: Program, draws: list[Draw], count: int, width: int) -> None:
        self.program = program
        self.width = width
        self._arguments = (program, draws, count, width)
        self._draws = np.array(draws, _DRAW)
        code = compiled(program, width)
        self._code = code  # `robots` has only its address, and another thread may replace the cached copy.

        # The last vector is a spare. Starts are observed in its first lane, where they cannot disturb an episode.
        vectors = math.ceil(count / width) + 1
        vector_bytes = math.ceil(code.memory_bytes / CACHE_LINE) * CACHE_LINE
        self._memory = aligned_zeros(vectors * vector_bytes).reshape(vectors, vector_bytes)
        floats = self._memory.view(np.float64)
        tables = floats[:, : program.rows * width].reshape(vectors, program.rows, width)
        self._tables = tables[:-1]
        self._tables[:, STEPS] = 1.0
        spare_table = tables[-1]
        spare_table[LIVE, 0] = 1.0
        self.robots = self._robot_records(count, code.function)

    def __reduce__(self) -> tuple[Any, ...]:
        """`robots` holds addresses, so a copy is built anew."""
        return Simulator, self._arguments, self._memory

    def __setstate__(self, memory: NDArray[np.uint8]) -> None:
        self._memory[...] = memory

    def read(self, rows: slice) -> Float64Array:
        """A copy of some rows of the table, with a row for each robot."""
        by_lane = self._tables[:, rows].transpose(0, 2, 1)  # (vector, lane, row)
        return np.concatenate(by_lane)[: len(self.robots)]

    def write(self, rows: slice, values: Float64Array) -> None:
        """The reverse of `read`."""
        for index, row in enumerate(values):
            vector, lane = divmod(index, self.width)
            self._tables[vector, rows, lane] = row

    def unstable(self) -> NDArray[np.bool_]:
        """For each robot that took part in the last step, whether it became unstable."""
        flags: NDArray[np.bool_] = self.read(slice(UNSTABLE, UNSTABLE + 1))[:, 0] != 0
        return flags

    def info(self) -> dict[str, Float64Array]:
        """The task's own numbers by name, with an entry for each robot."""
        return {}

    def _robot_records(self, count: int, function: int) -> NDArray[Any]:
        vector, lane = np.divmod(np.arange(count), self.width)
        robots = np.zeros(count, _ROBOT)
        robots["function"] = function
        robots["vector"] = self._memory.ctypes.data + self._memory.strides[0] * vector
        robots["column"] = robots["vector"] + FLOAT64_BYTES * lane
        robots["spare"] = self._memory[-1].ctypes.data
        robots["draws"] = self._draws.ctypes.data
        robots["row_bytes"] = FLOAT64_BYTES * self.width
        robots["coordinates"] = self.program.model.nq + self.program.model.nv
        robots["controls"] = self.program.controls.start
        robots["observation"] = self.program.observation.start
        robots["rows"] = self.program.rows
        return robots


@part
def _get(robot: Any, column: int, row: int) -> Any:
    return read_double(column + row * robot.row_bytes)


@part
def _set(robot: Any, column: int, row: int, value: float) -> None:
    write_double(column + row * robot.row_bytes, value)


@part
def _observe(robot: Any, observation: Any) -> None:
    """Copy the robot's observation out of the table.

    The only effect that other lanes can have is on the sign of a zero. Adding 0 removes it: -0 becomes 0.
    """
    row_bytes = robot.row_bytes  # read once: the compiler must assume that a write could change the record
    first = robot.column + robot.observation * row_bytes
    for index in range(robot.rows - robot.observation):
        observation[index] = read_double(first + index * row_bytes) + 0.0


@part
def begin(robot: Any) -> None:
    """Observe the state in the spare vector, and move it to the robot's lane."""
    call_function(robot.function, robot.spare)
    for row in range(STATE, robot.rows):
        _set(robot, robot.column, row, _get(robot, robot.spare, row))
    _set(robot, robot.column, WARM, 0.0)


@part
def copy_to_spare(robot: Any) -> None:
    for row in range(STATE, robot.rows):
        _set(robot, robot.spare, row, _get(robot, robot.column, row))


@part(forceinline=False)
def reset(robot: Any, observation: Any, random: Any) -> None:
    """Start an episode from random qpos and qvel."""
    for index in range(robot.coordinates):
        draw = _draw_at(robot.draws, index)
        noise = random.normal(0.0, 1.0) if draw.kind == NORMAL else random.uniform(-1.0, 1.0)
        if draw.kind == DISC:
            other = random.uniform(-1.0, 1.0)
            while noise * noise + other * other >= 1.0:
                noise = random.uniform(-1.0, 1.0)
                other = random.uniform(-1.0, 1.0)
            previous = _draw_at(robot.draws, index - 1)
            _set(robot, robot.spare, STATE + index - 1, previous.centre + previous.scale * other)
        _set(robot, robot.spare, STATE + index, draw.centre + draw.scale * noise)
    begin(robot)
    _observe(robot, observation)


@part
def place(robot: Any, coordinates: Any, observation: Any) -> None:
    """Like `reset`, with qpos and then qvel given."""
    for index in range(robot.coordinates):
        _set(robot, robot.spare, STATE + index, coordinates[index])
    begin(robot)
    _observe(robot, observation)


@part
def take_part(robot: Any) -> None:
    """Have the robot take part in its vector's next step."""
    _set(robot, robot.column, LIVE, 1.0)


@part
def control(robot: Any, action: Any) -> None:
    for row in range(robot.controls, robot.observation):
        _set(robot, robot.column, row, action[row - robot.controls])
    take_part(robot)


@part
def advance(robot: Any) -> None:
    """Step the whole vector that holds this robot."""
    call_function(robot.function, robot.vector)
    for lane in range(robot.row_bytes // FLOAT64_BYTES):
        column = robot.vector + FLOAT64_BYTES * lane
        _set(robot, column, LIVE, 0.0)
        _set(robot, column, WARM, 1.0)


@part
def is_unstable(robot: Any) -> bool:
    return bool(_get(robot, robot.column, UNSTABLE))


@part
def outcome(robot: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    """The reward of the last step, and whether the episode has ended. An unstable one ends with a reward of NaN."""
    if is_unstable(robot):
        return math.nan, True
    _observe(robot, observation)
    reward = _get(robot, robot.column, REWARD)
    terminated = _get(robot, robot.column, TERMINATED) != 0
    return reward, terminated


SIMD_ROBOTICS = Dynamics(reset, outcome, "simd robot", control, advance, is_unstable=is_unstable, place=place)
