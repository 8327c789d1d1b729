"""Policies that act on call, for episodes in which agents come and go."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import unknown
from es_engine.policies.actor import Actor
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.policy_set import weight_slices
from es_native.acting import BEGIN, FINISH, STEP
from es_native.moments import merge_moments
from es_native.randomness import fill_keys


class AgentActor:
    """One agent's lane. A life runs from its first `act` to `end_episode`, and begins with a clear memory."""

    def __init__(self, architecture: Architecture) -> None:
        self.actor = Actor(architecture)
        self.lane = self.actor.lanes[0]  # after `act`, its `inputs`, `outputs` and `action` are that step's
        self.moments = np.zeros_like(self.lane["moments"])  # of the lives that have ended since `load`
        self.alive = self.failed = False
        self._step = self.actor.step  # compiled now, outside any episode's time limit

    def load(self, weights: NDArray[np.float32], inputs: ObservationFilter, noise: float, noise_key: int) -> None:
        """Get ready for an episode."""
        self.actor.configure(inputs, noise)
        self.actor.load(0, weights, noise_key)
        self.moments[:] = self.lane["observation"][:] = 0.0
        self.alive = self.failed = False

    def act(self, observation: Any) -> Any:
        """The action, or None if the observation is not finite."""
        actor, stages = self.actor, STEP
        if not self.alive:
            actor.architecture.observations.check(observation)
            stages |= BEGIN
        actor.write[0](observation)
        self.alive = self._step(actor.address, 1, stages) is not None
        self.failed |= not self.alive
        return actor.read[0]() if self.alive else None

    def end_episode(self, last_observation: Any = None) -> None:
        if self.alive:
            if last_observation is not None:
                self.actor.write[0](last_observation)
            self._step(self.actor.address, 1, FINISH)
            merge_moments(self.moments, self.actor.lanes["moments"])
            self.alive = False
            self.failed |= bool(self.lane["failure"])


Member = TypeVar("Member", bound=AgentActor)


class AgentActors(Generic[Member]):
    """A player for each agent of a team. Agents are known by the text of their ids."""

    def __init__(self, architectures: Mapping[str, Architecture], player: Callable[[Architecture], Member]) -> None:
        members = list(architectures.values())
        self.policy_of = {agent: index for index, member in enumerate(members) for agent in member.agents}
        self.actors = {agent: player(members[index]) for agent, index in self.policy_of.items()}
        self._slices = weight_slices(architectures)

    def load(
        self, weights: NDArray[np.float32], filters: Sequence[ObservationFilter], noise: float, noise_key: int
    ) -> None:
        """Get ready for an episode with the team's weights. Each agent's noise is its own."""
        keys = np.arange(len(self.actors), dtype=np.int64)
        fill_keys(noise_key, 0, 0, keys, keys)
        for (agent, index), key in zip(self.policy_of.items(), keys.tolist(), strict=True):
            self.actors[agent].load(weights[self._slices[index]], filters[index], noise, key)

    def act(self, observations: Mapping[Any, Any], agents: Sequence[Any]) -> dict[Any, Any]:
        """An action for each of the live `agents` that has an observation. Any other retires. Check `failed` next."""
        self.end_episode(observations, agents)
        return {agent: self[agent].act(observations[agent]) for agent in agents if agent in observations}

    def end_episode(self, observations: Mapping[Any, Any], spared: Sequence[Any] = ()) -> None:
        last = {str(agent): observation for agent, observation in observations.items()}
        for agent in self.actors.keys() - map(str, spared):
            self.actors[agent].end_episode(last.get(agent))

    @property
    def failed(self) -> bool:
        """Whether any agent has had an observation that is not finite."""
        return any(player.failed for player in self.actors.values())

    def moments(self, policy: int) -> NDArray[np.float64]:
        """Of all that the policy's retired agents saw."""
        rows = np.array([self.actors[agent].moments for agent, index in self.policy_of.items() if index == policy])
        total = np.zeros(rows.shape[1])
        merge_moments(total, rows[rows[:, 0] > 0])
        return total

    def __getitem__(self, agent: Any) -> Member:
        if str(agent) not in self.actors:
            raise unknown("agent", agent, self.actors)
        return self.actors[str(agent)]
