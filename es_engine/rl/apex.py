"""Ape-X DDPG (Horgan et al. 2018): actors sample on the workers while the master learns.

Here an "actor" is one environment with its own level of noise. The losses and the gradient step are in actor_critic.py.
"""

import dataclasses
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.cluster import Pool, naming_lost_item, one_thread
from es_engine.policies.filter import ObservationFilter
from es_engine.rl.actor_critic import NETWORKS_FOR_TD_ERRORS, ActorCritic
from es_engine.rl.ddpg import DDPGOptions, NoiseKind
from es_engine.rl.gradient_steps import NamedTensors
from es_engine.rl.learner import join_samples
from es_engine.rl.off_policy import OffPolicyLearner, OffPolicyState
from es_engine.rl.options import AboveZero, EnvCount, UpToBillion, ZeroToOne
from es_engine.rl.replay_buffer import Transitions, n_step_transitions
from es_engine.rl.sampling.job import SampleResult
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.search.trainer import Metrics
from es_engine.training.config.schema import Settings
from es_engine.training.problem import Problem


@dataclass(frozen=True)
class ApexOptions(DDPGOptions):
    """Ape-X's settings under [optimizer]. `sigma` is that of the first actor."""

    envs: EnvCount = 4
    noise: NoiseKind = "gaussian"
    sigma: AboveZero = 0.4
    sigma_final: AboveZero = 0.4

    sigma_ratio: ZeroToOne = 0.125
    """The last actor's noise, divided by the first's. Those between are spaced geometrically."""
    max_delay: UpToBillion = 400
    """The most gradient steps that the learner takes while an actor samples with older weights."""


@dataclass(frozen=True)
class _RunningActor:
    """An actor whose result has not been collected yet."""

    future: Future[list[Any]]
    weights_version: int  # the learner's gradient steps when it sent the weights

    def delay(self, state: OffPolicyState) -> int:
        return state.gradient_steps - self.weights_version


@dataclass(frozen=True)
class _TransitionsWithErrors:
    """Runs on the actor's worker, without TensorFlow. The errors give the transitions their first priorities."""

    options: ApexOptions
    networks: NamedTensors
    observation_filter: ObservationFilter

    def __call__(self, runner_spec: RunnerSpec, sampled: SampleResult) -> Transitions:
        (architecture,) = runner_spec.architectures.values()
        (batch,) = sampled.batches
        transitions = n_step_transitions(batch, self.options.n_step, self.options.gamma)
        actor_critic = ActorCritic(architecture, self.options)
        with one_thread:
            errors = actor_critic.td_errors(self.networks, transitions, self.observation_filter)
        return transitions | {"error": errors}


class ApexDDPG(OffPolicyLearner[ApexOptions, OffPolicyState]):
    """A generation starts the idle actors. It then learns until its steps are done and some actor has returned.

    Running actors are not part of a checkpoint, and the timing decides what is learnt from. So a run does not repeat
    to the bit.
    """

    options_class = ApexOptions
    state_class = OffPolicyState

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.width += 1  # the master is busy too
        self._running: dict[int, _RunningActor] = {}

    @property
    def _envs(self) -> int:
        return self._options.envs

    def close(self, pool: Pool) -> None:
        for running in self._running.values():
            running.future.cancel()

    def _run_generation(
        self, pool: Pool, state: OffPolicyState, rng: np.random.Generator
    ) -> tuple[SampleResult, Metrics]:
        steps_due = self._begin_generation(state)
        for actor in range(self._envs):
            if actor not in self._running:
                self._start_actor(pool, state, actor)

        results: list[SampleResult] = []
        losses: list[float] = []
        longest_delay = 0
        while True:
            for actor in self._actors_to_collect(state):
                longest_delay = max(longest_delay, self._running[actor].delay(state))
                results.append(self._collect_actor(actor))
            waits_for_data = bool(self._running) and not any(result.steps for result in results)
            if steps_due <= 0 and not waits_for_data:
                break
            steps = self._steps_until_next_look(state, steps_due)
            losses += self._learn(state, steps, rng)
            steps_due -= steps
        state.weights = state.networks["actor"]

        sampled = join_samples(results)
        transitions = _concatenate([result.summary for result in results if result.steps])
        metrics = self._end_generation(state, sampled, transitions, losses)
        sigma = self._options.action_noise(state.timesteps).sigma
        return sampled, {"weight_delay": longest_delay, "sigma": sigma, **metrics}

    def _start_actor(self, pool: Pool, state: OffPolicyState, actor: int) -> None:
        options = self._options
        position = actor / max(1, options.envs - 1)  # from 0 for the first actor to 1 for the last
        noise = options.action_noise(state.timesteps, scale=options.sigma_ratio**position)
        networks = {name: state.networks[name] for name in NETWORKS_FOR_TD_ERRORS}
        (observation_filter,) = self._filters(state)
        job = dataclasses.replace(
            self._sampling_job(state, state.networks["actor"], [self._exploration(state, noise)]),
            only_env=actor,
            summarise=_TransitionsWithErrors(options, networks, observation_filter),
        )
        future = job.submit(pool, self._problem.runner_spec)
        self._running[actor] = _RunningActor(future, weights_version=state.gradient_steps)

    def _actors_to_collect(self, state: OffPolicyState) -> list[int]:
        """Those that have finished, and those that the learner must wait for before it takes another step."""
        if not len(self._buffer) or self._acts_at_random(state):  # there is nothing to learn meanwhile
            return list(self._running)
        return [
            actor
            for actor, running in self._running.items()
            if running.future.done() or running.delay(state) >= self._options.max_delay
        ]

    def _collect_actor(self, actor: int) -> SampleResult:
        """Wait for the actor's result. It is then idle until the next generation."""
        with naming_lost_item(lambda _: f"an episode of actor {actor}"):
            (chunk,) = self._running[actor].future.result()
        del self._running[actor]  # only now, so that `close` can cancel it if a stop interrupts the wait
        result: SampleResult = chunk[0]
        return result

    def _steps_until_next_look(self, state: OffPolicyState, steps_due: int) -> int:
        """The gradient steps to take before looking at the actors again. Learning goes on while they are waited for."""
        steps = self._steps.steps_per_call
        if steps_due > 0:
            steps = min(steps, steps_due)
        for running in self._running.values():
            steps = min(steps, self._options.max_delay - running.delay(state))
        return steps


def _concatenate(parts: list[Transitions]) -> Transitions:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
