"""The options that every gradient learner has. An algorithm's own options are in its file."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.policies.network_names import network_name
from es_engine.policies.networks import Network, NetworkSettings, build_network
from es_engine.rl.gradient_steps import NetworkAdam
from es_engine.rl.networks import WeightShapes


def _dense_network_name(name: str, value: Any) -> str:
    if not (isinstance(value, str) and value.strip().lower().startswith(("linear", "mlp"))):
        raise UsageError(f"{name} must be linear, or mlp with widths as in mlp:64,64, got {validation.shown(value)}")
    return network_name(value)


# The ranges of options. A subclass that changes a default must repeat the annotation, so these have names.
ZeroToOne = Annotated[float, Interval(ge=0, le=1)]
AboveZeroToOne = Annotated[float, Interval(ge=1e-9, le=1)]
ZeroOrMore = Annotated[float, Interval(ge=0, le=1e6)]
AboveZero = Annotated[float, validation.positive]
UpToThousand = Annotated[int, Interval(ge=1, le=1000)]
UpToBillion = Annotated[int, Interval(ge=1, le=10**9)]
EnvCount = Annotated[int, Interval(ge=1, le=100_000)]
BatchSize = Annotated[int, Interval(ge=1, le=100_000)]
CriticName = Annotated[str, _dense_network_name]
CriticActivation = Literal["tanh", "relu", "sigmoid"]


@dataclass(frozen=True)
class LearnerOptions:
    """A learner's settings under [optimizer]. Users type the names of the fields, here and in every subclass."""

    steps: UpToBillion = 200
    """Steps sampled in a generation, at least. The environments divide them, and each runs whole episodes."""
    gamma: ZeroToOne = 0.99
    """The discount."""
    batch_size: BatchSize = 128
    """Transitions in a gradient step."""
    learning_rate: AboveZero = 1e-3
    """Adam's learning rate for the policy."""
    critic: CriticName = "mlp:128,128"
    """The critic's network."""
    critic_activation: CriticActivation = "relu"
    """The activation of the critic's hidden layers."""
    critic_learning_rate: AboveZero = 1e-3
    """Adam's learning rate for the critic."""
    weight_decay: ZeroOrMore = 0.0
    """The L2 penalty on the matrices of both networks."""
    max_gradient_norm: ZeroOrMore = 0.0
    """Each network's gradient is clipped to this length. 0 means never."""

    def __post_init__(self) -> None:
        validation.check_fields(self)

    def critic_network(self, inputs: int) -> Network:
        return build_network(self.critic, inputs, 1, NetworkSettings(activation=self.critic_activation))

    def actor_adam(self, shapes: WeightShapes) -> NetworkAdam:
        return NetworkAdam("actor", shapes, self.learning_rate, self.weight_decay, self.max_gradient_norm)

    def critic_adam(self, shapes: WeightShapes) -> NetworkAdam:
        return NetworkAdam("critic", shapes, self.critic_learning_rate, self.weight_decay, self.max_gradient_norm)
