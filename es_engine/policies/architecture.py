"""All of a policy but its numbers: the codecs and the network between them."""

import dataclasses
import functools
from dataclasses import dataclass

from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.filter import FilterSettings
from es_engine.policies.keras.traced import TracedNetwork
from es_engine.policies.networks import Network
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.pixels import PixelNetwork
from es_engine.policies.spaces import space_from_tree, space_tree
from es_engine.storage import Tree
from es_native.kernel_spec import KernelSpec

_NETWORKS: dict[str, type[Network]] = {kind.__name__: kind for kind in (Network, PixelNetwork, TracedNetwork)}


@dataclass(frozen=True, eq=False)
class Architecture:
    observations: ObservationCodec
    filter: FilterSettings
    network: Network
    actions: ActionCodec
    agents: tuple[str, ...] = ()  # those that it plays, where the environment has several

    @functools.cached_property
    def kernel_spec(self) -> KernelSpec:
        return KernelSpec(self.observations.size, self.network.layers, self.actions.components, self.filter.enabled)

    def tree(self) -> Tree:
        return {
            "observation_space": space_tree(self.observations.space),
            "filter": dataclasses.asdict(self.filter),
            "network": self.network.tree(),
            "action_space": space_tree(self.actions.space),
            "actions": dataclasses.asdict(self.actions.settings),
            "agents": self.agents,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> "Architecture":
        return cls(
            ObservationCodec(space_from_tree(tree["observation_space"])),
            FilterSettings(**tree["filter"]),
            _NETWORKS[tree["network"]["kind"]].from_tree(tree["network"]),
            ActionCodec(space_from_tree(tree["action_space"]), ActionSettings(**tree["actions"])),
            tuple(tree["agents"]),
        )
