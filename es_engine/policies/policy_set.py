"""The policies of one run, by name. Most runs have one, and a multi-agent environment may have more."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import unknown
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.networks import Floats
from es_engine.policies.policy import Policy
from es_engine.policies.saving import save_policies
from es_engine.storage import Tree


class PolicySet(Mapping[str, Policy]):
    """The policies of a run, by name. Their weights, end to end, are the vector that an optimizer searches.

    Users of a multi-agent environment get this object as `run.policy`, and call `reset` and `act` on it.
    """

    def __init__(self, policies: Mapping[str, Policy]) -> None:
        self._policies = dict(policies)
        self._origin: Tree = {}
        # Each agent acts through its own copy of its policy, so that it has its own memory.
        self._agent_policies: dict[str, Policy] = {}
        self._copied_weights: dict[str, Floats] = {}  # by policy, as they were when the copies were made

    def __getitem__(self, name: str) -> Policy:
        return self._policies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    def __repr__(self) -> str:
        return f"<PolicySet {self._policies}>"

    @property
    def weights(self) -> Floats:
        """The weights of all policies, end to end."""
        return np.concatenate([policy.weights for policy in self.values()])

    @property
    def architectures(self) -> dict[str, Architecture]:
        return {name: policy.architecture for name, policy in self.items()}

    @property
    def filters(self) -> tuple[ObservationFilter, ...]:
        return tuple(policy.filter for policy in self.values())

    @property
    def agents(self) -> dict[str, str]:
        """The name of each agent's policy. It is empty for a single-agent environment."""
        return {agent: name for name, policy in self.items() for agent in policy.architecture.agents}

    def reset(self) -> None:
        """Clear every agent's memory."""
        for policy in self._agent_policies.values():
            policy.reset()

    def act(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        """An action for each agent's observation. Each agent has a memory of its own."""
        if self._weights_have_changed():
            self._copy_policies_for_agents()
        policies = self._agent_policies
        for policy in self.values():  # Its filter may have been replaced.
            for agent in policy.architecture.agents:
                policies[agent].filter = policy.filter
        for agent in observations:
            if str(agent) not in policies:
                raise unknown("agent", agent, policies)
        return {agent: policies[str(agent)].act(observation) for agent, observation in observations.items()}

    def at(self, weights: Array, filters: Sequence[ObservationFilter]) -> "PolicySet":
        """New policies of the same architectures, with these weights and a filter for each."""
        slices = weight_slices(self.architectures)
        policies = {}
        for name, part, observation_filter in zip(self, slices, filters, strict=True):
            policies[name] = Policy(self[name].architecture, weights[part], observation_filter.moments)
        return PolicySet(policies)

    def for_users(self, origin: Tree | None = None) -> "Policy | PolicySet":
        """What users get: the one `Policy` of a single-agent run, or the whole set of a multi-agent run.

        `origin` has the entries of a policy file that name its environment, which `save` writes again.
        """
        first = next(iter(self.values()))
        result = self if first.architecture.agents else first
        result._origin = origin or {}
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file, for `load_policy`, the commands and a warm start."""
        save_policies(path, self.tree(), next(iter(self.values())).architecture, self._origin)

    def tree(self) -> Tree:
        """The policies as they are stored in a file."""
        return {"names": list(self), "policies": [policy.tree() for policy in self.values()]}

    @classmethod
    def from_tree(cls, tree: Tree) -> "PolicySet":
        """The reverse of `tree`."""
        policies = [Policy.from_tree(policy) for policy in tree["policies"]]
        return cls(dict(zip(tree["names"], policies, strict=True)))

    def _weights_have_changed(self) -> bool:
        """A policy's weights are read-only, so other weights are always another array."""
        return any(policy.weights is not self._copied_weights.get(name) for name, policy in self._policies.items())

    def _copy_policies_for_agents(self) -> None:
        for name, policy in self.items():
            self._copied_weights[name] = policy.weights
            for agent in policy.architecture.agents:
                self._agent_policies[agent] = copy.copy(policy)


def weight_slices(architectures: Mapping[str, Architecture]) -> list[slice]:
    """Where each policy's weights lie in `PolicySet.weights`."""
    slices = []
    start = 0
    for architecture in architectures.values():
        stop = start + architecture.network.size
        slices.append(slice(start, stop))
        start = stop
    return slices
