"""Deep deterministic policy gradient (Lillicrap et al. 2016), with n-step returns and prioritised replay.

The losses and the gradient step are in actor_critic.py.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from es_engine.cluster import Pool
from es_engine.optimizers.schedules import Schedule, ScheduleShape
from es_engine.rl.actor_critic import ActorCriticOptions
from es_engine.rl.learner import join_samples
from es_engine.rl.off_policy import OffPolicyLearner, OffPolicyState
from es_engine.rl.options import AboveZero, AboveZeroToOne, EnvCount
from es_engine.rl.sampling.exploration import ActionNoise
from es_engine.rl.sampling.job import SampleResult
from es_engine.search.trainer import Metrics

NoiseKind = Literal["ou", "gaussian"]


@dataclass(frozen=True)
class DDPGOptions(ActorCriticOptions):
    """DDPG's settings under [optimizer]. The noise is in units where an action runs from -1 to 1."""

    envs: EnvCount = 1
    """Environments that sample."""
    noise: NoiseKind = "ou"
    """Ornstein-Uhlenbeck noise on the actions, or independent Gaussian noise."""
    theta: AboveZeroToOne = 0.15
    """The fraction of its value that Ornstein-Uhlenbeck noise loses at each step."""
    sigma: AboveZero = 0.2
    """The std of the noise at the start."""
    sigma_final: AboveZero = 0.1
    """The std of the noise from `schedule_steps` on. It never rises above `sigma`."""
    schedule: ScheduleShape = "linear"
    """How the std moves from `sigma` to `sigma_final`."""

    def action_noise(self, timesteps: int, scale: float = 1.0) -> ActionNoise:
        """The exploration after this many steps, with its std multiplied by `scale`."""
        final = min(self.sigma, self.sigma_final)
        sigma = Schedule(self.sigma, final, self.schedule_steps, self.schedule).at(timesteps)
        theta = self.theta if self.noise == "ou" else 1.0  # noise that loses all its value is independent
        return ActionNoise(scale * sigma, theta)


class DDPG(OffPolicyLearner[DDPGOptions, OffPolicyState]):
    """A generation takes the gradient steps that are due, and then samples with noise on the actor's actions."""

    options_class = DDPGOptions
    state_class = OffPolicyState

    @property
    def _envs(self) -> int:
        return self._options.envs

    def _run_generation(
        self, pool: Pool, state: OffPolicyState, rng: np.random.Generator
    ) -> tuple[SampleResult, Metrics]:
        steps_due = self._begin_generation(state)
        losses = self._learn(state, steps_due, rng)
        state.weights = state.networks["actor"]

        noise = self._options.action_noise(state.timesteps)
        sampled = join_samples(self._sample(pool, state, state.weights, [self._exploration(state, noise)]))
        metrics = self._end_generation(state, sampled, self._transitions(sampled), losses)
        return sampled, {"sigma": noise.sigma, **metrics}
