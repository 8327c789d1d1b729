"""Recording one episode of a policy as a video. The episode runs on the same runner that measures the policy.

A child process renders, because Mesa's software drivers can crash a process that also loads TensorFlow.
"""

import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Isolation, LocalPool, naming_lost_item, open_master_pool
from es_engine.errors import EngineError, UsageError, missing_extra
from es_engine.experiments import opengl
from es_engine.experiments.video_encoding import open_video, writing
from es_engine.experiments.video_progress import VideoProgress
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.interface import close_env
from es_engine.rollouts.evaluation import evaluate
from es_engine.rollouts.worker import RolloutWorker
from es_engine.storage import atomic_path
from es_engine.training.problem import Problem

_RENDER_MODE = "rgb_array"
_DEFAULT_FPS = 30
_HIGHEST_FPS = 50  # viewers slow a faster GIF down
_LARGEST_SHADOW_MAP = 1024  # pixels a side
_ADVICE_ON_CRASH = "If the environment's file imports TensorFlow or Keras, move that import to another file"
_HEADLESS_PYGAME = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


class _Call(NamedTuple):
    """A call of an environment's `reset` or `step`."""

    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def record_video(problem: Problem, seed: int, path: Path, progress: VideoProgress | None = None) -> None:
    """Write the video to an absolute path. An existing file is replaced only once the new video is complete."""
    variables = {name: value for name, value in _HEADLESS_PYGAME.items() if name not in os.environ}
    calls = None
    if problem.env_info.is_robot:
        variables[opengl.BACKEND_VARIABLE] = opengl.opengl_backend()
        if any(not each.network.layers for each in problem.policies.architectures.values()):
            calls = _calls_of_episode(problem, seed)  # This policy needs TensorFlow or PyTorch, so it must act here.

    try:
        with writing(path), atomic_path(path) as partial:
            path.parent.mkdir(parents=True, exist_ok=True)
            _run_in_child(_Recording(problem, seed, calls, path, partial, variables, progress))
    finally:
        if progress is not None:
            progress.clear()


@dataclasses.dataclass(frozen=True)
class _Recording:
    """The child's work function."""

    problem: Problem
    seed: int
    calls: list[_Call] | None  # If given, the child repeats them, and does not run the policy.
    path: Path
    partial: Path  # the file that it writes
    variables: dict[str, str]  # for its os.environ
    progress: VideoProgress | None

    def __call__(self, job: None, start: int, stop: int) -> str | None:
        """Return the message of an `EngineError`, to which the pool would add a traceback."""
        os.environ.update(self.variables)
        try:
            self._record(_rendering_env(self.problem.runner_spec.env_factory))
        except UsageError:
            raise
        except EngineError as error:
            return str(error)
        return None

    def _record(self, env: Any) -> None:
        """The video plays in the environment's own time. If that has over 50 steps a second, some get no frame."""
        env_name = self.problem.runner_spec.env_factory.name
        if not hasattr(env, "render"):
            raise _cannot_render(env_name, "it has no render()")
        if mujoco_library.is_robot(env):
            _lower_quality(env)

        env.reset(seed=self.seed)
        frame_shape = _render(env, env_name).shape
        steps_per_second = _steps_per_second(env)
        steps_per_frame = math.ceil(steps_per_second / _HIGHEST_FPS)
        steps = itertools.count()
        with open_video(self.path, self.partial, frame_shape, steps_per_second / steps_per_frame) as write_frame:

            def capture(_: _Call) -> None:
                step = next(steps)
                if step % steps_per_frame == 0:
                    write_frame(_render(env, env_name))
                if self.progress is not None:
                    self.progress.show(step)

            _after_each_call(env, capture)
            if self.calls is None:
                _run_episode(self.problem, env, self.seed)
            else:
                for call in self.calls:
                    getattr(env, call.method)(*call.arguments, **call.keywords)
                close_env(env)


def _run_in_child(recording: _Recording) -> None:
    with open_master_pool(isolate=True) as pool:
        try:
            pool.install(recording)
        except UsageError:  # The user's factory cannot be pickled, so the child must be a fork.
            pool.install(recording, send=False)
        with naming_lost_item(lambda _: f"rendering the episode with seed {recording.seed}", _ADVICE_ON_CRASH):
            (error_message,) = pool.map(None, 1, isolation=Isolation())
    if error_message is not None:
        raise EngineError(error_message)


