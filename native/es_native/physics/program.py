"""One step of a task, from controls to observation, as a function of one table.

The table is float64, with a column for each lane. After it comes the memory that the function keeps between calls.
"""

from dataclasses import dataclass
from typing import Any

from es_native.physics.fields import FORCE_FIELDS, force_fields, kinematic_fields
from es_native.physics.integrators import JointState, integrate
from es_native.physics.model import JointType, Model
from es_native.physics.parameters import with_values
from es_native.physics.pivoting import LaneMasks
from es_native.physics.sensors import sensor_data
from es_native.physics.solver import PhysicsSolution, solve
from es_native.physics.spatial import TracedArray, array, choose, narrowed, zeros
from es_native.physics.task import TaskSpec, is_healthy, observation, reward
from es_native.physics.tracing import Kind, Trace, Variable, any_lane, narrow, where

# The first rows of the table. The caller writes three flags, each 0 or 1:
LIVE = 0  # whether the lane's results are wanted; if not, they are undefined, and so is its state afterwards
WARM = 1  # whether the lane's last step was of the same episode
STEPS = 2  # whether to step, or only to observe the state, as after a reset; the same in all lanes
# The function writes:
REWARD = 3
TERMINATED = 4
UNSTABLE = 5
# Both write the state: qpos, qvel and an entry for each term of the reward.
# The model's parameters, the controls and the observation follow.
STATE = 6

_LARGEST = 1e10  # of a position, velocity or acceleration; MuJoCo's mjMAXVAL


@dataclass(frozen=True)
class Program:
    """All that the simulator's code depends on. The properties say which rows of the table hold what."""

    model: Model
    task: TaskSpec
    precision: Kind = Kind.SINGLE

    @property
    def qpos(self) -> slice:
        return slice(STATE, STATE + self.model.nq)

    @property
    def qvel(self) -> slice:
        return _after(self.qpos, self.model.nv)

    @property
    def sums(self) -> slice:
        """A row for each reward term, in which a term that measures a change keeps its last sum."""
        return _after(self.qvel, len(self.task.terms))

    @property
    def parameters(self) -> slice:
        """A row for each of `model.parameters`, which the caller writes."""
        return _after(self.sums, len(self.model.parameters))

    @property
    def controls(self) -> slice:
        return _after(self.parameters, len(self.model.motors))

    @property
    def observation(self) -> slice:
        return _after(self.controls, len(self.task.observation))

    @property
    def rows(self) -> int:
        return int(self.observation.stop)


def trace_step(program: Program) -> Trace:
    """Trace the function that steps a task once."""
    task = program.task
    trace = Trace(program.precision)
    table = [Variable(trace, Kind.DOUBLE, row=row) for row in range(program.rows)]
    values = dict(zip(program.model.parameters, narrowed(_read(table[program.parameters])), strict=True))
    model = with_values(program.model, values.__getitem__)
    steps = _flag(table[STEPS])
    controls = narrowed(_read(table[program.controls]))

    qpos = trace.variables(_working_precision(model, _read(table[program.qpos])))
    qvel = trace.variables(narrowed(_read(table[program.qvel])))
    state = JointState(qpos, qvel)
    solution, sensordata, overflows = _simulate(trace, model, task, state, controls, table)

    reads_forces = any(task.entries_read(name) for name in FORCE_FIELDS)
    fields = force_fields(trace, model, solution) if reads_forces else {}
    fields |= kinematic_fields(model, solution.kinematics)
    fields["qpos"] = choose(steps, state.qpos.get(), _read(table[program.qpos]))
    fields["qvel"] = choose(steps, state.qvel.get(), _read(table[program.qvel]))
    fields["ctrl"] = controls
    fields["actuator_force"] = solution.actuation.motor_forces
    fields["qfrc_actuator"] = solution.actuation.joint_forces
    fields["sensordata"] = sensordata
    if reads_forces:
        # MuJoCo computes the contact forces only in a step, so they are 0 after a reset.
        fields["cfrc_ext"] = array(choose(steps, row, zeros(6)) for row in fields["cfrc_ext"])

    _write(table[program.qpos], fields["qpos"])
    _write(table[program.qvel], fields["qvel"])
    _write(table[program.observation], observation(task, fields))
    table[REWARD].set(reward(task, fields, table[program.sums]))
    table[TERMINATED].set(where(is_healthy(task, fields), 0.0, float(task.terminates)))
    unstable = overflows
    for value in [*controls, *state.qpos.get(), *state.qvel.get(), *solution.accelerations.joints]:
        in_range = abs(narrow(value)) < _LARGEST  # false for NaN
        unstable = unstable | ~in_range
    table[UNSTABLE].set(where(unstable, 1.0, 0.0))
    return trace


def _simulate(
    trace: Trace, model: Model, task: TaskSpec, state: JointState, controls: TracedArray, table: list[Variable]
) -> tuple[PhysicsSolution, TracedArray, Any]:
    """Run the frames of a step. Return the last solution, `sensordata`, and the lanes with too many contacts."""
    live = _flag(table[LIVE])
    steps = _flag(table[STEPS])
    warm = trace.variable(_flag(table[WARM]), Kind.MASK)
    overflows = trace.variable(False, Kind.MASK)
    sensor_entries = task.entries_read("sensordata")
    sensordata = trace.variables([])
    frame = trace.variable(0.0)
    senses = trace.variable(False, Kind.MASK)  # whether the next pass is the one in which the sensors are read

    def one_pass(qpos: TracedArray, qvel: TracedArray) -> PhysicsSolution:
        nonlocal sensordata
        solution = solve(trace, model, qpos, qvel, controls, LaneMasks(live, warm.get()))
        warm.set(True)
        overflows.set(overflows.get() | solution.overflows)
        if sensor_entries:
            with trace.when(any_lane(senses.get())):
                sensordata = trace.variables(sensor_data(trace, model, solution, sensor_entries))
                senses.set(False)
        return solution

    with trace.loop() as loop:
        frame.set(frame.get() + 1)
        is_last = ~(steps & (frame.get() < task.frame_skip))
        senses.set(is_last)
        solution = integrate(trace, model, state, one_pass, steps)
        loop.again = ~is_last
    return solution, sensordata.get(), overflows.get()


def _working_precision(model: Model, qpos: TracedArray) -> TracedArray:
    """qpos in the precision of the physics. What can grow without bound stays float64: a place, a wheel's angle."""
    working = narrowed(qpos)
    for joint in model.joints:
        if joint.type == JointType.FREE:
            working[joint.position_qpos] = qpos[joint.position_qpos]
        elif joint.type == JointType.SLIDE or joint.limits is None:
            working[joint.qpos] = qpos[joint.qpos]
    return working


def _after(rows: slice, count: int) -> slice:
    return slice(rows.stop, rows.stop + count)


def _flag(row: Variable) -> Any:
    """A row of zeros and ones, as a mask."""
    return narrow(row.get()) > 0


def _read(rows: list[Variable]) -> TracedArray:
    return array(row.get() for row in rows)


def _write(rows: list[Variable], values: Any) -> None:
    for row, value in zip(rows, values, strict=True):
        row.set(value)
