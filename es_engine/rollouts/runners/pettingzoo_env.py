"""The runner for PettingZoo's parallel environments, and the step and the score that sampling shares with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from es_engine.errors import EngineError
from es_engine.policies.agent_actors import AgentActor, AgentActors
from es_engine.rollouts.envs.factory import as_number, begin_episode
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec, SerialRunner, Weights
from es_native.failure import Failure


@dataclass
class EpisodeRewards:
    """Of an episode so far."""

    rewards: list[float] = field(default_factory=list)  # of each step, summed over the agents
    by_policy: dict[int, float] = field(default_factory=dict)


class Step(NamedTuple):
    observations: Mapping[Any, Any]
    rewards: dict[str, float]
    terminated: Mapping[Any, Any]
    truncated: Mapping[Any, Any]
    over: bool  # for all agents


class PettingZooRunner(SerialRunner):
    """A candidate is the whole team, and a step's reward is the sum over the agents."""

    name = "pettingzoo"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        self._cast = AgentActors(runner_spec.architectures, AgentActor)

    def episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> Any:
        env, cast = self.env, self._cast
        cast.load(weights, options.filters, options.noise, noise_key)
        observations = begin_episode(env, seed, self.runner_spec.env_factory.name)
        earnings, over = EpisodeRewards(), not env.agents
        while not over and len(earnings.rewards) < options.limit:
            actions = cast.act(observations, env.agents)
            if cast.failed:
                break
            observations, *_, over = take_step(env, cast, actions, earnings)
        cast.end_episode(observations)
        score(cast, earnings, options, results, row)
        if options.behaviours:
            last = np.concatenate([player.lane["observation"] for player in cast.actors.values()])
            if results.behaviours.shape[1] != len(last):
                results.behaviours = np.zeros((len(results), len(last)))
            results.behaviours[row] = last
        return observations


def take_step(env: Any, cast: AgentActors[Any], actions: dict[Any, Any], earnings: EpisodeRewards) -> Step:
    """Step the environment, check what it gives, and add its rewards to `earnings`."""
    observations, paid, terminated, truncated, _ = env.step(actions)
    known = cast.policy_of
    if not isinstance(paid, Mapping) or (paid and known.keys().isdisjoint(map(str, paid))):  # would train on zeros
        raise EngineError(f"step() must give rewards as a dict by agent ({list(known)!r:.80}), got {paid!r:.80}")
    rewards = {str(agent): as_number(reward) for agent, reward in paid.items()}
    earnings.rewards.append(0.0)
    for agent, policy in known.items():  # in a fixed order, which the environment's may not be
        earnings.by_policy[policy] = earnings.by_policy.get(policy, 0.0) + rewards.get(agent, 0.0)
        earnings.rewards[-1] += rewards.get(agent, 0.0)
    over = all(terminated.get(agent) or truncated.get(agent) for agent in env.agents)  # some never empty their list
    for agent in () if over else filter(observations.__contains__, env.agents):
        cast[agent].actor.architecture.observations.check(observations[agent], loose=True)
    return Step(observations, rewards, terminated, truncated, over)


def score(
    cast: AgentActors[Any],
    earnings: EpisodeRewards,
    options: EpisodeOptions,
    results: EpisodeResults,
    row: int,
    unstable: bool = False,
) -> None:
    """Fill a row of `results`, with the moments of the players that have retired."""
    returns = [earnings.by_policy.get(policy, 0.0) for policy in range(len(options.filters))]
    failure = Failure.OBSERVATION if cast.failed else Failure.REWARD * (not np.isfinite(returns).all())
    results.score(row, earnings.rewards, options, Failure.UNSTABLE if unstable else failure)
    if len(returns) > 1:
        results.policy_returns[row] = returns
    for policy, moments in enumerate(results.moments):
        moments[row] = cast.moments(policy)
