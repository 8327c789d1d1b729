"""A user's robot on MuJoCo itself. The compiled runner and the Gymnasium environment both use these parts."""

from typing import Any

from es_native.addresses import doubles_at, read_int
from es_native.episodes import Dynamics
from es_native.guard import WARNING_BYTES
from es_native.jit import part
from es_native.user_robots import episode
from es_native.user_robots.episode import call_mujoco, copy_entries

_ABSOLUTE = 0  # The tables hold the addresses of MuJoCo's entries, and not offsets.


@part
def _read_outputs(robot: Any) -> None:
    for index in range(robot.warnings.count):
        if read_int(robot.warnings.address + index * WARNING_BYTES):
            robot.is_unstable = 1
    copy_entries(robot.outputs, _ABSOLUTE, robot.block)


@part(forceinline=False)
def _reset(robot: Any, observation: Any, random: Any) -> None:
    episode.begin(robot, random)
    call_mujoco(robot, robot.mj_resetData)
    copy_entries(robot.inputs, robot.block, _ABSOLUTE)
    call_mujoco(robot, robot.mj_forward)
    # MuJoCo computes these here only if the model has certain sensors. They are always 0, as in the lanes.
    forces = doubles_at(robot.contact_forces.address, robot.contact_forces.count)
    for index in range(len(forces)):
        forces[index] = 0.0
    _read_outputs(robot)
    episode.observe_start(robot, observation)


@part(forceinline=False)
def _step(robot: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    _read_outputs(robot)  # The caller of a Gymnasium environment may have changed MuJoCo's data.
    episode.apply_action(robot, action)
    copy_entries(robot.inputs, robot.block, _ABSOLUTE)
    for _ in range(robot.frame_skip):
        call_mujoco(robot, robot.mj_step)
    call_mujoco(robot, robot.mj_rnePostConstraint)
    _read_outputs(robot)
    return episode.finish_step(robot, action, observation)


ON_MUJOCO = Dynamics(_reset, _step, "user's robot", report=episode.report, is_unstable=episode.is_unstable)
