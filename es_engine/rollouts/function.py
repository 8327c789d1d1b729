"""The runner for a user's own episode function."""

import math
from typing import Any

from es_engine.errors import EngineError, UsageError
from es_engine.policies.architecture import Architecture
from es_engine.policies.players import Player
from es_engine.rollouts.environments import as_number
from es_engine.rollouts.outcomes import Conditions, Outcomes
from es_engine.rollouts.runner import SerialRunner, Setup, Weights
from es_native.lanes import Failure


class FunctionRunner(SerialRunner):
    name = "function"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        (self._architecture,) = setup.architectures.values()
        self._player = Player(self._architecture)

    @classmethod
    def check(cls, setup: Setup) -> None:
        settings = setup.settings
        if settings.growth_steps:
            raise UsageError("rollout.growth_steps cannot shorten the episodes of an episode function; set it to 0")
        if settings.reward_clip != (-math.inf, math.inf):
            raise UsageError("rollout.reward_clip cannot see an episode function's rewards; clip them in the function")

    def episode(
        self, weights: Weights, seed: int, noise_key: int, conditions: Conditions, outcomes: Outcomes, row: int
    ) -> Any:
        player = self._player
        player.load(weights, conditions.filters[0], conditions.noise, noise_key)
        candidate = Candidate(self._architecture, player, weights, conditions.limit)
        try:
            result = self.env.run(candidate, seed)
        except _NotFinite:
            result = 0.0
        player.retire()
        try:
            total = as_number(result)
        except EngineError:
            raise UsageError(f"{self.setup.source.name} must return one number, got {result!r:.80}") from None
        failure = Failure.OBSERVATION if player.failed else Failure.REWARD * (not math.isfinite(total))
        steps = max(1, candidate.steps)  # a function that reads only the weights must still reach `timesteps`
        outcomes.scores[row] = total, total - conditions.shift * steps, steps, failure
        outcomes.moments[0][row] = player.moments
        if conditions.behaviours:
            outcomes.behaviours[row] = player.lane["observation"]
        return candidate.last_observation


class _NotFinite(BaseException):  # not an Exception, which the function might swallow
    pass


class Candidate:
    """What the function receives: it is used like a `Policy`, and also feeds the filter and has action noise."""

    def __init__(self, architecture: Architecture, player: Player, weights: Weights, limit: int) -> None:
        self.observation_space, self.action_space = architecture.observations.space, architecture.actions.space
        self.weights = weights.copy()
        self.weights.flags.writeable = False
        self.steps = 0
        self.last_observation: Any = None
        self._player, self._limit, self._check = player, limit, architecture.observations.check

    def reset(self) -> None:
        self._player.retire()

    def act(self, observation: Any) -> Any:
        if self.steps == self._limit:
            raise EngineError(
                f"the episode function asked for more than {self._limit:,} actions; end the episode sooner, or raise "
                "the limit: max_steps of es.episode, or rollout.max_steps"
            )
        self._check(observation)
        self.steps += 1
        self.last_observation = observation
        if (action := self._player.act(observation)) is None:
            raise _NotFinite
        return action
