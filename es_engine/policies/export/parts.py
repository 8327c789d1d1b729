"""A policy as plain data, from which every format is written."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from es_engine.policies.actions import ActionCodec
from es_engine.policies.observations import is_one_hot
from es_engine.policies.policy import Policy
from es_engine.policies.spaces import Path, Space, categories, describe
from es_native.kernel_spec import Component, Rounding
from es_native.layers import GRU, LSTM

Part = dict[str, Any]
MEMORY, NEXT_MEMORY = "memory", "next_memory"
_STATES: dict[type, int] = {GRU: 1, LSTM: 2}  # vectors of memory


def parts_of(policy: Policy) -> Part:
    architecture, network = policy.architecture, policy.architecture.network
    layers = [
        {"kind": type(layer).__name__, **dataclasses.asdict(layer)}
        | {"memory": _STATES.get(type(layer), 0) * layer.outputs, "arrays": arrays}
        for layer, arrays in zip(network.layers, network.by_layer(network.complete(policy.weights)), strict=True)
    ]
    filtered = architecture.filter.enabled
    return {
        "observations": _named("observation", [_observed(*leaf) for leaf in architecture.observations.leaves]),
        "filter": (policy.filter.mean, policy.filter.gain, policy.filter.clip) if filtered else None,
        "layers": layers,
        "memory": sum(layer["memory"] for layer in layers) or getattr(network, "memory", 0),
        "actions": _named("action", _decoded(architecture.actions)),
        "structure": _structure(policy.action_space),
    }


def _named(role: str, leaves: list[Part]) -> list[Part]:
    """A graph's inputs and outputs are numbered, as a Dict's keys may be anything."""
    return [{"name": role if len(leaves) == 1 else f"{role}_{index}", **leaf} for index, leaf in enumerate(leaves)]


def _leaf(role: str, path: Path, leaf: Any) -> Part:
    return {"label": describe(role, path), "path": path, "shape": leaf.shape, "dtype": np.dtype(leaf.dtype).name}


def _observed(path: Path, leaf: Any) -> Part:
    part = _leaf("observation", path, leaf)
    if is_one_hot(leaf):  # input k is 1 where the leaf's entry `entries[k]` is `categories[k]`
        starts, counts = categories(leaf)
        part["entries"] = np.repeat(np.arange(len(counts)), counts)
        part["categories"] = np.concatenate([start + np.arange(n) for start, n in zip(starts, counts, strict=True)])
    return part


def _decoded(codec: ActionCodec) -> list[Part]:
    options, tanh, *numbers, rounding, _ = map(np.array, zip(*codec.components, strict=True))
    firsts = np.cumsum([0, *np.maximum(options, 1)[:-1]])
    parts = []
    for (path, leaf), own in zip(codec.leaves, np.split(np.arange(len(options)), np.cumsum(codec.sizes)), strict=False):
        places = firsts[own]
        if options[own].any():  # a row of outputs for each choice; short rows repeat their first, which wins ties
            steps = np.arange(options[own].max())
            places = places[:, None] + steps * (steps < options[own, None])
        part = _leaf("action", path, leaf) | {"places": places, "tanh": tanh[own]}
        part |= {name: column[own] for name, column in zip(Component._fields[2:6], numbers, strict=True)}
        whole = bool((rounding[own] == Rounding.INTEGER).any())
        parts.append(part | {"whole": whole, "discrete": isinstance(leaf, spaces.Discrete)})
    return parts


def _structure(space: Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _structure(child) for key, child in space.spaces.items()}
    return tuple(map(_structure, space.spaces)) if isinstance(space, spaces.Tuple) else None
