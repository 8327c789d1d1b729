"""The structure of a policy."""

import functools
from dataclasses import dataclass

import numpy as np

from es_engine.policies.actions import ActionCodec
from es_engine.policies.filter import FilterSettings, ObservationFilter, moments_size, rounding_error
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

    @functools.cached_property
    def empty_filter(self) -> ObservationFilter:
        """The filter before it has seen anything. It knows how finely the observation space holds each input."""
        codec = self.observations
        errors = [rounding_error(leaf.space.dtype) for leaf in codec.leaves]
        rounding = errors[0] if len(set(errors)) == 1 else np.repeat(errors, codec.sizes)  # Every job carries it.
        return ObservationFilter(self.filter, np.zeros(moments_size(codec.size)), rounding)
