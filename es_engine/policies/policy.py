"""The policy that users get: it acts by itself, outside a run."""

import dataclasses
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.actor import Actor
from es_engine.policies.architecture import Architecture
from es_engine.policies.file_format import architecture_from_tree, architecture_tree
from es_engine.policies.filter import FilterSettings, moments_size
from es_engine.policies.layer_checks import layers_fit
from es_engine.policies.network_names import CNN, USER_MODELS, network_name
from es_engine.policies.networks import Floats, NetworkSettings, build_network
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.saving import save_policies
from es_engine.policies.spaces import Space
from es_engine.storage import Tree
from es_native.acting import BEGIN, STEP

DEFAULT_POLICY = "default"  # the name of a run's only policy
_LARGEST_SEED = 2**63 - 1


class Policy:
    """An architecture with its weights, its observation filter and its recurrent memory.

    It acts through the same kernels as in training, but without the action noise.
    """

    def __init__(self, architecture: Architecture, weights: ArrayLike, moments: ArrayLike | None = None) -> None:
        self.architecture = architecture
        self.filter = architecture.empty_filter
        if moments is not None:
            self.filter = self.filter.with_moments(np.array(moments, np.float64))
        self._origin: Tree = {}  # see `PolicySet.for_users`
        self._actor: Actor | None = None  # made by the first `act`, because many policies never act
        self._in_episode = False
        self.weights = np.asarray(weights)

    @classmethod
    def new(cls, observation_space: Space, action_space: Space, network: str = "mlp:64,64", seed: int = 0) -> "Policy":
        """An untrained policy with the default settings. `network` is linear, mlp, gru or lstm, with its widths."""
        observations = ObservationCodec(observation_space)
        actions = ActionCodec(action_space, ActionSettings())
        name = network_name(str(network))
        if name.startswith((CNN, *USER_MODELS)):
            raise UsageError(
                f"only a run or a sampler can make the policy {name}; train one, and load it with es.load_policy"
            )
        built = build_network(name, observations.size, actions.outputs, NetworkSettings())
        rng = np.random.default_rng(validation.whole("seed", seed, 0, _LARGEST_SEED))
        return cls(Architecture(observations, FilterSettings(), built, actions), built.initial_weights(rng))

    @property
    def weights(self) -> Floats:
        """The flat vector, read-only. Assign a whole vector to change it."""
        return self._weights

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        vector = np.array(weights, np.float32)
        size = self.architecture.network.size
        if vector.shape != (size,):
            raise UsageError(f"this policy has {size:,} weights, got an array of shape {vector.shape}")
        vector.flags.writeable = False
        self._weights = vector
        self._actor = None

    @property
    def observation_space(self) -> Space:
        return self.architecture.observations.space

    @property
    def action_space(self) -> Space:
        return self.architecture.actions.space

    def reset(self) -> None:
        """Clear the recurrent memory, for a new episode."""
        self._in_episode = False

    def act(self, observation: Any) -> Any:
        """The action for one observation: an element of the action space."""
        if self._actor is None:
            self._actor = Actor(self.architecture)
            self._actor.load(0, self._weights)
            self._in_episode = False
        actor = self._actor
        actor.configure(self.filter)
        self.architecture.observations.check(observation)
        actor.write[0](observation)
        stages = STEP if self._in_episode else BEGIN | STEP
        if actor.step(actor.address, 1, stages) is None:
            self._in_episode = False
            raise UsageError("the observation holds NaN or an infinity")
        self._in_episode = True
        return actor.read[0]()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file, for `load_policy`, the commands and a warm start."""
        alone = dataclasses.replace(self.architecture, agents=())  # With its agents, it would load as a `PolicySet`.
        tree = self.tree() | {"architecture": architecture_tree(alone)}
        save_policies(path, {"names": [DEFAULT_POLICY], "policies": [tree]}, alone, self._origin)

    def tree(self) -> Tree:
        """The policy as it is stored in a file."""
        architecture = architecture_tree(self.architecture)
        return {"architecture": architecture, "weights": self._weights, "moments": self.filter.moments}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Policy":
        """The reverse of `tree`."""
        try:
            architecture = architecture_from_tree(tree["architecture"])
            inputs = architecture.observations.size
            if not layers_fit(architecture.network, inputs, architecture.actions.outputs):
                raise ValueError("its layers do not lead from its observation to its action")
            if np.shape(tree["moments"]) != (moments_size(inputs),):
                raise ValueError("its filter does not have the size of its observation")
            return cls(architecture, tree["weights"], tree["moments"])
        except UsageError:  # it is a ValueError too, and already has a good message
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"this saved policy is damaged, or needs a newer es-engine: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle leaves out the actor, which holds memory addresses. So a copy has a memory of its own."""
        return type(self), (self.architecture, self._weights, self.filter.moments), {"_origin": self._origin}

    def __repr__(self) -> str:
        return f"<Policy {self.architecture.network.name} of {len(self._weights):,} parameters>"
