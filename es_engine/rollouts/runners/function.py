"""The runner for a user's own episode function."""

import math
from typing import Any

from es_engine.errors import EngineError, UsageError
from es_engine.policies.agent_actors import AgentActor
from es_engine.policies.architecture import Architecture
from es_engine.rollouts.envs.factory import as_number
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec, SerialRunner, Weights
from es_native.failure import Failure


class FunctionRunner(SerialRunner):
    name = "function"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        (self._architecture,) = runner_spec.architectures.values()
        self._player = AgentActor(self._architecture)

    @classmethod
    def check(cls, runner_spec: RunnerSpec) -> None:
        settings = runner_spec.settings
        if settings.growth_steps:
            raise UsageError("rollout.growth_steps cannot shorten the episodes of an episode function; set it to 0")
        if settings.reward_clip != (-math.inf, math.inf):
            raise UsageError("rollout.reward_clip cannot see an episode function's rewards; clip them in the function")

    def episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> Any:
        player = self._player
        player.load(weights, options.filters[0], options.noise, noise_key)
        candidate = Candidate(self._architecture, player, weights, options.limit)
        try:
            result = self.env.run(candidate, seed)
        except _NotFinite:
            result = 0.0
        player.end_episode()
        try:
            total = as_number(result)
        except EngineError:
            raise UsageError(
                f"{self.runner_spec.env_factory.name} must return one number, got {result!r:.80}"
            ) from None
        failure = Failure.OBSERVATION if player.failed else Failure.REWARD * (not math.isfinite(total))
        steps = max(1, candidate.steps)  # a function that reads only the weights must still reach `timesteps`
        results.scores[row] = total, total - options.shift * steps, steps, failure
        results.moments[0][row] = player.moments
        if options.behaviours:
            results.behaviours[row] = player.lane["observation"]
        return candidate.last_observation


class _NotFinite(BaseException):  # not an Exception, which the function might swallow
    pass


class Candidate:
    """What the function receives: it is used like a `Policy`, and also feeds the filter and has action noise."""

    def __init__(self, architecture: Architecture, player: AgentActor, weights: Weights, limit: int) -> None:
        self.observation_space, self.action_space = architecture.observations.space, architecture.actions.space
        self.weights = weights.copy()
        self.weights.flags.writeable = False
        self.steps = 0
        self.last_observation: Any = None
        self._player, self._limit, self._check = player, limit, architecture.observations.check

    def reset(self) -> None:
        self._player.end_episode()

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
