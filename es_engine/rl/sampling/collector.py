"""A player that explores, and writes down what it saw and did."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.policies.agent_actors import AgentActor
from es_engine.policies.architecture import Architecture
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Exploration
from es_native.acting import BEGIN, DECODE


@dataclass
class AgentState:
    """What an agent carries from one unroll to the next, perhaps on another rank."""

    rng: np.random.Generator
    drift: NDArray[np.float64]  # of its exploration
    step: int = 0
    memory: NDArray[np.float32] | None = None
    seen: NDArray[Any] | None = None  # last


class TrajectoryCollector(AgentActor):
    """An unroll is `load`, `follow`, then `act` and `pay` for each step, then `unroll`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.agent_index = 0
        self._seen, self._outputs, self._action = (self.lane[name] for name in ("observation", "outputs", "action"))
        observed, acted = architecture.observations.space, architecture.actions.space
        self._observation_form = _form(observed if isinstance(observed, spaces.Box) else None, len(self._seen))
        self._action_form = _form(acted, len(self._action))
        self.follow(Exploration(), self.new_trace(0))
        self.blank = self.unroll(None, False, False, 0, 0)  # the columns, without rows

    def new_trace(self, key: int) -> AgentState:
        return AgentState(np.random.default_rng([key, self.agent_index]), np.zeros(len(self._outputs)))

    def follow(self, exploration: Exploration, trace: AgentState) -> None:
        self._exploration, self._trace = exploration, trace
        self._steps: list[tuple[NDArray[Any], ...]] = []  # the observation, outputs, draw and action
        self._rewards: list[float] = []

    def act(self, observation: Any, chosen: Any = None) -> Any:
        """With the numbers of an action that was `chosen` elsewhere, the policy only watches."""
        actor, trace = self.actor, self._trace
        if not self.alive and trace.memory is not None:
            self.see(observation)
            self._step(actor.address, 1, BEGIN)
            actor.set_memory(0, trace.memory)
            self.alive = True
        if super().act(observation) is None:
            return None
        outputs = self._outputs.copy()
        if chosen is None:
            self._exploration.perturb(self._outputs, trace.drift, trace.rng)
            self._step(actor.address, 1, DECODE)
        else:
            self._outputs[:], self._action[:] = math.nan, chosen
        self._steps.append((self._copy_of_seen(), outputs, self._outputs.copy(), self._action.copy()))
        self._rewards.append(0.0)
        return actor.read[0]()

    def see(self, observation: Any) -> NDArray[Any]:
        """The observation as a flat row, in the type that a batch holds it in."""
        self.actor.architecture.observations.check(observation)
        try:
            self.actor.write[0](observation)
        except UsageError:
            raise
        except (TypeError, ValueError):
            raise UsageError(f"the observation must hold numbers, got {validation.shown(observation)}") from None
        return self._copy_of_seen()

    def pay(self, reward: float) -> None:
        """Add to the reward of the last action."""
        self._rewards[-1] += reward

    def unroll(self, observation: Any, terminated: bool, truncated: bool, episode_id: int, unroll_id: int) -> Batch:
        """The steps since the last unroll, which led to `observation`. None stands for the one before it."""
        trace, count = self._trace, len(self._steps)
        if self.alive:
            trace.memory = self.actor.get_memory(0)
            if observation is not None:  # a write would silently spread one number over an array
                self.actor.architecture.observations.check(observation, loose=True)
            self.end_episode(observation)
            trace.seen = self._copy_of_seen()
        seen = np.array([*(step[0] for step in self._steps), self._copy_of_seen()])
        seen = seen.reshape(count + 1, *self._observation_form[0])
        outputs, draws, actions = (
            np.array([step[k] for step in self._steps], row.dtype).reshape(count, len(row))
            for k, row in enumerate((self._outputs, self._outputs, self._action), 1)
        )
        last, drawn = np.arange(count) == count - 1, ~np.isnan(draws[:, 0])
        log_probability = np.full(count, math.nan)
        log_probability[drawn] = self._exploration.log_probability(outputs[drawn], draws[drawn])
        batch = Batch(
            observation=seen[:-1],
            action=actions.reshape(count, *self._action_form[0]).astype(self._action_form[1]),
            reward=np.array(self._rewards, np.float64),
            next_observation=seen[1:].copy(),
            terminated=last & bool(terminated),
            truncated=last & bool(truncated),
            log_probability=log_probability,
            draw=draws,
            step=trace.step + np.arange(count),
            episode_id=np.full(count, episode_id),
            unroll_id=np.full(count, unroll_id),
            agent_index=np.full(count, self.agent_index),
        )
        trace.step += count
        self._steps, self._rewards = [], []
        return batch

    def _copy_of_seen(self) -> NDArray[Any]:
        """A row that is not finite stays as it is, since no integer could show that."""
        seen, kind = self._seen, np.dtype(self._observation_form[1])
        if kind.kind == "f":
            row: NDArray[Any] = seen.astype(kind)
        elif not np.isfinite(seen).all():
            row = seen.copy()
        elif ((row := seen.astype(kind)) != seen).any():
            raise UsageError(
                f"the observation holds {seen[row != seen][0]:g}, and its space has the type {kind}; "
                "give the space a type that holds its values"
            )
        return row


def _form(space: Any, size: int) -> tuple[tuple[int, ...], Any]:
    """The shape and type of a column's entries: the space's own if it is one array, or else a flat row."""
    return ((size,), np.float64) if getattr(space, "shape", None) is None else (space.shape, space.dtype)
