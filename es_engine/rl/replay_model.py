"""What an off-policy learner needs of its networks, and the options that all such learners have."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from es_engine.arrays import Array
from es_engine.policies.filter import ObservationFilter
from es_engine.rl.gradient_steps import NamedTensors
from es_engine.rl.options import AboveZeroToOne, LearnerOptions, UpToBillion, UpToThousand, ZeroOrMore, ZeroToOne
from es_engine.rl.replay_buffer import Transitions
from es_engine.rl.sampling.batch import Batch

UpdateRatio = Annotated[float, Interval(ge=1e-9, le=1e6)]
StepCount = Annotated[int, Interval(ge=1, le=10**15)]


@dataclass(frozen=True)
class ReplayOptions(LearnerOptions):
    """The settings under [optimizer] of every learner with a replay buffer."""

    buffer_size: UpToBillion = 1_000_000
    """Transitions that the replay buffer keeps."""
    random_steps: Annotated[int, Interval(ge=0, le=10**15)] = 1000
    """Until the run has this many steps, actions are uniformly random. Their gradient steps are taken afterwards."""
    updates: UpdateRatio = 1.0
    """Gradient steps for each step that is sampled."""
    n_step: UpToThousand = 3
    """Rewards that are summed before the target networks take over."""
    tau: AboveZeroToOne = 0.005
    """The fraction by which the target networks follow, at each step of the actor."""
    huber: ZeroOrMore = 0.0
    """The error beyond which the loss is linear. 0 means never."""
    priority_exponent: ZeroToOne = 0.6
    """Transitions are drawn in proportion to their error to this power. 0 means uniformly."""
    importance_exponent: ZeroToOne = 0.4
    """The first exponent of the importance weights. It rises to 1 over `schedule_steps`."""
    schedule_steps: StepCount = 100_000
    """The sampled steps over which the schedules run."""


class ReplayModel(ABC):
    """Networks that learn the values of actions, and their losses. Only `step` needs TensorFlow.

    It holds no weights. `networks` has them as flat vectors under the keys `actor`, `critic`, `actor_target` and
    `critic_target`, beside Adam's state. The actor is the policy.
    """

    networks_for_td_errors: tuple[str, ...]  # the keys of `networks` that `td_errors` reads

    @abstractmethod
    def first_networks(self, actor_weights: Array, rng: np.random.Generator) -> NamedTensors: ...

    @abstractmethod
    def actions(self, draws: Array) -> Array:
        """The actions as the buffer holds them, with a number for each of the policy's outputs."""

    def step_inputs(self, steps_done: int, count: int, rng: np.random.Generator) -> NamedTensors:
        """What the next `count` calls of `step` need in their minibatches, besides the transitions."""
        return {}

    @abstractmethod
    def step(self, tf: Any, networks: NamedTensors, minibatch: NamedTensors) -> tuple[NamedTensors, Any]:
        """One gradient step. Its report is the loss, followed by the temporal-difference error of each row."""

    @abstractmethod
    def td_errors(self, networks: NamedTensors, minibatch: Transitions) -> Array:
        """The same errors without a step, in NumPy."""

    @abstractmethod
    def metrics(self, networks: NamedTensors, batch: Batch, observation_filter: ObservationFilter) -> dict[str, float]:
        """How well the networks predict the rewards of a new batch."""


def filter_observations(transitions: Transitions, observation_filter: ObservationFilter) -> Transitions:
    """The transitions as network inputs. The buffer holds raw observations, so old ones get the current filter too."""
    filtered = dict(transitions)
    for name in ("observation", "next_observation"):
        filtered[name] = observation_filter.apply(transitions[name]).reshape(transitions[name].shape)
    return filtered


def huber_loss(tf: Any, error: Any, limit: float) -> Any:
    """Half the square up to `limit`, and a straight line beyond it. A limit of 0 stands for none."""
    if not limit:
        return 0.5 * error * error
    inner = tf.minimum(tf.abs(error), limit)
    return inner * (tf.abs(error) - 0.5 * inner)


def with_targets_moved(networks: NamedTensors, tau: float) -> NamedTensors:
    """Each target network goes the fraction `tau` of the way to the trained one."""
    moved = dict(networks)
    for name in ("actor", "critic"):
        moved[f"{name}_target"] += tau * (moved[name] - moved[f"{name}_target"])
    return moved
