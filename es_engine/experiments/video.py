"""A film of one episode, played by the same runner that measures the policy."""

import contextlib
import dataclasses
import itertools
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from es_engine.cluster import LocalPool
from es_engine.errors import UsageError, missing_extra
from es_engine.experiments import opengl
from es_engine.experiments.film import Frame, film
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.evaluation import evaluate
from es_engine.rollouts.worker import RolloutWorker
from es_engine.training.problem import Problem

_MODE = "rgb_array"
_DEFAULT_RATE, _HIGHEST_RATE = 30, 50  # frames a second; viewers slow a faster GIF down
_HEADLESS = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


def record(problem: Problem, seed: int, path: Path) -> None:
    """The film runs in the environment's own time. Where that has over 50 steps a second, some are not drawn."""
    name = problem.runner_spec.env_factory.name
    with contextlib.ExitStack() as stack:
        stack.enter_context(_variables({key: os.environ.get(key, value) for key, value in _HEADLESS.items()}))
        worker = _drawing_worker(problem)
        pool = stack.enter_context(LocalPool())
        pool.install(worker)
        env = worker.runner(problem.runner).env
        if not hasattr(env, "render"):
            raise _cannot_draw(name, "it has no render()")
        if mujoco_library.is_robot(env):
            stack.enter_context(_variables({opengl.VARIABLE: opengl.opengl_backend()}))
            quality = env.unwrapped.model.vis.quality  # without a GPU, this draws three times as fast
            quality.shadowsize, quality.offsamples = min(quality.shadowsize, 1024), 0
        env.reset(seed=seed)
        shape = _frame(env, name).shape
        rate = float(getattr(env, "metadata", {}).get("render_fps") or _DEFAULT_RATE)
        stride = math.ceil(rate / _HIGHEST_RATE)
        add, calls = stack.enter_context(film(path, shape, rate / stride)), itertools.count()

        def filmed(method: Any) -> Any:
            def call(*arguments: Any, **keywords: Any) -> Any:
                result = method(*arguments, **keywords)
                if next(calls) % stride == 0:
                    add(_frame(env, name))
                return result

            return call

        env.reset, env.step = filmed(env.reset), filmed(env.step)  # no one wrapper fits every kind of environment
        evaluate(pool, worker.runner_spec, problem.runner, problem.policies, 1, problem.limit, seed, None)


def _drawing_worker(problem: Problem) -> RolloutWorker:
    """Drawing is slow, so the episode has no time limit."""
    env_factory = problem.runner_spec.env_factory
    settings = dataclasses.replace(problem.runner_spec.settings, timeout=0.0, on_error="stop")
    plain = dataclasses.replace(problem.runner_spec, settings=settings)
    asked = dataclasses.replace(env_factory, arguments=env_factory.arguments | {"render_mode": _MODE})
    try:
        worker = RolloutWorker(dataclasses.replace(plain, env_factory=asked))
        with warnings.catch_warnings(action="ignore"):  # of a mode that it lacks, which the first frame will show
            worker.runner(problem.runner)
    except UsageError:  # it takes no such argument; most environments look at the attribute only when they draw
        worker = RolloutWorker(plain)
        env = worker.runner(problem.runner).env
        with contextlib.suppress(AttributeError):
            getattr(env, "unwrapped", env).render_mode = _MODE
    return worker


def _frame(env: Any, name: str) -> Frame:
    try:
        drawn = env.render()
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("pygame", "video") if "pygame" in str(error) else UsageError(str(error)) from error
    except NotImplementedError:
        raise _cannot_draw(name, "it has no render()") from None
    if isinstance(env, gymnasium.vector.VectorEnv) and drawn is not None:
        drawn = drawn[0]
    frame = np.asarray(drawn)
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu" or not frame.size:
        raise _cannot_draw(name, f"its render() gave {'None' if drawn is None else f'{frame.dtype} {frame.shape}'}")
    return frame[..., :3].astype(np.uint8)


def _cannot_draw(name: str, problem: str) -> UsageError:
    return UsageError(
        f"there can be no video of {name}: {problem}. With render_mode={_MODE!r}, render() must return "
        "an array of bytes of shape (height, width, 3)"
    )


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
