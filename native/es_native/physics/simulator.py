"""Robots in the lanes of one or more vectors, and the kernels that start and step them one at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from es_native.addresses import CACHE_LINE, aligned_zeros, call_function, read_double, record_reader, write_double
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
_ADDRESSES = ("function", "vector", "column", "spare", "draws")  # `column` is where the lane's own entries begin
_COUNTS = ("row_bytes", "coordinates", "controls", "observation", "rows")  # the last three are rows of the table
_ROBOT = np.dtype([(name, "i8") for name in (*_ADDRESSES, *_COUNTS)])
_draw = record_reader(_DRAW)


class Simulator:
    """Memory for `count` robots. The kernels below each take one of `robots`."""

    def __init__(self, program: Program, draws: list[Draw], count: int, width: int) -> None:
        code = compiled(program, width)
        vectors = math.ceil(count / width)
        stride = math.ceil(code.memory_bytes / CACHE_LINE) * CACHE_LINE
        # The last vector is a spare. Starts are observed there, where they cannot disturb a running episode.
        memory = aligned_zeros((vectors + 1) * stride).reshape(vectors + 1, stride)
        tables = memory.view(np.float64)[:, : program.rows * width].reshape(vectors + 1, program.rows, width)
        tables[:-1, STEPS] = 1.0
        tables[-1, LIVE, 0] = 1.0
        self.program = program
        self.width = width
        self._arguments = (program, draws, count, width)
        self._memory = memory
        self._tables = tables[:-1]
        self._draws = np.array(draws, _DRAW)

        vector, lane = np.divmod(np.arange(count), width)
        self.robots = robots = np.zeros(count, _ROBOT)
        robots["function"] = code.function
        robots["vector"] = memory.ctypes.data + stride * vector
        robots["column"] = robots["vector"] + 8 * lane
        robots["spare"] = memory[-1].ctypes.data
        robots["draws"] = self._draws.ctypes.data
        robots["row_bytes"] = 8 * width
        robots["coordinates"] = len(draws)
        robots["controls"] = program.controls.start
        robots["observation"] = program.observation.start
        robots["rows"] = program.rows

    def __reduce__(self) -> tuple[Any, ...]:
        """`robots` holds addresses, so a copy is built anew."""
        return Simulator, self._arguments, self._memory

    def __setstate__(self, memory: NDArray[np.uint8]) -> None:
        self._memory[...] = memory

    def read(self, rows: slice) -> NDArray[np.float64]:
        """A copy of some rows of the table, with a row for each robot."""
        return np.concatenate(self._tables[:, rows].transpose(0, 2, 1))[: len(self.robots)]


@part
def _get(robot: Any, column: int, row: int) -> Any:
    return read_double(column + row * robot.row_bytes)


@part
def _set(robot: Any, column: int, row: int, value: float) -> None:
    write_double(column + row * robot.row_bytes, value)


@part
def _observe(robot: Any, observation: Any) -> None:
    """Adding 0 turns -0 into 0. The sign of a zero is the only trace that other lanes can leave."""
    row_bytes = robot.row_bytes  # read once: the compiler must assume that a write could change the record
    first = robot.column + robot.observation * row_bytes
    for index in range(robot.rows - robot.observation):
        observation[index] = read_double(first + index * row_bytes) + 0.0


@part
def _begin(robot: Any, observation: Any) -> None:
    """Observe the state in the spare vector, and move it to the robot's lane."""
    call_function(robot.function, robot.spare)
    for row in range(STATE, robot.rows):
        _set(robot, robot.column, row, _get(robot, robot.spare, row))
    _set(robot, robot.column, WARM, 0.0)
    _observe(robot, observation)


@part(forceinline=False)
def reset(robot: Any, observation: Any, random: Any) -> None:
    for index in range(robot.coordinates):
        draw = _draw(robot.draws, index)
        noise = random.normal(0.0, 1.0) if draw.kind == NORMAL else random.uniform(-1.0, 1.0)
        if draw.kind == DISC:
            other = random.uniform(-1.0, 1.0)
            while noise * noise + other * other >= 1.0:
                noise = random.uniform(-1.0, 1.0)
                other = random.uniform(-1.0, 1.0)
            before = _draw(robot.draws, index - 1)
            _set(robot, robot.spare, STATE + index - 1, before.centre + before.scale * other)
        _set(robot, robot.spare, STATE + index, draw.centre + draw.scale * noise)
    _begin(robot, observation)


@part
def place(robot: Any, coordinates: Any, observation: Any) -> None:
    """Like `reset`, with qpos and then qvel given."""
    for index in range(robot.coordinates):
        _set(robot, robot.spare, STATE + index, coordinates[index])
    _begin(robot, observation)


@part
def control(robot: Any, action: Any) -> None:
    """Have the robot take part in its vector's next step."""
    for row in range(robot.controls, robot.observation):
        _set(robot, robot.column, row, action[row - robot.controls])
    _set(robot, robot.column, LIVE, 1.0)


@part
def advance(robot: Any) -> None:
    """Step the whole vector that holds this robot."""
    call_function(robot.function, robot.vector)
    for lane in range(robot.row_bytes // 8):
        _set(robot, robot.vector + 8 * lane, LIVE, 0.0)
        _set(robot, robot.vector + 8 * lane, WARM, 1.0)


@part
def outcome(robot: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    """The reward of the last step, and whether the episode has ended. An unstable one ends with a reward of NaN."""
    if _get(robot, robot.column, UNSTABLE):
        return math.nan, True
    _observe(robot, observation)
    return _get(robot, robot.column, REWARD), _get(robot, robot.column, TERMINATED) != 0


SIMD_ROBOTICS = Dynamics(reset, outcome, "simd robot", control, advance)
