"""The base class of the gradient learners. A learner trains one policy, and trainer.py gives it its steps."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import EngineError, UsageError
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.rl.gradient_steps import NamedTensors
from es_engine.rl.networks import is_differentiable
from es_engine.rl.options import LearnerOptions
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Exploration
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.storage.records import Stored, stored_attributes, stored_values
from es_engine.training.config.schema import Flat


@dataclass
class LearnerState:
    """All that a learner has learnt. Its fields are replaced, never changed in place, so a shallow copy is enough."""

    stored: ClassVar[Stored] = {"networks": "networks"}

    networks: NamedTensors  # `actor` is a vector that begins with the policy's weights


class GenerationContext(NamedTuple):
    """What a learner knows of the current generation."""

    observation_filter: ObservationFilter  # of its policy. It does not change within a generation.
    timesteps: int  # of the run, before this generation
    rng: np.random.Generator


OptionsT = TypeVar("OptionsT", bound=LearnerOptions)
StateT = TypeVar("StateT", bound=LearnerState)


class Learner(ABC, Generic[OptionsT, StateT]):
    """Trains one policy from the steps of its agents.

    Each generation calls `before_sampling`, samples with the `exploration`, and calls `after_sampling`. They get a copy
    of the state, and replace its fields. So a stop can discard the generation at any moment.
    """

    options_class: type[OptionsT]
    state_class: type[StateT]

    # The settings of a run where no preset applies.
    default_settings: ClassVar[Flat] = {"policy": "mlp:64,64", "compile": False}

    def __init__(self, name: str, architecture: Architecture, options: OptionsT) -> None:
        """`name` is the algorithm's, for messages."""
        if not is_differentiable(architecture.network):
            raise UsageError(
                f"{name} trains plain dense networks, and this policy is none; "
                "use linear or mlp, or an evolution strategy"
            )
        self.name = name
        self.options = options
        self._architecture = architecture

    @classmethod
    def option_names(cls) -> list[str]:
        """The keys that the learner takes under [optimizer]."""
        return [field.name for field in dataclasses.fields(cls.options_class)]

    @abstractmethod
    def first_state(self, policy_weights: Array, rng: np.random.Generator) -> StateT:
        """`rng` is for the first weights of its other networks."""

    def before_sampling(self, state: StateT, context: GenerationContext) -> Metrics:
        """Learn from the steps of earlier generations."""
        return {}

    @abstractmethod
    def exploration(self, state: StateT, timesteps: int) -> Exploration:
        """How the policy's agents act in this generation."""

    @abstractmethod
    def after_sampling(self, state: StateT, batch: Batch, env_steps: int, context: GenerationContext) -> Metrics:
        """Take in this generation's batch, which is not empty. With several agents, one env step has several rows."""

    def policy_weights(self, state: StateT) -> Array:
        weights: Array = state.networks["actor"][: self._architecture.network.size]
        return weights

    def tree(self, state: StateT) -> Tree:
        """All that a checkpoint must hold."""
        return stored_values(state, state.stored)

    def load(self, tree: Tree) -> StateT:
        """The reverse of `tree`."""
        return self.state_class(**stored_attributes(tree, self.state_class.stored))

    def _check_finite(self, arrays: Iterable[Array]) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise EngineError(
                f"{self.name} diverged: its weights or gradients are no longer finite. "
                "Lower the learning rates, or set rollout.reward_clip or optimizer.max_gradient_norm"
            )
