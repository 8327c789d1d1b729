"""The structure of a policy."""

import functools
from dataclasses import dataclass

from es_engine.policies.actions import ActionCodec
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import Network
from es_engine.policies.observations import ObservationCodec
from es_native.kernel_spec import KernelSpec


@dataclass(frozen=True, eq=False)
class Architecture:
    """The parts of a policy that training does not change. All candidates of a run share them."""

    observations: ObservationCodec
    filter: FilterSettings
    network: Network
    actions: ActionCodec
    agents: tuple[str, ...] = ()  # the agents that use this policy; empty in a single-agent environment

    @functools.cached_property
    def kernel_spec(self) -> KernelSpec:
        """What the kernels for this architecture are compiled for."""
        return KernelSpec(self.observations.size, self.network.layers, self.actions.components, self.filter.enabled)
