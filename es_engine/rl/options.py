"""The learners' settings under [optimizer]. docs/learners.md says what each means."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.optimizers.schedules import SHAPES
from es_engine.policies.networks import network_name


@dataclass(frozen=True)
class Options:
    steps: int = 200
    gamma: float = 0.99
    batch_size: int = 128
    learning_rate: float = 1e-3
    critic: str = "mlp:128,128"
    critic_activation: str = "relu"
    critic_learning_rate: float = 1e-3
    weight_decay: float = 0.0
    max_gradient_norm: float = 0.0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            object.__setattr__(self, name, _CHECKS[name](name, value))

    @property
    def width(self) -> int:
        """The number of environments."""
        return int(vars(self).get("envs") or vars(self)["population"])


@dataclass(frozen=True)
class PPOOptions(Options):
    envs: int = 4
    steps: int = 2048
    learning_rate: float = 3e-4
    critic: str = "mlp:64,64"
    critic_activation: str = "tanh"
    max_gradient_norm: float = 0.5
    epochs: int = 10
    gae_lambda: float = 0.95
    clip: float = 0.2
    entropy_bonus: float = 0.0
    sigma: float = 0.6


@dataclass(frozen=True)
class ReplayOptions(Options):
    """Of all that learn a critic of actions from a replay buffer."""

    buffer_size: int = 1_000_000
    random_steps: int = 1000
    updates: float = 1.0
    n_step: int = 3
    tau: float = 0.005
    huber: float = 0.0
    critics: int = 1
    policy_delay: int = 1
    target_noise: float = 0.0
    target_noise_clip: float = 0.5
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4
    schedule_steps: int = 100_000


@dataclass(frozen=True)
class DDPGOptions(ReplayOptions):
    envs: int = 1
    noise: str = "ou"
    theta: float = 0.15
    sigma: float = 0.2
    sigma_final: float = 0.1
    schedule: str = "linear"


@dataclass(frozen=True)
class TD3Options(DDPGOptions):
    critics: int = 2
    policy_delay: int = 2
    target_noise: float = 0.2
    priority_exponent: float = 0.0
    noise: str = "gaussian"


@dataclass(frozen=True)
class ApexOptions(DDPGOptions):
    envs: int = 4
    noise: str = "gaussian"
    sigma: float = 0.4
    sigma_final: float = 0.4
    sigma_ratio: float = 0.125
    max_delay: int = 400


@dataclass(frozen=True)
class CEMOptions(ReplayOptions):
    updates: float = 0.5
    critics: int = 2
    policy_delay: int = 2
    target_noise: float = 0.2
    priority_exponent: float = 0.0
    population: int = 10
    sigma: float = 0.03
    sigma_final: float = 0.003
    floor_decay: float = 0.95


def _whole(least: int, most: int) -> Callable[[str, Any], int]:
    return partial(validation.whole, least=least, most=most)


def _among(*choices: str) -> Callable[[str, Any], str]:
    return partial(validation.choice, choices=choices)


def _critic(name: str, value: Any) -> str:
    if not (isinstance(value, str) and value.strip().lower().startswith(("linear", "mlp"))):
        raise UsageError(f"{name} must be linear, or mlp with widths as in mlp:64,64, got {validation.shown(value)}")
    return network_name(value)


_SHARES = ("gamma", "gae_lambda", "priority_exponent", "importance_exponent", "sigma_ratio", "floor_decay")
_SIZES = ("weight_decay", "max_gradient_norm", "entropy_bonus", "huber", "target_noise", "target_noise_clip")
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(_SHARES, partial(validation.between, least=0, most=1)),
    **dict.fromkeys(_SIZES, partial(validation.between, least=0, most=1e6)),
    **dict.fromkeys(("tau", "theta"), partial(validation.between, least=1e-9, most=1)),
    **dict.fromkeys(("learning_rate", "critic_learning_rate", "clip", "sigma", "sigma_final"), validation.positive),
    **dict.fromkeys(("envs", "batch_size"), _whole(1, 100_000)),
    **dict.fromkeys(("steps", "buffer_size", "max_delay"), _whole(1, 10**9)),
    **dict.fromkeys(("epochs", "n_step", "policy_delay"), _whole(1, 1000)),
    "updates": partial(validation.between, least=1e-9, most=1e6),
    "population": _whole(2, 10_000),
    "critics": _whole(1, 10),
    "random_steps": _whole(0, 10**15),
    "schedule_steps": _whole(1, 10**15),
    "critic": _critic,
    "critic_activation": _among("tanh", "relu", "sigmoid"),
    "noise": _among("ou", "gaussian"),
    "schedule": _among(*SHAPES),
}
