"""The policies of one run, by name. Most runs have one, and an environment of several agents may have more."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import unknown
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.policy import Policy
from es_engine.storage import Tree

DEFAULT_POLICY = "default"  # the name of a run's only policy


class PolicySet(Mapping[str, Policy]):
    """Policies whose weights, end to end, are the vector that an optimizer searches."""

    def __init__(self, policies: Mapping[str, Policy]) -> None:
        self._policies = dict(policies)
        self._players: dict[str, Policy] = {}
        self._copied: list[object] = [None] * len(self._policies)  # the weights that the players have

    def __getitem__(self, name: str) -> Policy:
        return self._policies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    @property
    def weights(self) -> NDArray[np.float32]:
        return np.concatenate([policy.weights for policy in self.values()])

    @property
    def architectures(self) -> dict[str, Architecture]:
        return {name: policy.architecture for name, policy in self.items()}

    @property
    def filters(self) -> tuple[ObservationFilter, ...]:
        return tuple(policy.filter for policy in self.values())

    def reset(self) -> None:
        """Clear every agent's memory."""
        for player in self._players.values():
            player.reset()

    def act(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        """An action for each agent's observation. Each agent has a memory of its own."""
        if any(policy.weights is not copied for policy, copied in zip(self.values(), self._copied, strict=True)):
            self._copied = [policy.weights for policy in self.values()]
            self._players = {agent: copy.copy(p) for p in self.values() for agent in p.architecture.agents}
        for agent in set(map(str, observations)) - self._players.keys():
            raise unknown("agent", agent, self._players)
        return {agent: self._players[str(agent)].act(observation) for agent, observation in observations.items()}

    def at(self, weights: NDArray[Any], filters: Sequence[ObservationFilter]) -> "PolicySet":
        """The same architectures with other numbers."""
        members = zip(self.items(), weight_slices(self.architectures), filters, strict=True)
        return PolicySet(
            {name: Policy(old.architecture, weights[part], new.moments) for (name, old), part, new in members}
        )

    def for_users(self) -> "Policy | PolicySet":
        """The only policy of a single agent, or else the team."""
        first = next(iter(self.values()))
        return self if first.architecture.agents else first

    def tree(self) -> Tree:
        return {"names": list(self), "policies": [policy.tree() for policy in self.values()]}

    @classmethod
    def from_tree(cls, tree: Tree) -> "PolicySet":
        return cls(dict(zip(tree["names"], map(Policy.from_tree, tree["policies"]), strict=True)))

    def __repr__(self) -> str:
        return f"<Team {self._policies}>"


def weight_slices(architectures: Mapping[str, Architecture]) -> list[slice]:
    """Where each policy's weights lie in the team's vector."""
    ends = itertools.accumulate((architecture.network.size for architecture in architectures.values()), initial=0)
    return [slice(*bounds) for bounds in itertools.pairwise(ends)]
