"""A policy that is complete by itself: codecs, filter, network and memory."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.actor import Actor
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings, ObservationFilter
from es_engine.policies.networks import CNN, KERAS, NetworkSettings, build_network, network_name
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.spaces import Space
from es_engine.storage import Tree
from es_native.acting import BEGIN, STEP


class Policy:
    """Acts as it did in training, through the same kernels, without the action noise."""

    def __init__(self, architecture: Architecture, weights: ArrayLike, moments: ArrayLike | None = None) -> None:
        self.architecture = architecture
        self.filter = ObservationFilter.empty(architecture.filter, architecture.observations.size)
        if moments is not None:
            self.filter = ObservationFilter(architecture.filter, np.array(moments, np.float64))
        self._actor: Actor | None = None
        self._fresh = True
        self.weights = np.asarray(weights)

    @classmethod
    def new(cls, observation_space: Space, action_space: Space, network: str = "mlp:64,64", seed: int = 0) -> "Policy":
        """An untrained policy with the default settings. `network` is linear, mlp, gru or lstm, with its widths."""
        observations, actions = ObservationCodec(observation_space), ActionCodec(action_space, ActionSettings())
        if (name := network_name(str(network))).startswith((CNN, KERAS)):
            raise UsageError(f"only a run can make the policy {name}; train one, and load it with es.load_policy")
        layers = build_network(name, observations.size, actions.outputs, NetworkSettings())
        weights = layers.initial_weights(np.random.default_rng(validation.whole("seed", seed, 0, 2**63 - 1)))
        return cls(Architecture(observations, FilterSettings(), layers, actions), weights)

    @property
    def weights(self) -> NDArray[np.float32]:
        """The flat vector, read-only. Assign a whole vector to change it."""
        return self._weights

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        vector = np.array(weights, np.float32)
        if vector.shape != (size := self.architecture.network.size,):
            raise UsageError(f"this policy has {size:,} weights, got an array of shape {vector.shape}")
        vector.flags.writeable = False
        self._weights, self._actor = vector, None

    @property
    def observation_space(self) -> Space:
        return self.architecture.observations.space

    @property
    def action_space(self) -> Space:
        return self.architecture.actions.space

    def reset(self) -> None:
        """Clear the recurrent memory, for a new episode."""
        self._fresh = True

    def act(self, observation: Any) -> Any:
        """The action for one observation: an element of the action space."""
        if self._actor is None:
            self._actor, self._fresh = Actor(self.architecture), True
            self._actor.load(0, self._weights)
        actor = self._actor
        actor.configure(self.filter)
        self.architecture.observations.check(observation)
        actor.write[0](observation)
        self._fresh = actor.step(actor.address, 1, STEP | BEGIN * self._fresh) is None
        if self._fresh:
            raise UsageError("the observation holds NaN or an infinity")
        return actor.read[0]()

    def tree(self) -> Tree:
        return {"architecture": self.architecture.tree(), "weights": self._weights, "moments": self.filter.moments}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Policy":
        try:
            own = Architecture.from_tree(tree["architecture"])
            if not own.network.fits(own.observations.size, own.actions.outputs):
                raise ValueError("its layers do not lead from its observation to its action")
            if np.shape(tree["moments"]) != (1 + 2 * own.observations.size,):
                raise ValueError("its filter does not have the size of its observation")
            return cls(own, tree["weights"], tree["moments"])
        except UsageError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"this saved policy is damaged, or needs a newer es-engine: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.architecture, self._weights, self.filter.moments)  # a lane is tied to its address

    def __repr__(self) -> str:
        return f"<Policy {self.architecture.network.name} of {len(self._weights):,} parameters>"
