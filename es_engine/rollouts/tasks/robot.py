"""The terms in which a MuJoCo task is described, and the tables that they become for the kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.tasks.base import CompiledTask, UnstableStart
from es_native.physics.simulator import Draw
from es_native.tasks.robot import PLAIN, PROBE, ROBOT, ROBOTICS, TERM

Array = NDArray[np.float64]
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Read:
    """`clip(function(view - minus), *bounds)`, where `view` is a view into the simulator's data."""

    view: Array
    bounds: Sequence[float] = UNBOUNDED
    function: int = PLAIN
    minus: Array = field(default_factory=lambda: np.zeros(1))


@dataclass(frozen=True)
class Term:
    """A part of the reward: `scale * clip(x, *bounds)`, where `kind` says how x follows from the weighted numbers."""

    kind: int
    read: Read
    scale: float
    weights: ArrayLike = 1.0
    bounds: Sequence[float] = UNBOUNDED


@dataclass(frozen=True)
class Description:
    start: Sequence[Draw]  # for qpos, then qvel. Only the SIMD simulator draws its own starts
    observation: Sequence[Read]
    terms: Sequence[Term]
    health: Sequence[Read] = ()  # each must stay strictly inside its bounds
    healthy_reward: float = 0.0
    terminates: bool = True  # when unhealthy
    constant_reward: float = 0.0
    needs_forces: bool = False  # something reads cfrc_ext


class RobotTask(CompiledTask):
    """Steps the very model and data of a Gymnasium environment."""

    dynamics = ROBOTICS
    resets = False

    def __init__(self, env: Any, describe: Callable[[Any], Description]) -> None:
        mujoco_library.is_robot(env)
        self._env, self._faults = env, mujoco_library.fault_counts(env.data)
        self.description = task = describe(env)  # kept, like the tables, because the kernel holds their addresses
        groups = [_probes(task.observation), _probes(task.health), *(_probes([t.read], t.weights) for t in task.terms)]
        if env.observation_space.shape != (len(groups[0]),):
            raise ValueError(
                f"an observation of {len(groups[0])} numbers, for a space of {env.observation_space.shape}"
            )
        ends = np.cumsum([len(group) for group in groups])
        rows = [(term.kind, *ends[k + 1 : k + 3], term.scale, *term.bounds, 0.0) for k, term in enumerate(task.terms)]
        self._probes, self._terms = np.concatenate(groups), np.array(rows, TERM)
        self._fields = {
            "model": env.model._address,
            "data": env.data._address,
            "mj_step": mujoco_library.symbol("mj_step"),
            "mj_forces": mujoco_library.symbol("mj_rnePostConstraint") * task.needs_forces,
            "error_hook": mujoco_library.symbol("mju_user_error"),
            "controls": env.data.ctrl.ctypes.data,
            "warnings": mujoco_library.instability_counts(env.data).ctypes.data,
            "probes": self._probes.ctypes.data,
            "terms": self._terms.ctypes.data,
            "frame_skip": env.frame_skip,
            "observed": len(groups[0]),
            "vital": len(groups[1]),
            "term_count": len(task.terms),
            "terminates": bool(task.terminates),
            "healthy_reward": task.healthy_reward,
            "constant_reward": task.constant_reward,
        }

    def states(self, count: int) -> NDArray[Any]:
        return np.array([tuple(self._fields.get(name, 0) for name in ROBOT.names or ())] * count, ROBOT)

    def start(self, seed: int, state: Any) -> Any:
        state["fatal"] = 0
        try:
            return self._env.reset(seed=seed)[0]
        except Exception as error:
            if mujoco_library.is_fatal(error):
                raise UnstableStart from error
            raise

    def was_unstable(self, state: Any) -> bool:
        return bool(state["fatal"]) or any(self._faults.tolist())


def _probes(reads: Sequence[Read], weights: ArrayLike = 1.0) -> NDArray[Any]:
    tables = [np.zeros(0, PROBE)]
    for read in reads:
        table = np.zeros(read.view.size, PROBE)
        table["address"], table["minus"] = addresses(read.view), addresses(read.minus)
        table["function"], table["weight"] = read.function, weights
        table["low"], table["high"] = read.bounds
        tables.append(table)
    return np.concatenate(tables)


def addresses(view: Array) -> list[int]:
    """Of each entry."""
    return [view.ctypes.data + int(np.dot(index, view.strides)) for index in np.ndindex(view.shape)]
