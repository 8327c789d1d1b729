"""Deep deterministic policy gradient (Lillicrap et al. 2016), with n-step returns and prioritised replay.

The losses and the gradient step are in actor_critic.py.
"""

from dataclasses import dataclass
from typing import Literal

from es_engine.optimizers.schedules import Schedule, ScheduleShape
from es_engine.rl.actor_critic import ActorCriticLearner, ActorCriticOptions
from es_engine.rl.options import AboveZero, AboveZeroToOne, EnvCount
from es_engine.rl.sampling.exploration import ActionNoise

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

    def action_noise(self, timesteps: int) -> ActionNoise:
        """The exploration after this many steps."""
        final = min(self.sigma, self.sigma_final)
        sigma = Schedule(self.sigma, final, self.schedule_steps, self.schedule).at(timesteps)
        theta = self.theta if self.noise == "ou" else 1.0  # noise that loses all its value is independent
        return ActionNoise(sigma, theta)


class DDPG(ActorCriticLearner[DDPGOptions]):
    """An actor and a critic, trained from replay. It explores with noise on the actor's actions."""

    options_class = DDPGOptions

    def scheduled_exploration(self, timesteps: int) -> ActionNoise:
        return self.options.action_noise(timesteps)
