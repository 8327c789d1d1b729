"""The memory of a robot's running episodes: the records, blocks and tables of `es_native.user_robots.episode`."""

import contextlib
import copy
import math
from typing import Any

import mujoco
import numpy as np

from es_engine.arrays import Array
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.user_robots import randomization
from es_engine.rollouts.user_robots.functions import compiled_functions, lengths_text, naming_slips
from es_engine.rollouts.user_robots.layout import entries_of, layout_of
from es_engine.rollouts.user_robots.robot import Robot
from es_native.arrays import FLOAT64_BYTES
from es_native.guard import BUFFER_KEY
from es_native.user_robots.entry import Sizes
from es_native.user_robots.episode import COPY, REPORT, ROBOT

Entry = tuple[str, int]  # a field of MuJoCo's, and a flat index into it


class CompiledRobot:
    """A robot's functions, compiled for its model. `model` keeps the nominal values, whatever an episode draws."""

    def __init__(self, robot: Robot, model: Any, action_shape: tuple[int, ...]) -> None:
        self.robot = robot
        self.model = copy.copy(model)
        data = mujoco.MjData(self.model)
        self.layout = layout_of(self.model, data)
        self.sizes = Sizes(robot.state_size, math.prod(action_shape), robot.observation_size)
        self.code = compiled_functions(robot, self.layout, self.sizes)
        self._lengths = lengths_text(self.layout, self.sizes)

        time, derived_start = self.layout.span("time")
        self.inputs = self._entries(range(time))
        self.derived = self._entries([position for position in self.code.read if position >= derived_start])
        # The simulators return qpos and qvel, and of the other fields only what the functions can read.
        self.outputs = self._entries(range(self.model.nq + self.model.nv)) | self.derived

        with contextlib.suppress(mujoco.FatalError):  # The first episode then fails for the same reason.
            mujoco.mj_forward(self.model, data)
        data.cfrc_ext[:] = 0.0
        fields = [np.ravel(getattr(data, name)) for name in self.layout.shapes]
        self.first_block = np.concatenate([*fields, np.zeros(robot.state_size)])

    def __reduce__(self) -> tuple[Any, ...]:
        """`code` holds an address, so a copy is built anew."""
        return CompiledRobot, (self.robot, self.model, (self.sizes.action,))

    def naming_slips(self) -> contextlib.AbstractContextManager[None]:
        return naming_slips(self.robot, self._lengths)

    def reads(self, field: str) -> list[int]:
        """The flat indices of those entries of a derived field that the functions can read."""
        return [index for name, index in self.derived.values() if name == field]

    def _entries(self, positions: Any) -> dict[int, Entry]:
        """By their offsets in the block, in bytes."""
        offsets = [FLOAT64_BYTES * position for position in positions]
        return dict(zip(offsets, entries_of(self.layout, positions), strict=True))


class RobotMemory:
    """A record and a block for each of `count` episodes. Each reset writes its random factors into `model`."""

    def __init__(self, compiled: CompiledRobot, model: Any, data: Any, count: int) -> None:
        mujoco_library.silence()
        robot = compiled.robot
        layout = compiled.layout
        self.compiled = compiled
        self.blocks = np.tile(compiled.first_block, (count, 1))
        self.robots = robots = np.zeros(count, ROBOT)
        self._owned: list[Any] = [model, data]  # The records hold only the addresses of these.

        robots["entry"] = compiled.code.address
        robots["block"] = [block.ctypes.data for block in self.blocks]
        robots["first_block"] = compiled.first_block.ctypes.data
        robots["block_bytes"] = compiled.first_block.nbytes
        robots["time_offset"] = FLOAT64_BYTES * layout.span("time")[0]
        robots["timestep"] = model.opt.timestep
        robots["frame_skip"] = robot.frame_skip
        offsets = [(FLOAT64_BYTES * (layout.size + index),) for index in robot.info.values()]
        self.set_table("reports", np.array(offsets, REPORT))

        # MuJoCo's bindings give the addresses of their C structures only under this private name.
        robots["model"] = model._address
        robots["data"] = data._address
        robots["set_handler"], robots["get_log_handler"] = mujoco_library.handler_functions()
        robots["buffer_key"] = BUFFER_KEY

        self.set_table("factors", randomization.factor_table(model, robot.randomize))
        if randomization.changes_inertia(robot.randomize):
            randomization.fix_muscle_forces(model)
            self.set_function("mj_setConst")
        if np.any(robot.observation_noise):
            self.set_table("noise", np.full(robot.observation_size, robot.observation_noise))
        if robot.push_speed:
            robots["push_speed"] = robot.push_speed
            robots["push_probability"] = model.opt.timestep * robot.frame_skip / robot.push_interval
            self.set_table("pushes", randomization.push_table(model, layout.span("qvel")[0]))

    @property
    def states(self) -> Array:
        """A view of the user's `state`, with a row for each episode."""
        return self.blocks[:, self.compiled.layout.size :]

    def set_table(self, name: str, table: Array) -> None:
        self._owned.append(table)
        self.robots[name]["address"] = table.ctypes.data
        self.robots[name]["count"] = table.size

    def set_copies(self, name: str, sources: Any, targets: Any) -> None:
        self.set_table(name, np.array(list(zip(sources, targets, strict=True)), COPY))

    def set_function(self, name: str) -> None:
        self.robots[name] = mujoco_library.symbol(name)


def addresses_in(structure: Any, entries: Any) -> list[int]:
    """The addresses of some entries in MuJoCo's model or data."""
    return [getattr(structure, name).ctypes.data + FLOAT64_BYTES * index for name, index in entries]


def memory_on_mujoco(compiled: CompiledRobot, model: Any, data: Any) -> RobotMemory:
    """The memory of one episode that runs in this model and data."""
    memory = RobotMemory(compiled, model, data, count=1)
    memory.set_copies("inputs", compiled.inputs, addresses_in(data, compiled.inputs.values()))
    memory.set_copies("outputs", addresses_in(data, compiled.outputs.values()), compiled.outputs)
    memory.set_table("warnings", mujoco_library.fault_counts(data))
    memory.set_table("contact_forces", data.cfrc_ext)
    for name in ("mj_resetData", "mj_forward", "mj_step"):
        memory.set_function(name)
    if compiled.reads("cfrc_ext"):
        memory.set_function("mj_rnePostConstraint")
    return memory
