"""`make_vec`: a MuJoCo task as a Gymnasium vector environment."""

import sys
import typing
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.properties import own_step_limit
from es_engine.rollouts.inspection import inspect_env
from es_engine.rollouts.simd.choice import (
    Physics,
    announce_on_stderr,
    refusal,
    simd_fallback_reason,
    simd_task,
    warn_of_solver_cap,
)
from es_engine.rollouts.tasks.custom import first_stream_state
from es_engine.rollouts.user_robots.robot import Robot
from es_native.physics.batches import place_kernel, reset_kernel, step_kernel
from es_native.physics.compiler import this_processor

MOST_ENVS = 65_536
_LARGEST_SEED = 2**64


def make_vec(
    env: str | Robot,
    num_envs: int = 1,
    *,
    physics: Physics = "auto",
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    **env_args: Any,
) -> VectorEnv[Any, Any, Any]:
    """`num_envs` copies of a Gymnasium task or a `Robot`, on the SIMD simulator where `physics` and the model allow.

    `env_args` are the task's own keyword arguments. For a MuJoCo task, the result also has `qpos`, `qvel` and
    `set_state`. Its `physics` says which simulator it runs on. The SIMD simulator gives only a `Robot`'s `info`.
    """
    if not isinstance(env, str | Robot):
        raise UsageError(f"env must be the id of a task, such as 'Humanoid-v5', or a Robot, got {env!r:.80}")
    count = validation.whole("num_envs", num_envs, 1, MOST_ENVS)
    if physics not in typing.get_args(Physics):
        raise unknown("physics", physics, typing.get_args(Physics))
    mode = _autoreset_mode(autoreset_mode)

    env_factory = EnvFactory(env, env_args) if isinstance(env, str) else EnvFactory("the robot", env_args, factory=env)
    inspect_env(env_factory)  # raises an error that names a bad argument or model
    single = env_factory.shared_env()
    try:
        if _uses_simd(env_factory.name, single, physics):
            return SimdVectorEnv(single, count, mode)
    finally:
        env_factory.shared.close()
    return MujocoVectorEnv([env_factory.make] * count, autoreset_mode=mode)


