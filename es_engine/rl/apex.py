"""Ape-X (Horgan et al. 2018): actors sample on the workers while the master learns, by DDPG or by DQN.

Here an "actor" is one environment with its own level of exploration.
"""

import dataclasses
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from es_engine.cluster import Pool, naming_lost_item, one_thread
from es_engine.policies.filter import ObservationFilter
from es_engine.rl.ddpg import DDPG, DDPGOptions, NoiseKind
from es_engine.rl.dqn import DQN, DQNOptions
from es_engine.rl.gradient_steps import NamedTensors
from es_engine.rl.learner import GenerationContext
from es_engine.rl.off_policy import OffPolicyState, transitions_of
from es_engine.rl.options import AboveZero, EnvCount, UpToBillion, ZeroOrMore, ZeroToOne
from es_engine.rl.replay_buffer import Transitions
from es_engine.rl.replay_model import ReplayModel, ReplayOptions, filter_observations
from es_engine.rl.sampling.exploration import ActionNoise, EpsilonGreedy
from es_engine.rl.sampling.job import SampleResult
from es_engine.rl.sharded_replay import ShardedReplay
from es_engine.rl.trainer import SinglePolicyTrainer, TrainerState, join_samples
from es_engine.search.trainer import Metrics
from es_engine.training.config.schema import Settings
from es_engine.training.problem import Problem


@dataclass(frozen=True)
class ApexOptions:
    """What Ape-X adds to the settings of its learner."""

    envs: EnvCount = 4
    max_delay: UpToBillion = 400
    """The most gradient steps that the learner takes while an actor samples with older weights."""
    shards: Annotated[int, Interval(ge=0, le=10_000)] = 0
    """Replay buffers on the workers, each of `buffer_size`. With 0, the master holds the only one."""


@dataclass(frozen=True)
class ApexDDPGOptions(ApexOptions, DDPGOptions):
    """The settings of apex-ddpg under [optimizer]. `sigma` is that of the first actor."""

    noise: NoiseKind = "gaussian"
    sigma: AboveZero = 0.4
    sigma_final: AboveZero = 0.4

    sigma_ratio: ZeroToOne = 0.125
    """The last actor's noise, divided by the first's. Those between are spaced geometrically."""

    def for_actor(self, noise: ActionNoise, position: float) -> ActionNoise:
        """`position` runs from 0 for the first actor to 1 for the last."""
        return dataclasses.replace(noise, sigma=noise.sigma * self.sigma_ratio**position)


@dataclass(frozen=True)
class ApexDQNOptions(ApexOptions, DQNOptions):
    """The settings of apex-dqn under [optimizer]. `epsilon` is that of the first actor."""

    epsilon: ZeroToOne = 0.4
    epsilon_final: ZeroToOne = 0.4

    epsilon_exponent: ZeroOrMore = 7.0
    """The last actor has `epsilon` to the power of 1 plus this. Those between are spaced geometrically."""

    def for_actor(self, exploration: EpsilonGreedy, position: float) -> EpsilonGreedy:
        return EpsilonGreedy(exploration.epsilon ** (1 + self.epsilon_exponent * position))


class ApexDDPG(DDPG):
    """DDPG as the learner of Ape-X."""

    options_class = ApexDDPGOptions


class ApexDQN(DQN):
    """DQN as the learner of Ape-X."""

    options_class = ApexDQNOptions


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

    model: ReplayModel
    options: ReplayOptions
    networks: NamedTensors
    observation_filter: ObservationFilter

    def __call__(self, sampled: SampleResult) -> Transitions:
        (batch,) = sampled.batches
        transitions = transitions_of(batch, self.model, self.options)
        with one_thread:
            errors = self.model.td_errors(self.networks, filter_observations(transitions, self.observation_filter))
        return transitions | {"error": errors}


class ApexTrainer(SinglePolicyTrainer):
    """A generation starts the idle actors. It then learns until its steps are done and some actor has returned.

    Running actors are not part of a checkpoint, and the timing decides what is learnt from. So a run does not repeat
    to the bit.
    """

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.width += 1 + self._options.shards  # the master and the shards' ranks are busy too
        self._running: dict[int, _RunningActor] = {}
        self._shards: ShardedReplay | None = None
        if self._options.shards:
            self._shards = ShardedReplay(self._learner.buffer_spec, self._options.shards)
            self._learner.buffer = self._shards

    def start(self, pool: Pool) -> None:
        if self._shards is not None:
            self._shards.connect(pool)

    def save_files(self, folder: Path) -> None:
        if self._shards is not None:
            self._shards.save_files(folder)

    def load_files(self, folder: Path) -> None:
        if self._shards is not None:
            self._shards.load_files(folder)

    def close(self, pool: Pool) -> None:
        for running in self._running.values():
            running.future.cancel()

    def _run_generation(
        self, pool: Pool, state: TrainerState, contexts: dict[str, GenerationContext]
    ) -> tuple[SampleResult, Metrics]:
        learner = self._learner
        own: OffPolicyState = state.learner_states[self._policy_name]
        context = contexts[self._policy_name]
        steps_due = learner.begin_learning(own, context)
        for actor in range(self._envs):
            if actor not in self._running:
                self._start_actor(pool, state, context, actor)

        results: list[SampleResult] = []
        losses: list[float] = []
        longest_delay = 0
        while True:
            for actor in self._actors_to_collect(own, context):
                longest_delay = max(longest_delay, self._running[actor].delay(own))
                results.append(self._collect_actor(actor))
            waits_for_data = bool(self._running) and not any(result.steps for result in results)
            if steps_due <= 0 and not waits_for_data:
                break
            steps = self._steps_until_next_look(own, steps_due)
            losses += learner.learn(own, steps, context)
            steps_due -= steps
        state.weights = learner.policy_weights(own)

        sampled = join_samples(results)
        transitions = _concatenate([result.summary for result in results if result.steps])
        metrics = {"weight_delay": longest_delay, **learner.end_learning(own, losses)}
        if self._shards is not None:
            metrics["replay_shards"] = self._shards.shards_that_answer
        return sampled, metrics | learner.after_sampling(own, sampled.batches[0], sampled.steps, context, transitions)

    def _start_actor(self, pool: Pool, state: TrainerState, context: GenerationContext, actor: int) -> None:
        learner = self._learner
        own = state.learner_states[self._policy_name]
        position = actor / max(1, self._envs - 1)
        exploration = self._options.for_actor(learner.exploration(own, state.timesteps), position)
        networks = {name: own.networks[name] for name in learner.model.networks_for_td_errors}
        job = dataclasses.replace(
            self._sampling_job(state, learner.policy_weights(own), [exploration]),
            only_env=actor,
            summarise=_TransitionsWithErrors(learner.model, self._options, networks, context.observation_filter),
        )
        future = job.submit(pool, self._problem.runner_spec)
        self._running[actor] = _RunningActor(future, weights_version=own.gradient_steps)

    def _actors_to_collect(self, state: OffPolicyState, context: GenerationContext) -> list[int]:
        """Those that have finished, and those that the learner must wait for before it takes another step."""
        if not len(self._learner.buffer) or self._learner.acts_at_random(context.timesteps):  # nothing to learn from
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
        steps = self._learner.compiled_steps.steps_per_call
        if steps_due > 0:
            steps = min(steps, steps_due)
        for running in self._running.values():
            steps = min(steps, self._options.max_delay - running.delay(state))
        return steps


def _concatenate(parts: list[Transitions]) -> Transitions:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