def _calls_of_episode(problem: Problem, seed: int) -> list[_Call]:
    calls: list[_Call] = []
    env = problem.runner_spec.env_factory.make()
    _after_each_call(env, lambda call: calls.append(copy.deepcopy(call)))
    _run_episode(problem, env, seed)
    return calls


def _run_episode(problem: Problem, env: Any, seed: int) -> None:
    """Run the policy in this very environment, and close it. Rendering is slow, so the episode has no time limit."""
    spec = problem.runner_spec
    env_factory = dataclasses.replace(spec.env_factory, factory=lambda: env, arguments={}, wrappers=())
    settings = dataclasses.replace(spec.settings, timeout=0.0, on_error="stop")
    spec = dataclasses.replace(spec, env_factory=env_factory, settings=settings)
    with LocalPool() as pool:
        pool.install(RolloutWorker(spec))
        evaluate(pool, spec, problem.runner, problem.policies, 1, problem.limit, seed, None)


def _rendering_env(env_factory: EnvFactory) -> Any:
    """An environment that renders to arrays."""
    try:
        # Gymnasium warns of a render mode that the environment lacks. The first frame gives a better message.
        with warnings.catch_warnings(action="ignore"):
            return env_factory.make(render_mode=_RENDER_MODE)
    except UsageError:
        # The environment takes no `render_mode` argument. Most read the attribute only when they render.
        env = env_factory.make()
        inner_env = getattr(env, "unwrapped", env)
        with contextlib.suppress(AttributeError):
            inner_env.render_mode = _RENDER_MODE
        return env


def _lower_quality(robot_env: Any) -> None:
    """Without a GPU, MuJoCo renders three times as fast with coarser shadows and no anti-aliasing."""
    quality = robot_env.unwrapped.model.vis.quality
    quality.shadowsize = min(quality.shadowsize, _LARGEST_SHADOW_MAP)
    quality.offsamples = 0


def _steps_per_second(env: Any) -> float:
    metadata = getattr(env, "metadata", {})
    return float(metadata.get("render_fps") or _DEFAULT_FPS)


def _after_each_call(env: Any, listener: Callable[[_Call], None]) -> None:
    """Replace `reset` and `step`, because no one wrapper class fits Gymnasium, vector and PettingZoo environments."""

    def call(name: str, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        listener(_Call(name, arguments, keywords))
        return result

    env.reset = functools.partial(call, "reset", env.reset)
    env.step = functools.partial(call, "step", env.step)


def _render(env: Any, env_name: str) -> Array:
    """The current frame: uint8, (height, width, 3). A vector environment gives that of its first slot."""
    try:
        rendered = env.render()
    except gymnasium.error.DependencyNotInstalled as error:
        raise _missing_dependency(error) from error
    except NotImplementedError:
        raise _cannot_render(env_name, "it has no render()") from None
    if rendered is not None and isinstance(env, gymnasium.vector.VectorEnv):
        rendered = rendered[0]
    if rendered is None:
        raise _cannot_render(env_name, "its render() gave None")

    frame = np.asarray(rendered)
    is_rgb_or_rgba = frame.ndim == 3 and frame.shape[2] in (3, 4) and frame.size > 0
    if not is_rgb_or_rgba or not np.issubdtype(frame.dtype, np.integer):
        raise _cannot_render(env_name, f"its render() gave {frame.dtype} {frame.shape}")
    return frame[..., :3].astype(np.uint8)


def _missing_dependency(error: gymnasium.error.DependencyNotInstalled) -> UsageError:
    """Gymnasium raises its error from the failed import, which names the module."""
    cause = error.__cause__
    if isinstance(cause, ImportError) and cause.name == "pygame":
        return missing_extra("pygame", "video")
    return UsageError(str(error))


def _cannot_render(env_name: str, reason: str) -> UsageError:
    return UsageError(
        f"there can be no video of {env_name}: {reason}. With render_mode={_RENDER_MODE!r}, render() must return "
        "an array of bytes of shape (height, width, 3)"
    )
