"""A few steps in both simulators, in case this version of MuJoCo or Gymnasium has changed what ours reproduces."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.simd.task import SimdTask
from es_native.physics.batches import place_robots, step_robots

Array = NDArray[np.float64]

_STEPS = 64  # enough for a robot to fall, so that contacts and limits are among them
_TOLERANCE = 2e-3  # of an entry's std
_LEAST_STD = 0.02  # or the rounding of an entry that never varies would count
_AGREEING = 0.9  # the share of steps that must be within it. A contact that only just begins can upset the others


class RecordedSteps(NamedTuple):
    """A row for each step."""

    coordinates: Array  # qpos and qvel before it
    actions: Array
    results: Array  # the observation, the reward, and whether it terminated


def disagreement(env: Any, task: SimdTask, width: int) -> str | None:
    """Why the simulator cannot stand in for this environment, if it cannot."""
    expected = random_steps(env, _STEPS)
    if len(expected.results) < _STEPS // 2:
        return "MuJoCo finds this model unstable under random actions, so the two simulators cannot be compared"
    errors = step_errors(simulated_results(task, expected, width), expected.results, _LEAST_STD)
    if np.mean(errors < _TOLERANCE) >= _AGREEING:
        return None
    return (
        f"{np.sum(~(errors < _TOLERANCE))} of {len(errors)} test steps disagree with the installed MuJoCo; its version "
        "may have other physics, its solver may stop early, or the contacts may be too hard for float32"
    )


def random_steps(env: Any, count: int, episode_steps: int = _STEPS, seed: int = 0) -> RecordedSteps:
    """Steps of random play in MuJoCo, which go on after a fall. Unstable ones are left out."""
    robot = env.unwrapped
    robot.action_space.seed(seed)
    rows = []
    is_sound = False
    for step in range(count):
        action = robot.action_space.sample().astype(np.float64)
        try:
            if not is_sound or step % episode_steps == 0:
                robot.reset(seed=seed + step)
            coordinates = robot.state_vector()
            robot.set_state(
                robot.data.qpos.copy(), robot.data.qvel.copy()
            )  # so that xpos and the like are of this state
            observation, reward, terminated, _, _ = robot.step(action)
            is_sound = not mujoco_library.was_unstable(env)
        except Exception as error:
            if not mujoco_library.is_fatal(error):
                raise
            is_sound = False
        if is_sound:
            rows.append((coordinates, action, [*observation, reward, terminated]))
    return RecordedSteps(*(np.array([row[column] for row in rows], np.float64) for column in range(3)))


def simulated_results(task: SimdTask, steps: RecordedSteps, width: int) -> Array:
    count = len(steps.results)
    robots = task.simulator(count, width)
    observations = np.zeros((count, len(task.program.task.observation)))
    rewards = np.zeros(count)
    terminated = np.zeros(count, bool)
    place_robots(robots.robots, steps.coordinates, observations)
    step_robots(robots.robots, width, np.ones(count, bool), steps.actions, observations, rewards, terminated)
    return np.column_stack([observations, rewards, terminated])


def step_errors(found: Array, expected: Array, least_std: float) -> Array:
    """The error of each row's worst entry, in units of that entry's std."""
    errors: Array = (np.abs(found - expected) / np.maximum(expected.std(axis=0), least_std)).max(axis=1)
    return errors
