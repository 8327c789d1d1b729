"""A user's robot as a program for the SIMD simulator."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from es_engine.arrays import Array
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.simd.base import ComparedSteps, SimdTaskBase, check_support
from es_engine.rollouts.simd.model import read_model
from es_engine.rollouts.simd.sensors import sensors_with_entries
from es_engine.rollouts.simd.solver_cap import with_converged_solver
from es_engine.rollouts.tasks.robot import UNBOUNDED
from es_engine.rollouts.user_robots.memory import CompiledRobot, Entry, RobotMemory, addresses_in
from es_engine.rollouts.user_robots.randomization import varied_fields
from es_native.arrays import FLOAT64_BYTES
from es_native.physics.batches import place_kernel, step_kernel
from es_native.physics.fields import FORCE_FIELDS
from es_native.physics.program import Program
from es_native.physics.simulator import SIMD_ROBOTICS, Simulator
from es_native.physics.task import Probe, TaskSpec
from es_native.tasks.robot import PLAIN
from es_native.user_robots.on_lanes import ON_LANES

_TEST_EPISODE_STEPS = 32
# In metres and radians. A start without noise often has geoms that are exactly parallel, or that only just touch.
# There the contacts depend on rounding, so a test episode starts a little off.
_TEST_START_NOISE = 1e-3


class _TestStep(NamedTuple):
    """A step that MuJoCo took."""

    coordinates: Array  # qpos and qvel before the step
    parameters: Array
    controls: Array
    outputs: Array
    magnitudes: Array  # for each output, as in `ComparedSteps`


class UserSimdTask(SimdTaskBase):
    """The program has no reward, and its observation is all else that the robot's functions can read."""

    dynamics = ON_LANES

    def __init__(self, compiled: CompiledRobot) -> None:
        self.compiled = compiled
        robot = compiled.robot
        sensors = sensors_with_entries(compiled.model, compiled.reads("sensordata"))
        check_support(_with_least_friction(compiled), sensors)
        probes = tuple(Probe(entry, 0.0, PLAIN, UNBOUNDED, 1.0) for entry in compiled.derived.values())
        task = TaskSpec(robot.frame_skip, probes, (), (), 0.0, 0.0, terminates=False)
        self.program = Program(read_model(compiled.model, varied_fields(robot.randomize)), task)
        self.info_names = tuple(robot.info)

    def simulator(self, count: int, width: int) -> "UserSimulator":
        return UserSimulator(self.compiled, self.program, count, width)

    def naming_slips(self) -> contextlib.AbstractContextManager[None]:
        return self.compiled.naming_slips()

    def test_steps(self, env: Any, count: int, width: int) -> ComparedSteps:
        """These compare all that the functions can read. Only `reset` and `observe` run, for the starts."""
        steps = list(self._random_steps(env.unwrapped, count))
        if not steps:
            return ComparedSteps(np.zeros(0), np.zeros(0))
        coordinates, parameters, controls, expected, magnitudes = map(np.array, zip(*steps, strict=True))
        program = self.program
        simulator = Simulator(program, [], len(steps), width)
        derived = np.zeros((len(steps), len(program.task.observation)))
        place_kernel(SIMD_ROBOTICS)(simulator.robots, coordinates, derived)
        simulator.write(program.parameters, parameters)
        chosen = np.ones(len(steps), bool)
        step_kernel(SIMD_ROBOTICS)(simulator.robots, width, chosen, controls, derived, np.zeros(len(steps)), ~chosen)
        found = np.hstack([simulator.read(program.qpos), simulator.read(program.qvel), derived])
        return ComparedSteps(found, expected, magnitudes)

    def _random_steps(self, env: Any, count: int) -> Iterator[_TestStep]:
        """The stable ones among `count` steps on MuJoCo."""
        entries = self.compiled.outputs.values()
        is_force = np.array([_is_force_or_acceleration(self.compiled.model, entry) for entry in entries])
        rng = np.random.default_rng(0)
        is_stable = False
        for step in range(count):
            try:
                if not is_stable or step % _TEST_EPISODE_STEPS == 0:
                    env.reset(seed=step)
                    model = with_converged_solver(env.model)
                    data = mujoco.MjData(model)
                    data.qpos, data.qvel = env.data.qpos, env.data.qvel
                    mujoco.mj_integratePos(model, data.qpos, rng.normal(0.0, _TEST_START_NOISE, model.nv), 1.0)
                coordinates = np.concatenate([data.qpos, data.qvel])
                is_limited = model.actuator_ctrllimited[:, np.newaxis]
                data.ctrl = rng.uniform(*np.where(is_limited, model.actuator_ctrlrange, [-1.0, 1.0]).T)
                mujoco.mj_step(model, data, self.compiled.robot.frame_skip)
                mujoco.mj_rnePostConstraint(model, data)
                is_stable = not mujoco_library.fault_counts(data).any()
            except mujoco.FatalError:
                is_stable = False
            if is_stable:
                parameters = _values(model, self.program.model.parameters)
                outputs = _values(data, entries)
                # A force or an acceleration can be the small difference of large ones, as it is for a body at rest.
                largest = max(np.abs(each).max() for each in (data.cfrc_ext, data.cfrc_int, data.cacc))
                magnitudes = np.where(is_force, largest, np.abs(outputs))
                yield _TestStep(coordinates, parameters, data.ctrl.copy(), outputs, magnitudes)


