"""A user's own task, written as two Numba functions."""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import gymnasium
import numba
import numpy as np
from annotated_types import Interval

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.spaces import Space
from es_engine.rollouts.settings import MOST_STEPS
from es_engine.rollouts.tasks.base import CompiledTask
from es_engine.rollouts.tasks.slips import compile_slip, naming_lines
from es_engine.rollouts.tasks.user_functions import UserFunctions, check_function
from es_native.checked_compiler import CompileError
from es_native.episodes import Dynamics
from es_native.jit import kernel, part
from es_native.randomness import stream

_PARAMETERS = {"reset": ("state", "observation", "random"), "step": ("state", "action", "observation", "random")}
_SEED_LIMIT = 2**63  # the state of a random stream is kept in an int64

# (state, action, observation, random, resets) -> (reward, terminated)
PythonStepper = Callable[[Array, Array, Array, Array, bool], tuple[float, bool]]


def _check_function(name: str, value: Any) -> Any:
    return check_function("Task", name, _PARAMETERS[name], value)


def _check_observation_space(name: str, space: Any) -> Any:
    if not isinstance(space, gymnasium.spaces.Box) or space.dtype not in (np.float32, np.float64):
        raise UsageError(f"a Task's {name} must be a Box of float32 or float64, got {space}")
    return space


def _check_action_space(name: str, space: Any) -> Any:
    if getattr(space, "shape", None) is None:
        raise UsageError(f"a Task's {name} must be a space of one array, got {space}")
    return space


@dataclass(frozen=True, eq=False)
class Task:
    """A task that trains in the fused loop. Calling it gives a Gymnasium environment, so it serves as a factory.

    `reset(state, observation, random)` and `step(state, action, observation, random) -> (reward, terminated)` fill
    `state` and `observation`, which like `action` are flat float64 arrays. `state` starts each episode as zeros.
    `random` has `uniform(low, high)` and `normal(mean, deviation)`.
    """

    reset: Annotated[Callable[..., Any], _check_function]
    step: Annotated[Callable[..., Any], _check_function]
    _: KW_ONLY
    state_size: Annotated[int, Interval(ge=1, le=10**8)]
    observation_space: Annotated[gymnasium.spaces.Box, _check_observation_space]
    action_space: Annotated[Space, _check_action_space]
    max_steps: Annotated[int, Interval(ge=1, le=MOST_STEPS)]

    def __post_init__(self) -> None:
        validation.check_fields(self)

    def __call__(self, render_mode: None = None) -> gymnasium.Env[Any, Any]:
        return gymnasium.wrappers.TimeLimit(TaskEnv(self), self.max_steps)


def first_stream_state(seed: int | None, rng: np.random.Generator) -> int:
    """The state of an episode's random stream. With a seed, it is the same as in the fused loop."""
    return int(rng.integers(_SEED_LIMIT)) if seed is None else seed % _SEED_LIMIT


def action_numbers(action: Any, space: Space) -> Array:
    """The flat array that a kernel takes."""
    numbers = np.array(action, np.float64).ravel()
    if len(numbers) != math.prod(space.shape or ()):
        raise UsageError(f"expected an action of {space}, got {action!r:.200}")
    return numbers


class TaskEnv(gymnasium.Env[Any, Any]):
    """Steps a `Task` from Python, with every index checked. A seed gives the same episode as in the fused loop."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.observation_space = task.observation_space
        self.action_space = task.action_space
        self.state = np.zeros(task.state_size)
        self._observation = np.zeros(task.observation_space.shape)
        self._random = np.zeros(1, np.int64)
        self._action_size = math.prod(task.action_space.shape or ())
        self._stepper: PythonStepper | None = None

    def compile(self) -> PythonStepper:
        """Compile the task now rather than at the first reset."""
        if self._stepper is None:
            stepper: Any = python_stepper(_dynamics(self.task, checks_indices=True))
            floats = numba.float64[::1]
            try:
                stepper.compile((floats, floats, floats, numba.int64[::1], numba.boolean))
            except Exception as error:  # Numba also raises built-in exceptions for code that it cannot compile
                cause = compile_slip(error) if isinstance(error, CompileError) else error
                rule = "step must return (reward, terminated)"
                raise UsageError(f"Numba cannot compile the task's reset or step ({rule}):\n{cause}") from None
            self._stepper = stepper
        return self._stepper

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._random[0] = first_stream_state(seed, self.np_random)
        observation, _, _ = self._run(action=np.zeros(0), resets=True)
        return observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated = self._run(action_numbers(action, self.action_space), resets=False)
        return observation, reward, terminated, False, {}

    def _run(self, action: Array, resets: bool) -> tuple[Any, float, bool]:
        stepper = self.compile()
        lengths = f"state {len(self.state)}, observation {self._observation.size}, action {self._action_size}"
        # A slip must end the run, not just the episode: the fused loop checks no index, and would corrupt memory.
        with naming_lines(lengths, slips=IndexError):
            reward, terminated = stepper(self.state, action, self._observation.ravel(), self._random, resets)
        return self._observation.astype(self.observation_space.dtype), reward, terminated


class CustomTask(CompiledTask):
    """A user's `Task` as the fused loop runs it, without checks of its indices."""

    def __init__(self, task: Task) -> None:
        self.dynamics = _dynamics(task, checks_indices=False)
        self._state_size = task.state_size

    def states(self, count: int) -> Array:
        return np.zeros((count, self._state_size))

    def start(self, seed: int, state: Any) -> None:
        return None


@functools.lru_cache(maxsize=32)
def python_stepper(dynamics: Dynamics) -> PythonStepper:
    """A kernel that resets or steps a task once. Python cannot call the task's own parts."""
    reset = dynamics.reset
    step = dynamics.step

    @kernel(cache=False)
    def reset_or_step(state: Any, action: Any, observation: Any, random: Any, resets: bool) -> Any:
        if resets:
            reset(state, observation, stream(random))
            return 0.0, False
        return step(state, action, observation, stream(random))

    return reset_or_step


@functools.lru_cache(maxsize=32)
def _dynamics(task: Task, checks_indices: bool) -> Dynamics:
    """The user's functions, with the state cleared before a reset, and each observation rounded to its space's type."""
    jitted = UserFunctions({"reset": task.reset, "step": task.step}).jitted(checks_indices)
    users_reset = jitted["reset"]
    users_step = jitted["step"]
    is_float32 = task.observation_space.dtype == np.float32
    task_part = part(key=(id(task), checks_indices), allocates=True, boundscheck=checks_indices)

    @task_part
    def round_observation(observation: Any) -> None:
        if is_float32:
            for k in range(len(observation)):
                observation[k] = np.float32(observation[k])

    @task_part
    def reset(state: Any, observation: Any, random: Any) -> None:
        state[:] = 0.0
        observation[:] = 0.0
        users_reset(state, observation, random)
        round_observation(observation)

    @task_part
    def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
        reward, terminated = users_step(state, action, observation, random)
        round_observation(observation)
        return float(reward), bool(terminated)

    return Dynamics(reset, step)
