"""The checks of `es-check` on a MuJoCo model: what will step it, and what keeps it off the SIMD lanes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import mujoco

from es_engine.experiments.findings import Finding
from es_engine.quantities import counted
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.runners.compiled import CompiledRunner
from es_engine.rollouts.simd.choice import simd_task
from es_engine.rollouts.simd.elements import summarise
from es_engine.rollouts.simd.sensors import sensor_obstacles
from es_engine.rollouts.simd.solver_cap import solver_cap
from es_engine.rollouts.simd.support import missing_features
from es_engine.rollouts.tasks import NotCompiled
from es_engine.training.problem import Problem
from es_native.physics.compiler import this_processor

_LANES = "SIMD lanes"
_COMPILED = "compiled mj_step"
_PYTHON = "Python, which steps the Gymnasium environment"


def check_robot(problem: Problem) -> Iterator[Finding]:
    """For an environment on MuJoCo: the lines of the run's summary, and then the path that follows from them."""
    env = problem.runner_spec.env_factory.shared_env()
    features = _missing_for_task(env) if problem.simd_fallback_reason else []
    if features and features[0] in str(problem.simd_fallback_reason):  # each gets a line of its own instead
        problem = replace(problem, simd_fallback_reason=_count_of(features))
    for label, text in problem.summary():
        yield Finding(label, text)
    if problem.physics == "simd":
        yield Finding("path", _LANES)
        yield from _solver(env.unwrapped.model)
    else:
        yield Finding("path", _COMPILED if problem.runner == CompiledRunner.name else _PYTHON)
        yield from _obstacles(features)


def check_model_file(path: str) -> Iterator[Finding]:
    """What would step an `es.Robot` with this model."""
    model = _load(path)
    actuators = counted(len(model.actuator_trntype), "actuator")
    yield Finding("model", f"{path}: {counted(model.njnt, 'joint')}, {actuators}, {counted(model.nsensor, 'sensor')}")
    features = missing_features(model)
    if features:
        yield Finding("path", f"{_COMPILED}, as an es.Robot ({_count_of(features)})")
        yield from _obstacles(features)
    elif not this_processor().is_supported:
        yield Finding("path", f"{_COMPILED}, as an es.Robot (this processor has neither AVX2 nor NEON)")
    else:
        yield Finding("path", f"{_LANES}, as an es.Robot")
        yield from _solver(model)
    obstacles = [obstacle for sensor in range(model.nsensor) for obstacle in sensor_obstacles(model, sensor)]
    for feature in summarise(obstacles):
        yield Finding("off the lanes", f"only if the task reads them: {feature}")


def _missing_for_task(env: Any) -> list[str]:
    """Only a compiled task knows which sensors it reads. For any other, the model alone is checked."""
    try:
        simd_task(env)
    except NotCompiled as reason:
        return reason.features or missing_features(env.unwrapped.model)
    return []


def _load(path: str) -> Any:
    mujoco_library.silence()
    try:
        return mujoco.MjModel.from_xml_path(path)
    except (ValueError, mujoco.FatalError) as error:
        raise mujoco_library.load_error(path, error) from None


def _count_of(features: list[str]) -> str:
    return f"the model has {counted(len(features), 'feature')} that the SIMD simulator lacks"


def _obstacles(features: list[str]) -> list[Finding]:
    return [Finding("off the lanes", feature, "warning") for feature in features]


def _solver(model: Any) -> list[Finding]:
    cap = solver_cap(model)
    return [Finding("solver", cap, "warning")] if cap else []
