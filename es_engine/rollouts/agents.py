"""The runner for PettingZoo's parallel environments, and the step and the score that sampling shares with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from es_engine.errors import EngineError
from es_engine.policies.players import Cast, Player
from es_engine.rollouts.environments import as_number, begin_episode
from es_engine.rollouts.outcomes import Conditions, Outcomes
from es_engine.rollouts.runner import SerialRunner, Setup, Weights
from es_native.lanes import Failure


@dataclass
class Earnings:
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

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._cast = Cast(setup.architectures, Player)

    def episode(
        self, weights: Weights, seed: int, noise_key: int, conditions: Conditions, outcomes: Outcomes, row: int
    ) -> Any:
        env, cast = self.env, self._cast
        cast.load(weights, conditions.filters, conditions.noise, noise_key)
        observations = begin_episode(env, seed, self.setup.source.name)
        earnings, over = Earnings(), not env.agents
        while not over and len(earnings.rewards) < conditions.limit:
            actions = cast.act(observations, env.agents)
            if cast.failed:
                break
            observations, *_, over = take_step(env, cast, actions, earnings)
        cast.retire(observations)
        score(cast, earnings, conditions, outcomes, row)
        if conditions.behaviours:
            last = np.concatenate([player.lane["observation"] for player in cast.players.values()])
            if outcomes.behaviours.shape[1] != len(last):
                outcomes.behaviours = np.zeros((len(outcomes), len(last)))
            outcomes.behaviours[row] = last
        return observations


def take_step(env: Any, cast: Cast[Any], actions: dict[Any, Any], earnings: Earnings) -> Step:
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
    cast: Cast[Any], earnings: Earnings, conditions: Conditions, outcomes: Outcomes, row: int, unstable: bool = False
) -> None:
    """Fill a row of `outcomes`, with the moments of the players that have retired."""
    returns = [earnings.by_policy.get(policy, 0.0) for policy in range(len(conditions.filters))]
    failure = Failure.OBSERVATION if cast.failed else Failure.REWARD * (not np.isfinite(returns).all())
    outcomes.score(row, earnings.rewards, conditions, Failure.UNSTABLE if unstable else failure)
    if len(returns) > 1:
        outcomes.policy_returns[row] = returns
    for policy, moments in enumerate(outcomes.moments):
        moments[row] = cast.moments(policy)
