"""Acting for one agent with exploration, and keeping its transitions."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.agent_actors import AgentActor
from es_engine.policies.architecture import Architecture
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Exploration
from es_native.acting import BEGIN, DECODE


@dataclass
class AgentState:
    """What an agent carries from one unroll to the next, which another worker may run."""

    rng: np.random.Generator  # for exploration
    ou_state: Array  # See `Exploration.perturb`.
    step: int = 0  # the steps that the agent has taken in this episode
    memory: NDArray[np.float32] | None = None  # of a recurrent network
    last_observation: Array | None = None  # as a flat row


class _ColumnFormat(NamedTuple):
    """The shape and the type of one entry in a column of a batch."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def flat(cls, size: int) -> "_ColumnFormat":
        return cls((size,), np.dtype(np.float64))

    @classmethod
    def of_space(cls, space: Any, size: int) -> "_ColumnFormat":
        """The space's own format if its elements are single arrays, and otherwise a flat row of `size` numbers."""
        if space.shape is None:
            return cls.flat(size)
        return cls(space.shape, np.dtype(space.dtype))


class TrajectoryCollector(AgentActor):
    """An actor that explores, and keeps what it saw and did.

    It collects unrolls. An unroll is a run of consecutive steps of one agent in one episode. For each, call `load`,
    then `begin_unroll`, then `act` and `add_reward` in each step, and at last `end_unroll`.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.agent_index = 0  # the agent's position in the environment's `possible_agents`
        # These are views into the lane, which the kernel rewrites in each step.
        self._lane_observation = self.lane["observation"]
        self._lane_outputs = self.lane["outputs"]
        self._lane_action = self.lane["action"]

        observations = architecture.observations
        if isinstance(observations.space, spaces.Box):
            self._observation_format = _ColumnFormat.of_space(observations.space, observations.size)
        else:  # Categories are one-hot in the lane, so the space's own shape does not fit.
            self._observation_format = _ColumnFormat.flat(observations.size)
        self._action_format = _ColumnFormat.of_space(architecture.actions.space, len(self._lane_action))

        self.begin_unroll(Exploration(), self.new_state(0))
        self.empty_batch = self.end_unroll(None, terminated=False, truncated=False, episode_id=0, unroll_id=0)
        """A batch with all the columns and no rows."""

    def new_state(self, noise_key: int) -> AgentState:
        """The state in which the agent enters an episode."""
        rng = np.random.default_rng([noise_key, self.agent_index])
        return AgentState(rng, ou_state=np.zeros(len(self._lane_outputs)))

    def begin_unroll(self, exploration: Exploration, state: AgentState) -> None:
        """Go on from `state`. The collector updates it in place."""
        self._exploration = exploration
        self._state = state
        self._clear_steps()

    def act(self, observation: Any, chosen: Any = None) -> Any:
        """The action, or None if the observation is not finite.

        `chosen` are the numbers of an action that was chosen elsewhere. The policy then only follows the episode.
        """
        state = self._state
        if not self.alive and state.memory is not None:
            self._resume(observation, state.memory)
        if super().act(observation) is None:
            return None
        outputs = self._lane_outputs.copy()
        if chosen is None:
            self._exploration.perturb(self._lane_outputs, state.ou_state, state.rng)
            self.actor.step(self.actor.address, 1, DECODE)
        else:
            self._lane_outputs[:] = math.nan  # There is no draw.
            self._lane_action[:] = chosen
        self._observations.append(self._observation_row())
        self._outputs.append(outputs)
        self._draws.append(self._lane_outputs.copy())
        self._actions.append(self._lane_action.copy())
        self._rewards.append(0.0)
        return self.actor.read[0]()

    def encode(self, observation: Any) -> Array:
        """Write the observation into the lane, and return it as a flat row of the type that a batch has."""
        self.actor.architecture.observations.check(observation)
        self.actor.write[0](observation)
        return self._observation_row()

    def add_reward(self, reward: float) -> None:
        """Add to the reward of the last action."""
        self._rewards[-1] += reward

    def end_unroll(
        self, observation: Any, *, terminated: bool, truncated: bool, episode_id: int, unroll_id: int
    ) -> Batch:
        """The steps of the unroll. The last one led to `observation`; with None, the one before it is repeated."""
        if self.alive:
            self._suspend(observation)
        count = len(self._rewards)
        observations = np.array([*self._observations, self._observation_row()])
        observations = observations.reshape(count + 1, *self._observation_format.shape)
        actions = _stacked(self._actions, like=self._lane_action).reshape(count, *self._action_format.shape)
        outputs = _stacked(self._outputs, like=self._lane_outputs)
        draws = _stacked(self._draws, like=self._lane_outputs)
        is_last = np.arange(count) == count - 1
        batch = Batch(
            observation=observations[:-1],
            action=actions.astype(self._action_format.dtype),
            reward=np.array(self._rewards, np.float64),
            next_observation=observations[1:].copy(),
            terminated=is_last & terminated,
            truncated=is_last & truncated,
            log_probability=self._log_probabilities(outputs, draws),
            draw=draws,
            step=self._state.step + np.arange(count),
            episode_id=np.full(count, episode_id),
            unroll_id=np.full(count, unroll_id),
            agent_index=np.full(count, self.agent_index),
        )
        self._state.step += count
        self._clear_steps()
        return batch

    def _clear_steps(self) -> None:
        self._observations: list[Array] = []
        self._outputs: list[Array] = []
        self._draws: list[Array] = []
        self._actions: list[Array] = []
        self._rewards: list[float] = []

    def _resume(self, observation: Any, memory: NDArray[np.float32]) -> None:
        """Begin in the middle of an episode. The kernel's BEGIN clears the memory, so the memory is set after it."""
        self.encode(observation)
        self.actor.step(self.actor.address, 1, BEGIN)
        self.actor.set_memory(0, memory)
        self.alive = True

    def _suspend(self, observation: Any) -> None:
        """Close the lane, and save what a later unroll needs to go on."""
        self._state.memory = self.actor.get_memory(0)
        self.end_episode(observation)
        self._state.last_observation = self._observation_row()

    def _log_probabilities(self, outputs: Array, draws: Array) -> Array:
        """NaN for the actions that were chosen elsewhere."""
        was_drawn = ~np.isnan(draws[:, 0])
        log_probabilities = np.full(len(draws), math.nan)
        log_probabilities[was_drawn] = self._exploration.log_probability(outputs[was_drawn], draws[was_drawn])
        return log_probabilities

    def _observation_row(self) -> Array:
        """A copy of the lane's observation, in the type that a batch has."""
        observation: Array = self._lane_observation
        dtype = self._observation_format.dtype
        if dtype.kind == "f":
            return observation.astype(dtype)
        if not np.isfinite(observation).all():
            return observation.copy()  # The caller must see the NaN or the infinity, which no integer can hold.
        row = observation.astype(dtype)
        changed = row != observation
        if changed.any():
            raise UsageError(
                f"the observation holds {observation[changed][0]:g}, and its space has the type {dtype}; "
                "give the space a type that holds its values"
            )
        return row


def _stacked(rows: list[Array], like: Array) -> Array:
    """A matrix whose rows have the length and the type of `like`, even if there are none."""
    return np.array(rows, like.dtype).reshape(len(rows), len(like))
