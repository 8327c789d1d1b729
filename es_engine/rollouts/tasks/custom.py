"""A user's own task, written as two Numba functions."""

import contextlib
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import gymnasium
import numba
import numpy as np
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.spaces import Space
from es_engine.rollouts.tasks.base import CompiledTask
from es_native.episodes import Dynamics
from es_native.jit import kernel, part
from es_native.randomness import stream

_LARGEST_STATE = 100_000_000
_PARAMETERS = {"reset": ("state", "observation", "random"), "step": ("state", "action", "observation", "random")}


@dataclass(frozen=True, eq=False)
class Task:
    """A task that trains in the fused loop. Calling it gives a Gymnasium environment, so it serves as a factory.

    `reset(state, observation, random)` and `step(state, action, observation, random) -> (reward, terminated)` fill
    `state` and `observation`, which like `action` are flat float64 arrays. `state` starts each episode as zeros.
    `random` has `uniform(low, high)` and `normal(mean, deviation)`.
    """

    reset: Callable[..., Any]
    step: Callable[..., Any]
    _: KW_ONLY
    state_size: int
    observation_space: gymnasium.spaces.Box
    action_space: Space
    max_steps: int

    def __post_init__(self) -> None:
        for name, parameters in _PARAMETERS.items():
            function = _plain(getattr(self, name))
            expected = f"a Task's {name} must be a function of ({', '.join(parameters)})"
            if not inspect.isfunction(function):
                raise UsageError(f"{expected}, got {function!r:.200}")
            try:
                inspect.signature(function).bind(*parameters)
            except TypeError:
                raise UsageError(f"{expected}, got {function.__name__}{inspect.signature(function)}") from None
        for name, largest in (("state_size", _LARGEST_STATE), ("max_steps", 10**15)):
            if not (isinstance(value := getattr(self, name), int | np.integer) and 1 <= value <= largest):
                raise UsageError(f"{name} must be a whole number from 1 to {largest:,}, got {value!r}")
        observations = self.observation_space
        if not isinstance(observations, gymnasium.spaces.Box) or observations.dtype not in (np.float32, np.float64):
            raise UsageError(f"a Task's observation_space must be a Box of float32 or float64, got {observations}")
        if getattr(self.action_space, "shape", None) is None:
            raise UsageError(f"a Task's action_space must be a space of one array, got {self.action_space}")

    def __call__(self, render_mode: None = None) -> gymnasium.Env[Any, Any]:
        return gymnasium.wrappers.TimeLimit(TaskEnv(self), operator.index(self.max_steps))


class TaskEnv(gymnasium.Env[Any, Any]):
    """Steps a `Task` from Python, with every index checked. A seed gives the same episode as in the fused loop."""

    def __init__(self, task: Task) -> None:
        self.task, self.observation_space, self.action_space = task, task.observation_space, task.action_space
        self.state = np.zeros(task.state_size)
        self._observation = np.zeros(task.observation_space.shape)
        self._random = np.zeros(1, np.int64)
        self._action_size = math.prod(task.action_space.shape or ())
        self._advance: Callable[..., tuple[float, bool]] | None = None

    def compile(self) -> Callable[..., tuple[float, bool]]:
        """Compile the task now rather than at the first reset."""
        if self._advance is None:
            advance: Any = python_stepper(_dynamics(self.task, checked=True))
            try:
                advance.compile((*[numba.float64[::1]] * 3, numba.int64[::1], numba.boolean))
            except Exception as error:  # not all of Numba's complaints have its own types
                rules = "step must return (reward, terminated), and the functions that they call need @numba.njit"
                raise UsageError(f"Numba cannot compile the task's reset or step ({rules}):\n{error}") from None
            self._advance = advance
        return self._advance

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._random[0] = self.np_random.integers(2**63) if seed is None else seed % 2**63
        return self._run(np.zeros(0), True)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        numbers = np.array(action, np.float64).ravel()
        if len(numbers) != self._action_size:
            raise UsageError(f"expected an action of {self.action_space}, got {action!r:.200}")
        return *self._run(numbers, False), False, {}

    def _run(self, action: NDArray[np.float64], resets: bool) -> tuple[Any, float, bool]:
        try:
            reward, terminated = self.compile()(self.state, action, self._observation.ravel(), self._random, resets)
        except IndexError as error:  # no failed episode: the fused loop would overwrite other memory
            sizes = f"state {len(self.state)}, observation {self._observation.size}, action {self._action_size}"
            where = "reset" if resets else "step"
            raise UsageError(f"in the task's {where}, {error}; the arrays have these lengths: {sizes}") from None
        return self._observation.astype(self.observation_space.dtype), reward, terminated


class CustomTask(CompiledTask):
    def __init__(self, task: Task) -> None:
        self.dynamics, self._size = _dynamics(task, checked=False), task.state_size

    def states(self, count: int) -> NDArray[Any]:
        return np.zeros((count, self._size))

    def start(self, seed: int, state: Any) -> None:
        return None


@functools.lru_cache(maxsize=32)
def _dynamics(task: Task, checked: bool) -> Dynamics:
    """The user's functions, with the state cleared first and the observation rounded to its space's type after."""
    inlined = part(key=(id(task), checked), _nrt=True, boundscheck=checked)
    options: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "boundscheck": checked}
    own_reset, own_step = (
        numba.njit(_with_checked_helpers(f, {}) if checked else f, **options)
        for f in (_plain(task.reset), _plain(task.step))
    )
    rounded = task.observation_space.dtype == np.float32

    @inlined
    def round_off(observation: Any) -> None:
        for k in range(len(observation) * rounded):
            observation[k] = np.float32(observation[k])

    @inlined
    def reset(state: Any, observation: Any, random: Any) -> None:
        state[:] = 0.0
        observation[:] = 0.0
        own_reset(state, observation, random)
        round_off(observation)

    @inlined
    def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
        reward, terminated = own_step(state, action, observation, random)
        round_off(observation)
        return float(reward), bool(terminated)

    return Dynamics(reset, step)


def _plain(function: Any) -> Any:
    return getattr(function, "py_func", function)


def _with_checked_helpers(function: Any, copies: dict[Any, Any], helper: Any = None) -> Any:
    """A copy of a function, among copies of the jitted functions that it can name, which check their indices.

    Numba does not hand `boundscheck` down to what a function calls. `helper` is the jitted form of `function`, if any.
    """
    names, cells = dict(function.__globals__), tuple(types.CellType() for _ in function.__closure__ or ())
    copy = types.FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    if helper is not None:  # entered first, as helpers may call each other
        copies[helper] = numba.jit(copy, locals=helper.locals, **helper.targetoptions | {"boundscheck": True})

    def checked(value: Any) -> Any:
        if not (numba.extending.is_jitted(value) and value._can_compile):  # a copy would lose a fixed signature
            return value
        if value not in copies:
            _with_checked_helpers(value.py_func, copies, value)
        return copies[value]

    names.update({name: checked(value) for name, value in names.items()})
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            cell.cell_contents = checked(original.cell_contents)
    return copy


@functools.lru_cache(maxsize=32)
def python_stepper(dynamics: Dynamics) -> Callable[..., tuple[float, bool]]:
    """`advance(state, action, observation, random, resets)`, which unlike the task's own parts Python can call."""
    reset, step = dynamics.reset, dynamics.step

    @kernel(cache=False)
    def advance(state: Any, action: Any, observation: Any, random: Any, resets: bool) -> Any:
        if resets:
            reset(state, observation, stream(random))
            return 0.0, False
        return step(state, action, observation, stream(random))

    return advance
