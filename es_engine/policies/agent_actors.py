"""An actor for each agent, for episodes in which the environment decides who acts and when."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import unknown
from es_engine.policies.actor import Actor
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.networks import Floats
from es_engine.policies.policy_set import weight_slices
from es_native.acting import BEGIN, FINISH, STEP
from es_native.moments import merge_moments
from es_native.randomness import fill_keys


class AgentActor:
    """Acts for one agent, on a lane of its own.

    The agent is `alive` from its first `act` until `end_episode`. It may come back later in the same episode of the
    environment, and then starts again with a clear memory.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.actor = Actor(architecture)
        self.lane = self.actor.lanes[0]  # after `act`, it holds the `inputs`, `outputs` and `action` of that step
        self.moments = np.zeros_like(self.lane["moments"])  # of the observations from `load` to the last `end_episode`
        self.alive = False
        self.failed = False  # whether an observation since `load` was not finite
        self._step = self.actor.step  # compiled now, so that it does not count towards an episode's time limit

    def load(self, weights: Floats, observation_filter: ObservationFilter, noise: float, noise_key: int) -> None:
        """Get ready for an episode."""
        self.actor.configure(observation_filter, noise)
        self.actor.load(0, weights, noise_key)
        self.moments[:] = 0.0
        self.lane["observation"][:] = 0.0
        self.alive = False
        self.failed = False

    def act(self, observation: Any) -> Any:
        """The action, or None if the observation is not finite."""
        actor = self.actor
        stages = STEP
        if not self.alive:
            actor.architecture.observations.check(observation)
            stages |= BEGIN
        actor.write[0](observation)
        self.alive = self._step(actor.address, 1, stages) is not None
        if not self.alive:
            self.failed = True
            return None
        return actor.read[0]()

    def end_episode(self, last_observation: Any = None) -> None:
        """If the agent is alive, end its episode and add its observations to `moments`."""
        if not self.alive:
            return
        if last_observation is not None:
            self.actor.write[0](last_observation)
        self._step(self.actor.address, 1, FINISH)
        merge_moments(self.moments, self.actor.lanes["moments"])
        self.alive = False
        if self.lane["failure"]:
            self.failed = True


AgentActorT = TypeVar("AgentActorT", bound=AgentActor)


class AgentActors(Generic[AgentActorT]):
    """An `AgentActor` for each agent of a multi-agent environment. An agent is known by its id as a string."""

    def __init__(
        self, architectures: Mapping[str, Architecture], make_actor: Callable[[Architecture], AgentActorT]
    ) -> None:
        self.policy_of: dict[str, int] = {}  # for each agent, the index of its policy
        self.actors: dict[str, AgentActorT] = {}
        for policy, architecture in enumerate(architectures.values()):
            for agent in architecture.agents:
                self.policy_of[agent] = policy
                self.actors[agent] = make_actor(architecture)
        self._weight_slices = weight_slices(architectures)

    def __getitem__(self, agent: Any) -> AgentActorT:
        if str(agent) not in self.actors:
            raise unknown("agent", agent, self.actors)
        return self.actors[str(agent)]

    @property
    def failed(self) -> bool:
        """Whether any agent has had an observation that is not finite."""
        return any(actor.failed for actor in self.actors.values())

    def load(self, weights: Floats, filters: Sequence[ObservationFilter], noise: float, noise_key: int) -> None:
        """Get ready for an episode. `weights` holds those of all policies, and each agent gets its own action noise."""
        agent_indices = np.arange(len(self.actors), dtype=np.int64)
        noise_keys = np.empty_like(agent_indices)
        fill_keys(noise_key, 0, 0, agent_indices, noise_keys)
        for agent, agent_key in zip(self.actors, noise_keys.tolist(), strict=True):
            policy = self.policy_of[agent]
            self.actors[agent].load(weights[self._weight_slices[policy]], filters[policy], noise, agent_key)

    def act(self, observations: Mapping[Any, Any], agents: Sequence[Any]) -> dict[Any, Any]:
        """An action for each of the live `agents` that has an observation. The episode of every other agent ends.

        Check `failed` before you use the actions.
        """
        self.end_episode(observations, live_agents=agents)
        return {agent: self[agent].act(observations[agent]) for agent in agents if agent in observations}

    def end_episode(self, observations: Mapping[Any, Any], live_agents: Sequence[Any] = ()) -> None:
        """End the episode of every agent that is not in `live_agents`."""
        last_observations = {str(agent): observation for agent, observation in observations.items()}
        for agent in self.actors.keys() - map(str, live_agents):
            self.actors[agent].end_episode(last_observations.get(agent))

    def moments(self, policy: int) -> NDArray[np.float64]:
        """The moments of what a policy's agents observed. An agent counts once its episode has ended."""
        rows = np.array([actor.moments for agent, actor in self.actors.items() if self.policy_of[agent] == policy])
        counts = rows[:, 0]
        total = np.zeros(rows.shape[1])
        merge_moments(total, rows[counts > 0])
        return total
