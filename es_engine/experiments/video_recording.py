"""Recording one episode of a policy as a video. The episode runs on the same runner that measures the policy."""

import contextlib
import dataclasses
import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import LocalPool
from es_engine.errors import UsageError, missing_extra
from es_engine.experiments import opengl
from es_engine.experiments.video_encoding import open_video
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.evaluation import evaluate
from es_engine.rollouts.worker import RolloutWorker
from es_engine.training.problem import Problem

_RENDER_MODE = "rgb_array"
_DEFAULT_FPS = 30
_HIGHEST_FPS = 50  # viewers slow a faster GIF down
_LARGEST_SHADOW_MAP = 1024  # pixels a side
_HEADLESS_PYGAME = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


def record_video(problem: Problem, seed: int, path: Path) -> None:
    """The video plays in the environment's own time. If that has over 50 steps a second, some steps get no frame."""
    env_name = problem.runner_spec.env_factory.name
    with contextlib.ExitStack() as stack:
        unset = {name: value for name, value in _HEADLESS_PYGAME.items() if name not in os.environ}
        stack.enter_context(_environment_variables(unset))
        worker = _rendering_worker(problem)
        pool = stack.enter_context(LocalPool())
        pool.install(worker)
        env = worker.runner(problem.runner).env
        if not hasattr(env, "render"):
            raise _cannot_render(env_name, "it has no render()")
        if mujoco_library.is_robot(env):
            stack.enter_context(_environment_variables({opengl.BACKEND_VARIABLE: opengl.opengl_backend()}))
            _lower_quality(env)

        env.reset(seed=seed)
        frame_shape = _render(env, env_name).shape
        steps_per_second = _steps_per_second(env)
        steps_per_frame = math.ceil(steps_per_second / _HIGHEST_FPS)
        write_frame = stack.enter_context(open_video(path, frame_shape, steps_per_second / steps_per_frame))
        steps = itertools.count()

        def capture() -> None:
            if next(steps) % steps_per_frame == 0:
                write_frame(_render(env, env_name))

        # The methods are replaced because no single wrapper class fits Gymnasium, vector and PettingZoo environments.
        env.reset = _followed_by(env.reset, capture)
        env.step = _followed_by(env.step, capture)
        evaluate(pool, worker.runner_spec, problem.runner, problem.policies, 1, problem.limit, seed, None)


def _rendering_worker(problem: Problem) -> RolloutWorker:
    """A worker whose environment renders to arrays. Rendering is slow, so its episode has no time limit."""
    settings = dataclasses.replace(problem.runner_spec.settings, timeout=0.0, on_error="stop")
    runner_spec = dataclasses.replace(problem.runner_spec, settings=settings)
    arguments = runner_spec.env_factory.arguments | {"render_mode": _RENDER_MODE}
    rendering_factory = dataclasses.replace(runner_spec.env_factory, arguments=arguments)
    try:
        worker = RolloutWorker(dataclasses.replace(runner_spec, env_factory=rendering_factory))
        # Gymnasium warns of a render mode that the environment lacks. The first frame gives a better message.
        with warnings.catch_warnings(action="ignore"):
            worker.runner(problem.runner)
    except UsageError:
        # The environment takes no `render_mode` argument. Most read the attribute only when they render.
        worker = RolloutWorker(runner_spec)
        env = worker.runner(problem.runner).env
        inner_env = getattr(env, "unwrapped", env)
        with contextlib.suppress(AttributeError):
            inner_env.render_mode = _RENDER_MODE
    return worker


def _lower_quality(robot_env: Any) -> None:
    """Without a GPU, MuJoCo renders three times as fast with coarser shadows and no anti-aliasing."""
    quality = robot_env.unwrapped.model.vis.quality
    quality.shadowsize = min(quality.shadowsize, _LARGEST_SHADOW_MAP)
    quality.offsamples = 0


def _steps_per_second(env: Any) -> float:
    metadata = getattr(env, "metadata", {})
    return float(metadata.get("render_fps") or _DEFAULT_FPS)


def _followed_by(method: Callable[..., Any], action: Callable[[], None]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        action()
        return result

    return call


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


@contextlib.contextmanager
def _environment_variables(values: dict[str, str]) -> Iterator[None]:
    """Set these variables inside the block only."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
