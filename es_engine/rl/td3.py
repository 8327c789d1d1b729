"""Twin delayed DDPG (Fujimoto et al. 2018).

TD3 is DDPG with three changes to the gradient step. Comments that begin with "TD3" mark them in actor_critic.py.
"""

from dataclasses import dataclass

from es_engine.rl.actor_critic import CriticCount
from es_engine.rl.ddpg import DDPG, DDPGOptions, NoiseKind
from es_engine.rl.options import UpToThousand, ZeroOrMore, ZeroToOne


@dataclass(frozen=True)
class TD3Options(DDPGOptions):
    """DDPG's settings, with TD3's defaults."""

    critics: CriticCount = 2  # clipped double Q-learning: a target takes the lower value, against overestimation
    policy_delay: UpToThousand = 2  # delayed policy updates: the actor and the targets move on every second step
    target_noise: ZeroOrMore = 0.2  # target policy smoothing: the actor cannot exploit a narrow peak of a critic
    priority_exponent: ZeroToOne = 0.0
    noise: NoiseKind = "gaussian"


class TD3(DDPG):
    """DDPG with two critics, a delayed actor and noise on the targets' actions."""

    options_class = TD3Options
