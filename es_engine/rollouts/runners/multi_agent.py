"""One step and the final score of an episode with several agents. The PettingZoo and sampling runners use both."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from es_engine.policies.agent_actors import AgentActors
from es_engine.rollouts.envs.step_checks import as_flag, as_number, check_by_agent
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_native.failure import Failure


@dataclass
class EpisodeRewards:
    """The rewards of an episode so far."""

    by_step: list[float] = field(default_factory=list)  # each summed over the agents
    by_policy: dict[int, float] = field(default_factory=dict)  # each summed over the steps and the policy's agents

    def add_step(self, rewards: Mapping[str, float], policy_of: Mapping[str, int]) -> None:
        total = 0.0
        # The sums follow the fixed order of `policy_of`. The environment's order may vary, and would change the bits.
        for agent, policy in policy_of.items():
            reward = rewards.get(agent, 0.0)
            self.by_policy[policy] = self.by_policy.get(policy, 0.0) + reward
            total += reward
        self.by_step.append(total)

    def copy(self) -> "EpisodeRewards":
        return EpisodeRewards(list(self.by_step), dict(self.by_policy))


class AgentsStep(NamedTuple):
    """What one `step` of a PettingZoo environment gave. The tables are by agent."""

    observations: Mapping[Any, Any]
    rewards: dict[str, float]  # by the text of the agent's id
    terminated: dict[Any, bool]
    truncated: dict[Any, bool]
    all_done: bool
    infos: Any  # as the environment gave them


def step_agents(
    env: Any, actors: AgentActors[Any], actions: dict[Any, Any], episode_rewards: EpisodeRewards
) -> AgentsStep:
    """Step the environment, check what it gives, and add its rewards to `episode_rewards`."""
    observations, given_rewards, terminated, truncated, infos = env.step(actions)
    known = actors.policy_of
    check_by_agent("observations", observations, known, expected=env.agents)
    check_by_agent("rewards", given_rewards, known, expected=actions)
    rewards = {str(agent): as_number(reward) for agent, reward in given_rewards.items()}
    terminated = _checked_flags("terminated", terminated, known)
    truncated = _checked_flags("truncated", truncated, known)
    episode_rewards.add_step(rewards, actors.policy_of)
    # Some environments never remove finished agents from their list.
    all_done = all(terminated.get(agent) or truncated.get(agent) for agent in env.agents)
    return AgentsStep(observations, rewards, terminated, truncated, all_done, infos)


def record_episode(
    actors: AgentActors[Any],
    episode_rewards: EpisodeRewards,
    options: EpisodeOptions,
    results: EpisodeResults,
    row: int,
    unstable: bool = False,
) -> None:
    """Fill a row of `results`. An agent's observations count in the moments once its `end_episode` was called."""
    returns = [episode_rewards.by_policy.get(policy, 0.0) for policy in range(len(options.filters))]
    if unstable:
        failure = Failure.UNSTABLE
    elif actors.failed:
        failure = Failure.OBSERVATION
    elif not np.isfinite(returns).all():
        failure = Failure.REWARD
    else:
        failure = Failure.NONE
    results.record_rewards(row, episode_rewards.by_step, options, failure)
    if len(returns) > 1:
        results.policy_returns[row] = returns
    for policy, moments in enumerate(results.moments):
        moments[row] = actors.moments(policy)


def _checked_flags(name: str, given: Any, known: Mapping[str, int]) -> dict[Any, bool]:
    check_by_agent(name, given, known)
    return {agent: flag is not False and as_flag(name, flag) for agent, flag in given.items()}