class UserSimulator(Simulator):
    """A simulator whose `robots` are those of `es_native.user_robots`, each with the record of its lane."""

    def __init__(self, compiled: CompiledRobot, program: Program, count: int, width: int) -> None:
        super().__init__(program, [], count, width)
        model = copy.copy(compiled.model)  # MuJoCo works out each episode's parameters in this.
        self._episodes = RobotMemory(compiled, model, mujoco.MjData(model), count)
        self._lanes = self.robots
        self.robots = self._episodes.robots
        self.robots["lane"] = self._lanes.ctypes.data + self._lanes.itemsize * np.arange(count)

        first_rows = {"qpos": program.qpos.start, "qvel": program.qvel.start, "ctrl": program.controls.start}
        rows: dict[Entry, int] = {entry: first_rows[entry[0]] + entry[1] for entry in compiled.inputs.values()}
        rows |= {entry: row for row, entry in enumerate(compiled.derived.values(), program.observation.start)}
        row_bytes = FLOAT64_BYTES * width
        inputs = [row_bytes * rows[entry] for entry in compiled.inputs.values()]
        outputs = [row_bytes * rows[entry] for entry in compiled.outputs.values()]
        parameters = [row_bytes * row for row in range(program.rows)[program.parameters]]
        self._episodes.set_copies("inputs", compiled.inputs, inputs)
        moves_state = compiled.robot.control or compiled.robot.push_speed
        first = 0 if moves_state else model.nq + model.nv  # The controls come last.
        self._episodes.set_copies("step_inputs", list(compiled.inputs)[first:], inputs[first:])
        self._episodes.set_copies("outputs", outputs, compiled.outputs)
        self._episodes.set_copies("parameters", addresses_in(model, program.model.parameters), parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        streams = self.robots[["user_stream", "disturbance_stream"]].copy()
        arguments = (self._episodes.compiled, self.program, len(self.robots), self.width)
        return UserSimulator, arguments, (self._memory, self._episodes.blocks, streams)

    def __setstate__(self, state: Any) -> None:
        memory, self._episodes.blocks[...], streams = state
        super().__setstate__(memory)
        self.robots[list(streams.dtype.names)] = streams

    def info(self) -> dict[str, Array]:
        states = self._episodes.states
        return {name: states[:, index].copy() for name, index in self._episodes.compiled.robot.info.items()}


def _values(structure: Any, entries: Any) -> Array:
    return np.array([getattr(structure, name).flat[index] for name, index in entries])


def _is_force_or_acceleration(model: Any, entry: Entry) -> bool:
    """Whether an entry of MuJoCo's data depends on the solver's result."""
    field, index = entry
    if field != "sensordata":
        return field in FORCE_FIELDS
    (sensor,) = sensors_with_entries(model, [index])
    return bool(model.sensor_needstage[sensor] == int(mujoco.mjtStage.mjSTAGE_ACC))


def _with_least_friction(compiled: CompiledRobot) -> Any:
    """The model with the hardest contacts that an episode can draw."""
    model = copy.copy(compiled.model)
    for field in ("geom_friction", "pair_friction"):
        low, _ = compiled.robot.randomize.get(field, (1.0, 1.0))
        getattr(model, field)[:] *= low
    return model
