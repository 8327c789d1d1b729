"""The runner for a user's own episode function."""

import math
from typing import Any

from es_engine.errors import EngineError, UsageError
from es_engine.policies.agent_actors import AgentActor
from es_engine.rollouts.envs.step_checks import as_number
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec, Weights
from es_engine.rollouts.runners.serial import SerialRunner
from es_engine.rollouts.settings import NO_CLIP
from es_native.failure import Failure


class FunctionRunner(SerialRunner):
    """Calls a function that `es.episode` has marked. The function has the step loop, and returns the return."""

    name = "function"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        (architecture,) = runner_spec.architectures.values()
        self._actor = AgentActor(architecture)

    @classmethod
    def check(cls, runner_spec: RunnerSpec) -> None:
        settings = runner_spec.settings
        if settings.growth_steps:
            raise UsageError("rollout.growth_steps cannot shorten the episodes of an episode function; set it to 0")
        if settings.reward_clip != NO_CLIP:
            raise UsageError("rollout.reward_clip cannot see an episode function's rewards; clip them in the function")

    def run_episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> Any:
        actor = self._actor
        actor.load(weights, options.filters[0], options.noise, noise_key)
        policy = CandidatePolicy(actor, weights, options.limit)
        try:
            returned = self.env.run(policy, seed)
        except _ObservationNotFinite:
            returned = 0.0
        actor.end_episode()

        total = self._checked_return(returned)
        steps = max(1, policy.steps)  # A function that only reads the weights must still reach the stop `timesteps`.
        fitness = total - options.shift * steps
        results.record_scores(row, total, fitness, steps, self._failure(total))
        results.moments[0][row] = actor.moments
        if options.behaviours:
            results.behaviours[row] = actor.lane["observation"]
        return policy.last_observation

    def _checked_return(self, returned: Any) -> float:
        try:
            return as_number(returned)
        except UsageError:
            name = self.runner_spec.env_factory.name
            raise UsageError(f"{name} must return one number, got {returned!r:.80}") from None

    def _failure(self, total: float) -> Failure:
        if self._actor.failed:
            return Failure.OBSERVATION
        return Failure.NONE if math.isfinite(total) else Failure.REWARD


class CandidatePolicy:
    """What the function receives. It is used like a `Policy`, but it also feeds the filter and has action noise."""

    def __init__(self, actor: AgentActor, weights: Weights, limit: int) -> None:
        architecture = actor.actor.architecture
        self.observation_space = architecture.observations.space
        self.action_space = architecture.actions.space
        self.weights = weights.copy()
        self.weights.flags.writeable = False
        self.steps = 0
        self.last_observation: Any = None
        self._actor = actor
        self._limit = limit
        self._check_observation = architecture.observations.check

    def reset(self) -> None:
        """Clear the recurrent memory."""
        self._actor.end_episode()

    def act(self, observation: Any) -> Any:
        """The action for one observation. Each call counts as one step."""
        if self.steps == self._limit:
            raise EngineError(
                f"the episode function asked for more than {self._limit:,} actions; end the episode sooner, or raise "
                "the limit: max_steps of es.episode, or rollout.max_steps"
            )
        self._check_observation(observation)
        self.steps += 1
        self.last_observation = observation
        action = self._actor.act(observation)
        if action is None:
            raise _ObservationNotFinite
        return action


class _ObservationNotFinite(BaseException):
    """Ends the user's function. It is no `Exception`, because the function might catch that and go on."""
