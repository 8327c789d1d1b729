"""How a MuJoCo task is described, and how a description becomes the tables of `es_native.tasks.robot`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es_engine.arrays import Array
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.tasks.base import CompiledTask, UnstableStart
from es_native.guard import BUFFER_KEY
from es_native.physics.simulator import Draw
from es_native.tasks.robot import PLAIN, PROBE, ROBOT, ROBOTICS, TERM

UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Read:
    """Numbers that a task reads: `clip(function(view - minus), *bounds)`, for a view into the simulator's data."""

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
    """The rules of a MuJoCo task: its start, observation, reward and ending."""

    start: Sequence[Draw]  # for qpos, then qvel; only the SIMD simulator uses these
    observation: Sequence[Read]
    terms: Sequence[Term]
    health: Sequence[Read] = ()  # each must stay strictly inside its bounds
    healthy_reward: float = 0.0
    terminates: bool = True  # whether an episode ends when the robot is unhealthy
    constant_reward: float = 0.0
    needs_forces: bool = False  # whether anything reads cfrc_ext, which `mj_step` does not compute


class RobotTask(CompiledTask):
    """A MuJoCo task whose kernel calls `mj_step` on the model and data of a Gymnasium environment."""

    dynamics = ROBOTICS
    resets = False
    most_lanes = 1

    def __init__(self, env: Any, describe: Callable[[Any], Description]) -> None:
        mujoco_library.silence()
        self._env = env
        self._faults = mujoco_library.fault_counts(env.data)
        # The kernel holds addresses into the description's arrays and into both tables, so this object keeps them.
        self.description = describe(env)
        self._probes, self._terms = _tables(self.description)
        observed = _count_numbers(self.description.observation)
        if env.observation_space.shape != (observed,):
            raise ValueError(f"an observation of {observed} numbers, for a space of {env.observation_space.shape}")
        self._state = self._new_state()

    def states(self, count: int) -> Array:
        return np.repeat(self._state, count)

    def start(self, seed: int, state: Any) -> Any:
        state["fatal"] = 0
        try:
            observation, _ = self._env.reset(seed=seed)
        except Exception as error:
            if mujoco_library.is_fatal(error):
                raise UnstableStart from error
            raise
        return observation

    def was_unstable(self, state: Any) -> bool:
        return bool(state["fatal"]) or any(self._faults.tolist())

    def _new_state(self) -> Array:
        env = self._env
        description = self.description
        state = np.zeros(1, ROBOT)
        state["set_handler"], state["get_log_handler"] = mujoco_library.handler_functions()
        state["buffer_key"] = BUFFER_KEY
        # MuJoCo's bindings give the addresses of their C structures only under this private name.
        state["model"] = env.model._address
        state["data"] = env.data._address
        state["mj_step"] = mujoco_library.symbol("mj_step")
        if description.needs_forces:
            state["mj_forces"] = mujoco_library.symbol("mj_rnePostConstraint")
        state["controls"] = env.data.ctrl.ctypes.data
        state["warnings"] = mujoco_library.instability_counts(env.data).ctypes.data
        state["probes"] = self._probes.ctypes.data
        state["terms"] = self._terms.ctypes.data
        state["frame_skip"] = env.frame_skip
        state["observation_probes"] = _count_numbers(description.observation)
        state["health_probes"] = _count_numbers(description.health)
        state["term_count"] = len(description.terms)
        state["terminates"] = bool(description.terminates)
        state["healthy_reward"] = description.healthy_reward
        state["constant_reward"] = description.constant_reward
        return state


def addresses(view: Array) -> list[int]:
    """The address of each entry, in the order of `view.flat`."""
    return [view.ctypes.data + int(np.dot(index, view.strides)) for index in np.ndindex(view.shape)]


def _tables(description: Description) -> tuple[Array, Array]:
    """The table of all probes, and that of the reward's terms."""
    probes = [_probes(read) for read in [*description.observation, *description.health]]
    terms = np.zeros(len(description.terms), TERM)
    for record, term in zip(terms, description.terms, strict=True):
        record["kind"] = term.kind
        record["first"] = sum(map(len, probes))
        record["stop"] = record["first"] + term.read.view.size
        record["scale"] = term.scale
        record["low"], record["high"] = term.bounds
        probes.append(_probes(term.read, term.weights))
    return np.concatenate(probes), terms


def _probes(read: Read, weights: ArrayLike = 1.0) -> Array:
    """A probe for each number of a read."""
    probes = np.zeros(read.view.size, PROBE)
    probes["address"] = addresses(read.view)
    probes["minus"] = addresses(read.minus)
    probes["function"] = read.function
    probes["low"], probes["high"] = read.bounds
    probes["weight"] = weights
    return probes


def _count_numbers(reads: Sequence[Read]) -> int:
    return sum(read.view.size for read in reads)
