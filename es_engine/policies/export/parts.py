"""A policy as plain records of numbers and names. Every export format is written from these."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from es_engine.arrays import Array
from es_engine.policies.actions import ActionCodec, output_count
from es_engine.policies.keras.graph_network import GraphNetwork
from es_engine.policies.networks import Floats
from es_engine.policies.observations import ObservationCodec, is_one_hot
from es_engine.policies.policy import Policy
from es_engine.policies.spaces import Leaf, LeafPath, categories, describe
from es_native.kernel_spec import Component, Rounding
from es_native.layers import GRU, LSTM, Layer


@dataclass(frozen=True)
class LeafTensor:
    """One array of an observation or an action, which is one input or output of an exported graph."""

    name: str  # in a graph, such as "observation_1"
    label: str  # for people, such as "observation['goal']"
    path: LeafPath
    shape: tuple[int, ...]  # without the batch
    dtype: str


@dataclass(frozen=True)
class OneHot:
    """A one-hot encoding. Input k is 1 if the entry `entries[k]` of the flat leaf equals `categories[k]`."""

    entries: Array
    categories: Array


@dataclass(frozen=True)
class ObservationPart:
    """How one leaf of the observation becomes inputs of the network."""

    tensor: LeafTensor
    one_hot: OneHot | None  # None if the leaf is only flattened

    @property
    def inputs(self) -> int:
        """How many inputs of the network it becomes."""
        return math.prod(self.tensor.shape) if self.one_hot is None else len(self.one_hot.entries)


@dataclass(frozen=True)
class FilterPart:
    """The observation filter, which computes `(x - mean) * gain` and limits the result to ±`clip`."""

    mean: Array
    gain: Array
    clip: float
    # What a mean in float32 lacks. It is subtracted after `mean`, which matters if the mean is large against the std.
    mean_rest: Array | None = None


@dataclass(frozen=True)
class LayerPart:
    """A layer with its complete weights."""

    layer: Layer
    arrays: list[Floats]
    memory_size: int  # the numbers that it keeps between steps

    @property
    def named_arrays(self) -> dict[str, Floats]:
        """The arrays by their names in Keras. A layer that has a kernel and no bias gets a bias of zeros."""
        if isinstance(self.layer, GRU | LSTM):
            return dict(zip(("kernel", "recurrent_kernel", "bias"), self.arrays, strict=True))
        if not self.arrays:
            return {}
        kernel = self.arrays[0]
        bias = self.arrays[1] if len(self.arrays) > 1 else np.zeros(kernel.shape[-1], np.float32)
        return {"kernel": kernel, "bias": bias}


@dataclass(frozen=True)
class ActionPart:
    """How one leaf of the action follows from the network's outputs. Each array has an entry for each of its numbers.

    A number is `offset + scale * y`, clipped to `low` and `high`. For a choice, y is the index of the largest of its
    outputs. Otherwise y is its one output, or the tanh of that.
    """

    tensor: LeafTensor
    output_indices: Array  # shape (numbers, options) for choices, or else (numbers,)
    tanh: Array
    offset: Array
    scale: Array
    low: Array
    high: Array
    is_rounded: bool  # to integers
    is_python_int: bool  # as the action of a Discrete space is

    @property
    def is_choice(self) -> bool:
        return self.output_indices.ndim == 2

    @property
    def options(self) -> Array:
        """How many options each number has, or 0 if it is not a choice."""
        if not self.is_choice:
            return np.zeros_like(self.output_indices)
        counts: Array = np.ptp(self.output_indices, axis=1) + 1
        return counts


@dataclass(frozen=True)
class PolicyParts:
    """All that an export needs to know of a policy, in the order in which a step uses it."""

    observations: list[ObservationPart]
    filter: FilterPart | None
    layers: list[LayerPart]  # empty for a network that the kernels cannot run
    memory_size: int
    actions: list[ActionPart]
    precision: str = "float64"  # of the filter and the decoding; the network is always in float32

    @property
    def tensors(self) -> list[LeafTensor]:
        """Those of the observation, and then those of the action."""
        return [part.tensor for part in self.observations] + [part.tensor for part in self.actions]


def parts_of(policy: Policy) -> PolicyParts:
    architecture = policy.architecture
    layers = _layer_parts(policy)
    if isinstance(architecture.network, GraphNetwork):
        memory_size = architecture.network.memory_size
    else:
        memory_size = sum(layer.memory_size for layer in layers)
    return PolicyParts(
        observations=_observation_parts(architecture.observations),
        filter=_filter_part(policy),
        layers=layers,
        memory_size=memory_size,
        actions=_action_parts(architecture.actions),
    )


def _leaf_tensors(role: str, leaves: Sequence[Leaf]) -> list[LeafTensor]:
    """The names are numbered, because the keys of a Dict space need not be valid names in a graph."""
    tensors = []
    for index, leaf in enumerate(leaves):
        name = role if len(leaves) == 1 else f"{role}_{index}"
        dtype = np.dtype(leaf.space.dtype).name
        tensors.append(LeafTensor(name, describe(role, leaf.path), leaf.path, leaf.space.shape, dtype))
    return tensors


def _observation_parts(codec: ObservationCodec) -> list[ObservationPart]:
    tensors = _leaf_tensors("observation", codec.leaves)
    return [ObservationPart(tensor, _one_hot(leaf)) for tensor, leaf in zip(tensors, codec.leaves, strict=True)]


def _one_hot(leaf: Leaf) -> OneHot | None:
    if not is_one_hot(leaf.space):
        return None
    starts, counts = categories(leaf.space)
    values = [start + np.arange(count) for start, count in zip(starts, counts, strict=True)]
    return OneHot(entries=np.repeat(np.arange(len(counts)), counts), categories=np.concatenate(values))


def _filter_part(policy: Policy) -> FilterPart | None:
    if not policy.architecture.filter.enabled:
        return None
    return FilterPart(mean=policy.filter.mean, gain=policy.filter.gain, clip=policy.filter.clip)


def _layer_parts(policy: Policy) -> list[LayerPart]:
    network = policy.architecture.network
    by_layer = network.by_layer(network.complete(policy.weights))
    return [
        LayerPart(layer, arrays, _memory_size(layer)) for layer, arrays in zip(network.layers, by_layer, strict=True)
    ]


def _memory_size(layer: Layer) -> int:
    """Unlike `Layer.memory`, this has no padding for the kernels."""
    if isinstance(layer, GRU):
        return layer.outputs
    if isinstance(layer, LSTM):
        return 2 * layer.outputs  # the state and the cell
    return 0


def _action_parts(codec: ActionCodec) -> list[ActionPart]:
    tensors = _leaf_tensors("action", codec.leaves)
    remaining = iter(codec.components)
    first_output = 0
    parts = []
    for tensor, leaf, size in zip(tensors, codec.leaves, codec.sizes, strict=True):
        components = list(itertools.islice(remaining, size))
        part = ActionPart(
            tensor=tensor,
            output_indices=first_output + _output_indices(components),
            tanh=np.array([component.tanh for component in components], bool),
            offset=np.array([component.offset for component in components], np.float64),
            scale=np.array([component.scale for component in components], np.float64),
            low=np.array([component.low for component in components], np.float64),
            high=np.array([component.high for component in components], np.float64),
            is_rounded=any(component.rounding == Rounding.INTEGER for component in components),
            is_python_int=isinstance(leaf.space, spaces.Discrete),
        )
        parts.append(part)
        first_output += sum(output_count(component) for component in components)
    return parts


def _output_indices(components: Sequence[Component]) -> Array:
    """`ActionPart.output_indices` for one leaf, counted from the first output of that leaf."""
    counts = np.array([output_count(component) for component in components], np.int64)
    firsts: Array = np.cumsum(counts) - counts
    if not any(component.options for component in components):
        return firsts
    # A choice with fewer options fills its row with its first output. The first of equal values wins an argmax, so the
    # filling is never chosen.
    options = np.arange(counts.max())
    exists = options < counts[:, None]
    return firsts[:, None] + np.where(exists, options, 0)
