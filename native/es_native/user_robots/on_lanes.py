"""A user's robot on the SIMD simulator. The physics steps all lanes at once, and the user's functions take turns."""

from typing import Any

from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.physics import simulator
from es_native.physics.simulator import lane_record_at
from es_native.user_robots import episode
from es_native.user_robots.episode import copy_entries


@part
def _begin(robot: Any, lane: Any) -> None:
    """Start from the block's state. The spare vector must have the episode's parameters."""
    copy_entries(robot.inputs, robot.block, lane.spare)
    simulator.begin(lane)
    copy_entries(robot.outputs, lane.column, robot.block)


@part(forceinline=False)
def _reset(robot: Any, observation: Any, random: Any) -> None:
    lane = lane_record_at(robot.lane, 0)
    episode.begin(robot, random)
    copy_entries(robot.parameters, 0, lane.spare)
    _begin(robot, lane)
    episode.observe_start(robot, observation)


@part
def _place(robot: Any, coordinates: Any, observation: Any) -> None:
    """Go on with the same episode from this qpos and qvel. `observe` is not called, as it may change the state."""
    lane = lane_record_at(robot.lane, 0)
    robot.is_unstable = 0
    episode.write_coordinates(robot, coordinates)
    simulator.copy_to_spare(lane)
    _begin(robot, lane)


@part
def _control(robot: Any, action: Any) -> None:
    lane = lane_record_at(robot.lane, 0)
    episode.apply_action(robot, action)
    copy_entries(robot.step_inputs, robot.block, lane.column)
    simulator.take_part(lane)


@part
def _advance(robot: Any) -> None:
    simulator.advance(lane_record_at(robot.lane, 0))


@part
def _outcome(robot: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    lane = lane_record_at(robot.lane, 0)
    robot.is_unstable |= simulator.is_unstable(lane)
    copy_entries(robot.outputs, lane.column, robot.block)
    return episode.finish_step(robot, action, observation)


ON_LANES = Dynamics(
    _reset, _outcome, "user's simd robot", _control, _advance, episode.report, episode.is_unstable, _place
)
