"""The runner for PettingZoo's parallel environments."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from es_engine.errors import EngineError
from es_engine.policies.players import Cast
from es_engine.rollouts.environments import as_number, begin_episode
from es_engine.rollouts.outcomes import Conditions, Outcomes
from es_engine.rollouts.runner import SerialRunner, Setup, Weights
from es_native.lanes import Failure


class PettingZooRunner(SerialRunner):
    """A candidate is the whole team, and a step's reward is the sum over the agents."""

    name = "pettingzoo"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._cast = Cast(setup.architectures)

    def episode(
        self, weights: Weights, seed: int, noise_key: int, conditions: Conditions, outcomes: Outcomes, row: int
    ) -> Any:
        env, cast = self.env, self._cast
        cast.load(weights, conditions.filters, conditions.noise, noise_key)
        observations = begin_episode(env, seed, self.setup.source.name)
        rewards: list[float] = []
        by_policy = [0.0] * len(conditions.filters)
        while env.agents and len(rewards) < conditions.limit:
            actions = cast.act(observations, env.agents)
            if cast.failed:
                break
            observations, paid, terminated, truncated, _ = env.step(actions)
            paid = self._rewards(paid)
            rewards.append(0.0)
            for agent, policy in cast.policy_of.items():  # in a fixed order, which the environment's may not be
                by_policy[policy] += paid.get(agent, 0.0)
                rewards[-1] += paid.get(agent, 0.0)
            if all(terminated.get(agent) or truncated.get(agent) for agent in env.agents):
                break  # some environments never empty their list
            for agent in filter(observations.__contains__, env.agents):
                cast[agent].actor.architecture.observations.check(observations[agent], loose=True)
        cast.retire(observations)
        failure = Failure.OBSERVATION if cast.failed else Failure.REWARD * (not np.isfinite(by_policy).all())
        outcomes.score(row, rewards, conditions, failure)
        if len(by_policy) > 1:
            outcomes.policy_returns[row] = by_policy
        for policy, moments in enumerate(outcomes.moments):
            moments[row] = cast.moments(policy)
        if conditions.behaviours:
            last = np.concatenate([player.lane["observation"] for player in cast.players.values()])
            if outcomes.behaviours.shape[1] != len(last):
                outcomes.behaviours = np.zeros((len(outcomes), len(last)))
            outcomes.behaviours[row] = last
        return observations

    def _rewards(self, paid: Any) -> dict[str, float]:
        """Rewards that are all under other names would train on zeros."""
        known = self._cast.policy_of
        if not isinstance(paid, Mapping) or (paid and known.keys().isdisjoint(map(str, paid))):
            raise EngineError(f"step() must give rewards as a dict by agent ({list(known)!r:.80}), got {paid!r:.80}")
        return {str(agent): as_number(reward) for agent, reward in paid.items()}
