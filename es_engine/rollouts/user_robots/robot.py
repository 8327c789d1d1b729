"""`es.Robot`, and the checks of its arguments."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

import gymnasium
import numpy as np
from annotated_types import Interval

from es_engine import validation
from es_engine.errors import UsageError, require, unknown
from es_engine.references import HOME_MODULE
from es_engine.rollouts.settings import MOST_STEPS
from es_engine.rollouts.tasks.user_functions import check_function
from es_engine.rollouts.user_robots.randomization import FIELDS, check_ranges

PARAMETERS = {
    "reset": ("data", "state", "random"),
    "observe": ("data", "state", "observation"),
    "reward": ("data", "state", "action"),
    "control": ("data", "state", "action", "random"),
}
_MOST_ENTRIES = 1_000_000  # of the observation, the state or the action
_ENV_ARGUMENTS = ("max_steps", "observation_noise", "push_speed", "push_interval", "randomize")
_CAMERA_ARGUMENTS = ("width", "height", "camera_name", "camera_id")

Function = Callable[..., Any]


def _check_function(name: str, value: Any) -> Any:
    return check_function("Robot", name, PARAMETERS[name], value)


def _check_path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or "<" in str(value):
        raise UsageError(f"a Robot's {name} must be the path of a MuJoCo model file, got {validation.shown(value)}")
    return os.fspath(value)


def _check_action_space(name: str, space: Any) -> Any:
    shape = getattr(space, "shape", None)
    if not isinstance(space, gymnasium.Space) or shape is None or np.prod(shape) > _MOST_ENTRIES:
        raise UsageError(f"a Robot's {name} must be a space of one array, got {validation.shown(space)}")
    return space


def _check_noise(name: str, value: Any) -> float | tuple[float, ...]:
    stds = validation.real_array(name, value)
    if stds.ndim > 1 or not np.all((stds >= 0) & (stds <= validation.LARGEST)):
        raise UsageError(f"{name} must be a std of at least 0, or one for each entry, got {validation.shown(value)}")
    return tuple(stds.tolist()) if stds.ndim else float(stds)


def _check_info(name: str, value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise UsageError(f"{name} must give an index into state for each name, got {validation.shown(value)}")
    return dict(value)


@dataclass(frozen=True, eq=False)
class Robot:
    """A task from a MuJoCo model and a few functions, which trains in the lanes of the SIMD simulator.

    `reset(data, state, random)` sets the start. Each step then calls `control(data, state, action, random)`, moves the
    robot, and calls `reward(data, state, action) -> (reward, terminated)` and `observe(data, state, observation)`.
    Calling the robot gives a Gymnasium environment on MuJoCo itself, so it serves as a factory.
    """

    model: Annotated[str | os.PathLike[str], _check_path]
    _: KW_ONLY
    reset: Annotated[Function, _check_function]
    observe: Annotated[Function, _check_function]
    reward: Annotated[Function, _check_function]
    control: Annotated[Function, _check_function] | None = None
    observation_size: Annotated[int, Interval(ge=1, le=_MOST_ENTRIES)]
    state_size: Annotated[int, Interval(ge=0, le=_MOST_ENTRIES)] = 0
    action_space: Annotated[gymnasium.Space[Any], _check_action_space] | None = None
    frame_skip: Annotated[int, Interval(ge=1, le=10_000)] = 1
    max_steps: Annotated[int, Interval(ge=1, le=MOST_STEPS)] = 1000
    info: Annotated[Any, _check_info] = None
    randomize: Annotated[Any, check_ranges] = None
    observation_noise: Annotated[Any, _check_noise] = 0.0
    push_speed: Annotated[float, Interval(ge=0, le=1e6)] = 0.0
    push_interval: Annotated[float, Interval(gt=0, le=1e9)] = 2.0

    def __post_init__(self) -> None:
        validation.check_fields(self)
        caller = _callers_globals()
        object.__setattr__(self, HOME_MODULE, caller.get("__name__"))  # so that `es-eval` finds a robot again
        object.__setattr__(self, "model", _find_model(str(self.model), caller.get("__file__")))
        object.__setattr__(self, "info", {name: self._state_index(name) for name in self.info})
        if np.shape(self.observation_noise) not in ((), (self.observation_size,)):
            count = len(self.observation_noise)
            raise UsageError(f"observation_noise has {count} entries, and observation_size is {self.observation_size}")

    def __call__(self, render_mode: str | None = None, **arguments: Any) -> gymnasium.Env[Any, Any]:
        """`arguments` replace the robot's own, such as `push_speed`. `body_mass=1.2` replaces one randomised range."""
        require("mujoco", "mujoco")
        from es_engine.rollouts.user_robots.env import RobotEnv

        known = [*_ENV_ARGUMENTS, *FIELDS, *_CAMERA_ARGUMENTS]
        for name in arguments:
            if name not in known:
                raise unknown("argument of a Robot's environment", name, known)
        robot = dataclasses.replace(self, **_among(arguments, _ENV_ARGUMENTS))
        robot = dataclasses.replace(robot, randomize={**robot.randomize, **_among(arguments, FIELDS)})
        env = RobotEnv(robot, render_mode, **_among(arguments, _CAMERA_ARGUMENTS))
        ordered = gymnasium.wrappers.OrderEnforcing(env, disable_render_order_enforcing=True)
        return gymnasium.wrappers.TimeLimit(ordered, robot.max_steps)

    def _state_index(self, name: str) -> int:
        if not self.state_size:
            raise UsageError(f"info names an entry of state, {name!r}, so give state_size too")
        index = validation.whole(f"the index of info {name!r}", self.info[name], -self.state_size, self.state_size - 1)
        return index % self.state_size


def _among(arguments: Mapping[str, Any], names: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name in names}


def _find_model(name: str, callers_file: str | None) -> str:
    """The absolute path. A relative one is tried beside the file that creates the robot, and then from here."""
    folders = [Path(callers_file).parent, Path.cwd()] if callers_file else [Path.cwd()]
    paths = [os.path.abspath(folder / os.path.expanduser(name)) for folder in folders]
    for path in paths:
        if os.path.isfile(path):
            return path
    raise UsageError(f"cannot find the robot's model {' or '.join(dict.fromkeys(paths))}")


def _callers_globals() -> dict[str, Any]:
    """The variables of the module that is creating a robot."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, dataclasses.__name__):
        frame = frame.f_back
    return frame.f_globals if frame else {}