def _autoreset_mode(value: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(value)
    except ValueError:
        raise unknown("autoreset_mode", value, [mode.value for mode in AutoresetMode]) from None


def _uses_simd(name: str, env: Any, physics: Physics) -> bool:
    """Whether to run `env` on the SIMD simulator. If that cannot be, "simd" raises an error and "auto" warns."""
    if physics == "mujoco":
        return False
    reason = "render_mode is set" if env.render_mode else simd_fallback_reason(env, announce_on_stderr)
    if reason is None:
        warn_of_solver_cap(env)
        return True
    if physics == "simd":
        raise refusal(name, reason)
    if mujoco_library.is_robot(env):
        warnings.warn(f"{name} runs on MuJoCo itself, as {reason}", RuntimeWarning, stacklevel=3)
    return False


class SimdVectorEnv(VectorEnv[Array, Any, Any]):
    """A vector environment on the SIMD simulator. Each environment is a lane, and does not depend on the others."""

    physics = "simd"

    def __init__(self, env: Any, num_envs: int, mode: AutoresetMode) -> None:
        self.num_envs = num_envs
        self.spec = env.spec
        self.metadata = {"autoreset_mode": mode, "render_modes": []}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)
        self.max_episode_steps = own_step_limit(env)

        width = this_processor().width_for(num_envs)
        self._task = simd_task(env)
        self._simulator = self._task.simulator(num_envs, width)
        self._observations = np.zeros(self.observation_space.shape or ())  # the latest ones
        self._streams = _streams([None] * num_envs)
        self._steps = np.zeros(num_envs, np.int64)
        self._ended = np.zeros(num_envs, bool)  # true from an episode's end until the reset
        self._has_started = False

    @property
    def qpos(self) -> Array:
        """A copy, with a row for each environment."""
        return self._simulator.read(self._simulator.program.qpos)

    @property
    def qvel(self) -> Array:
        return self._simulator.read(self._simulator.program.qvel)

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike) -> None:
        """The next step goes on from here, even for an environment that has just ended."""
        model = self._simulator.program.model
        positions = _rows("qpos", qpos, (self.num_envs, model.nq))
        velocities = _rows("qvel", qvel, (self.num_envs, model.nv))
        if not self._has_started:
            self.reset()
        place_robots = place_kernel(self._task.dynamics)
        place_robots(self._simulator.robots, np.hstack([positions, velocities]), self._observations)
        self._ended[:] = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Environment i gets `seed` + i, or entry i of a list. `options["reset_mask"]` resets only some."""
        chosen = np.ones(self.num_envs, bool)
        if options and "reset_mask" in options:
            self._check_started()
            chosen = _rows("reset_mask", options["reset_mask"], (self.num_envs,)).astype(bool)
        seeds = self._seeds(seed)
        seeded = np.flatnonzero(chosen & [each is not None for each in seeds])
        self._streams[seeded] = _streams([seeds[index] for index in seeded])
        if isinstance(seed, int):
            super().reset(seed=seed)

        self._restart(chosen)
        self._has_started = True
        return self._observations.copy(), self._task_info(chosen)

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        self._check_started()
        actions = _rows("actions", actions, self.action_space.shape or ()).reshape(self.num_envs, -1)
        mode = self.metadata["autoreset_mode"]
        if mode == AutoresetMode.DISABLED and self._ended.any():
            raise UsageError(f"environment {self._ended.argmax()} has ended; reset it with options['reset_mask']")

        stepping = ~self._ended
        observations = self._observations
        rewards = np.zeros(self.num_envs)
        terminated = np.zeros(self.num_envs, bool)
        simulator = self._simulator
        step_robots = step_kernel(self._task.dynamics)
        with self._task.naming_slips():
            step_robots(simulator.robots, simulator.width, stepping, actions, observations, rewards, terminated)
        self._steps += 1
        step_limit = self.max_episode_steps or sys.maxsize
        truncated = stepping & (self._steps >= step_limit)

        info: dict[str, Any] = {}
        unstable = np.isnan(rewards)
        if unstable.any():
            unstable &= simulator.unstable()  # A user's own reward may be NaN too.
        if unstable.any():
            rewards[unstable] = 0.0
            observations[unstable] = 0.0
            # In Gymnasium's vector info, `_key` says which environments have `key`.
            info |= {"unstable": unstable, "_unstable": unstable.copy()}
        self._restart(self._ended)  # those that ended in the step before
        self._ended = terminated | truncated
        if mode == AutoresetMode.SAME_STEP and self._ended.any():
            info |= _final_info(self._ended, observations, self._task_info(self._ended))
            self._restart(self._ended)
        info |= self._task_info(np.ones(self.num_envs, bool))
        return observations.copy(), rewards, terminated, truncated, info

    def _task_info(self, chosen: Array) -> dict[str, Any]:
        info: dict[str, Any] = {}
        for name, values in self._simulator.info().items():
            info |= {name: values, f"_{name}": chosen.copy()}
        return info

    def _restart(self, chosen: Array) -> None:
        with self._task.naming_slips():
            reset_kernel(self._task.dynamics)(self._simulator.robots, chosen, self._streams, self._observations)
        self._steps[chosen] = 0
        self._ended = self._ended & ~chosen

    def _seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if np.ndim(seed) == 0:
            first = validation.whole("seed", seed, 0, _LARGEST_SEED)
            return list(range(first, first + self.num_envs))
        if len(seed) != self.num_envs:
            raise UsageError(f"seed must be one number or a list of {self.num_envs}, got {len(seed)}")
        return [None if each is None else validation.whole("seed", each, 0, _LARGEST_SEED) for each in seed]

    def _check_started(self) -> None:
        if not self._has_started:
            raise gymnasium.error.ResetNeeded("call reset() first")


class MujocoVectorEnv(SyncVectorEnv):
    """Gymnasium's own vector environment, with the extra members that `SimdVectorEnv` has."""

    physics = "mujoco"

    @property
    def qpos(self) -> Array:
        return np.array([data.qpos for data in self.get_attr("data")])

    @property
    def qvel(self) -> Array:
        return np.array([data.qvel for data in self.get_attr("data")])

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike) -> None:
        positions = _rows("qpos", qpos, self.qpos.shape)
        velocities = _rows("qvel", qvel, self.qvel.shape)
        for env, position, velocity in zip(self.envs, positions, velocities, strict=True):
            env.get_wrapper_attr("set_state")(position, velocity)
        self._autoreset_envs[:] = False  # Gymnasium's base class has no other way to cancel the pending resets


def _rows(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A float64 copy of the values, of exactly this shape. The kernels themselves check no bounds."""
    rows = np.array(values, np.float64, order="C")
    if rows.shape != shape:
        raise UsageError(f"{name} must have the shape {shape}, with a row for each environment, got {rows.shape}")
    return rows


def _streams(seeds: list[int | None]) -> Array:
    """The state of a random stream for each seed. None takes one from the operating system."""
    rng = np.random.default_rng()
    return np.array([first_stream_state(seed, rng) for seed in seeds], np.int64)


def _final_info(ended: Array, observations: Array, task_info: dict[str, Any]) -> dict[str, Any]:
    """Gymnasium's info for the environments that end and restart in the same step."""
    final = np.full(len(ended), None, object)
    for index in np.flatnonzero(ended):
        final[index] = observations[index].copy()
    return {"final_obs": final, "_final_obs": ended.copy(), "final_info": task_info, "_final_info": ended.copy()}
