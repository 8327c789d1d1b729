"""Compares a few steps in both simulators, in case this version of MuJoCo or Gymnasium has other physics."""

from typing import Any, NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.simd.base import SimdTaskBase
from es_native.physics.batches import place_kernel, step_kernel

_STEPS = 64  # enough for a robot to fall, so that contacts and limits are among them
_TOLERANCE = 2e-3  # in units of an entry's std
# Without a floor, rounding would count as an error in an entry that never varies. It grows with magnitudes above 1.
_LEAST_STD = 0.02
_LEAST_AGREEMENT = 0.9  # a fraction of the steps; one in which a contact only just begins may differ


class RecordedSteps(NamedTuple):
    """Steps that MuJoCo took, with a row for each."""

    coordinates: Array  # qpos and qvel before the step
    actions: Array
    results: Array  # the observation, the reward, and whether it terminated


def disagreement(env: Any, task: SimdTaskBase, width: int) -> str | None:
    """Why the simulator cannot stand in for this environment, if it cannot."""
    found, expected, magnitudes = task.test_steps(env, _STEPS, width)
    if len(expected) < _STEPS // 2:
        return "MuJoCo finds this model unstable under random actions, so the two simulators cannot be compared"
    least_std = _LEAST_STD * np.maximum(magnitudes, 1.0)
    agrees = step_errors(found, expected, least_std) < _TOLERANCE
    if agrees.mean() >= _LEAST_AGREEMENT:
        return None
    return (
        f"{np.sum(~agrees)} of {len(agrees)} test steps disagree with the installed MuJoCo; its version "
        "may have other physics, or the contacts may be too hard for float32"
    )


def random_steps(env: Any, count: int, episode_steps: int = _STEPS, seed: int = 0) -> RecordedSteps:
    """Steps with random actions in MuJoCo, which go on after a fall. Unstable ones are left out."""
    robot = env.unwrapped
    robot.action_space.seed(seed)
    coordinates = []
    actions = []
    results = []
    is_stable = False
    for step in range(count):
        action = robot.action_space.sample().astype(np.float64)
        try:
            if not is_stable or step % episode_steps == 0:
                robot.reset(seed=seed + step)
            before = robot.state_vector()
            # After a step, xpos and the like belong to an earlier state. Setting the state computes them again.
            robot.set_state(robot.data.qpos.copy(), robot.data.qvel.copy())
            observation, reward, terminated, _, _ = robot.step(action)
            is_stable = not mujoco_library.was_unstable(env)
        except Exception as error:
            if not mujoco_library.is_fatal(error):
                raise
            is_stable = False
        if is_stable:
            coordinates.append(before)
            actions.append(action)
            results.append([*observation, reward, terminated])
    return RecordedSteps(np.array(coordinates), np.array(actions), np.array(results, np.float64))


def simulated_results(task: SimdTaskBase, steps: RecordedSteps, width: int) -> Array:
    """The results of the same steps on the SIMD simulator."""
    count = len(steps.results)
    simulator = task.simulator(count, width)
    observations = np.zeros((count, len(task.program.task.observation)))
    rewards = np.zeros(count)
    terminated = np.zeros(count, bool)
    if count:
        place_kernel(task.dynamics)(simulator.robots, steps.coordinates, observations)
        step_robots = step_kernel(task.dynamics)
        step_robots(simulator.robots, width, np.ones(count, bool), steps.actions, observations, rewards, terminated)
    return np.column_stack([observations, rewards, terminated])


def step_errors(found: Array, expected: Array, least_std: Array | float) -> Array:
    """The error of each row's worst entry, in units of that entry's std."""
    std = np.maximum(expected.std(axis=0), least_std)
    errors: Array = (np.abs(found - expected) / std).max(axis=1)
    return errors
