"""How an architecture is stored in a policy file or a checkpoint.

Every key and every `kind` in this module is part of the file format, and never changes. Each mapping leads from the key
in the file to the attribute, so classes and attributes can be renamed freely.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings
from es_engine.policies.keras.feeds import Feed
from es_engine.policies.keras.graph_network import GraphNetwork
from es_engine.policies.networks import Network
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.pixels import PixelNetwork
from es_engine.policies.pytorch.eager import EagerNetwork
from es_engine.policies.pytorch.translated import TranslatedNetwork
from es_engine.policies.spaces import Space
from es_engine.storage import Tree
from es_engine.storage.records import Stored, stored_attributes, stored_values
from es_native.layers import GRU, LSTM, Convolution, Dense, Interleave, Layer


@dataclass(frozen=True)
class StoredFields:
    """A class whose instances are stored, and the key under which each of its attributes is stored."""

    cls: type
    stored: Stored


FILTER_SETTINGS = StoredFields(
    FilterSettings,
    {"enabled": "enabled", "floor": "floor", "clip": "clip", "cutoff": "cutoff", "share": "share", "robust": "robust"},
)
ACTION_SETTINGS = StoredFields(ActionSettings, {"squash": "squash", "bins": "bins", "noise": "noise"})

_EVERY_LAYER = {"inputs": "inputs", "outputs": "outputs"}
_ACTIVATION_AND_BIAS = {"activation": "activation", "bias": "bias"}
_CONVOLUTION = {"image": "image", "window": "window", "strides": "strides", "filters": "filters"}
LAYER_KINDS = {
    "Dense": StoredFields(Dense, _EVERY_LAYER | _ACTIVATION_AND_BIAS),
    "GRU": StoredFields(GRU, _EVERY_LAYER),
    "LSTM": StoredFields(LSTM, _EVERY_LAYER),
    "Convolution": StoredFields(Convolution, _EVERY_LAYER | _CONVOLUTION | _ACTIVATION_AND_BIAS),
    "Interleave": StoredFields(Interleave, _EVERY_LAYER | {"frames": "frames", "depth": "depth"}),
}

_EVERY_NETWORK = {"name": "name", "layers": "layers", "fixed": "fixed"}
_GRAPH = {
    "graph": "graph",
    "fetches": "result_names",
    "memory": "memory_size",
    "reason": "reason",
    "model": "model_config",
    "shapes": "weight_shapes",
    "feeding": "feeds",
}
_TRANSLATED = {"form": "form", "first_row": "first_row", "positions": "positions"}
_EAGER = {
    "form": "form",
    "input_shape": "input_shape",
    "takes_state": "takes_state",
    "is_random": "is_random",
    "has_memory": "has_memory",
    "seed": "seed",
    "sample_outputs": "sample_outputs",
    "reason": "reason",
}
NETWORK_KINDS = {
    "Network": StoredFields(Network, _EVERY_NETWORK),
    "PixelNetwork": StoredFields(PixelNetwork, _EVERY_NETWORK | {"scale": "input_scale", "reference": "reference"}),
    "TracedNetwork": StoredFields(GraphNetwork, _EVERY_NETWORK | _GRAPH),
    "TranslatedModule": StoredFields(TranslatedNetwork, _EVERY_NETWORK | _TRANSLATED),
    "EagerModule": StoredFields(EagerNetwork, _EVERY_NETWORK | _EAGER),
}


def architecture_tree(architecture: Architecture) -> Tree:
    return {
        "observation_space": space_tree(architecture.observations.space),
        "filter": _filter_tree(architecture.filter),
        "network": _network_tree(architecture.network),
        "action_space": space_tree(architecture.actions.space),
        "actions": stored_values(architecture.actions.settings, ACTION_SETTINGS.stored),
        "agents": architecture.agents,
    }


def architecture_from_tree(tree: Tree) -> Architecture:
    """Raises a LookupError, a TypeError or a ValueError if the tree is damaged or comes from a newer version."""
    observation_space = space_from_tree(tree["observation_space"])
    action_space = space_from_tree(tree["action_space"])
    return Architecture(
        observations=ObservationCodec(observation_space),
        filter=_restore(FILTER_SETTINGS, {"robust": False} | tree["filter"]),
        network=_network_from_tree(tree["network"]),
        actions=ActionCodec(action_space, _restore(ACTION_SETTINGS, tree["actions"])),
        agents=tuple(tree["agents"]),
    )


def layer_tree(layer: Layer) -> Tree:
    """A layer as a dict. The export to a Python file describes its layers in the same way."""
    kind = _kind_of(layer, LAYER_KINDS)
    return {"kind": kind} | stored_values(layer, LAYER_KINDS[kind].stored)


def space_tree(space: Any) -> Tree:
    if isinstance(space, spaces.Dict):
        children = [space_tree(child) for child in space.spaces.values()]
        return {"kind": "Dict", "keys": list(space.spaces), "spaces": children}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "spaces": [space_tree(child) for child in space.spaces]}

    dtype = np.dtype(space.dtype).name
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": np.asarray(space.low), "high": np.asarray(space.high), "dtype": dtype}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start, "dtype": dtype}
    return {"kind": "MultiBinary", "n": space.n}


def space_from_tree(tree: Tree) -> Space:
    match tree["kind"]:
        case "Dict":
            keys = [_tuple_if_list(key) for key in tree["keys"]]
            children = [space_from_tree(child) for child in tree["spaces"]]
            return spaces.Dict(list(zip(keys, children, strict=True)))  # given a dict, Gymnasium would sort the keys
        case "Tuple":
            return spaces.Tuple([space_from_tree(child) for child in tree["spaces"]])
        case "Box":
            return spaces.Box(tree["low"], tree["high"], dtype=np.dtype(tree["dtype"]).type)
        case "Discrete" if tree["dtype"] == "int64":  # an older Gymnasium has this dtype only, and no argument for it
            return spaces.Discrete(tree["n"], start=tree["start"])
        case "Discrete":
            return spaces.Discrete(tree["n"], start=tree["start"], dtype=tree["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(tree["nvec"], start=tree["start"], dtype=tree["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(tree["n"])
        case other:
            raise ValueError(f"it has a space of the unknown kind {other!r}")


def _filter_tree(settings: FilterSettings) -> Tree:
    """Release 0.1.0 has no key `robust`. Without it, a policy that acts as that release's did keeps its format."""
    tree = stored_values(settings, FILTER_SETTINGS.stored)
    if not settings.robust:
        del tree["robust"]
    return tree


def _network_tree(network: Network) -> Tree:
    kind = _kind_of(network, NETWORK_KINDS)
    tree = stored_values(network, NETWORK_KINDS[kind].stored)
    tree["layers"] = [layer_tree(layer) for layer in network.layers]
    if isinstance(network, GraphNetwork):
        tree["feeding"] = [[feed.start, feed.stop, feed.shape, feed.dtype] for feed in network.feeds]
    return tree | {"kind": kind}


def _network_from_tree(tree: Tree) -> Network:
    tree = dict(tree)
    tree["layers"] = [_restore_by_kind(LAYER_KINDS, layer) for layer in tree["layers"]]
    if "feeding" in tree:
        tree["feeding"] = [Feed(start, stop, tuple(shape), dtype) for start, stop, shape, dtype in tree["feeding"]]
    network: Network = _restore_by_kind(NETWORK_KINDS, tree)
    return network


def _kind_of(instance: object, kinds: Mapping[str, StoredFields]) -> str:
    for kind, stored_class in kinds.items():
        if type(instance) is stored_class.cls:
            return kind
    raise TypeError(f"cannot store a {type(instance).__name__}; add its class to {__name__}")


def _restore_by_kind(kinds: Mapping[str, StoredFields], tree: Tree) -> Any:
    values = dict(tree)
    kind = values.pop("kind")
    return _restore(kinds[kind], values)


def _restore(stored_class: StoredFields, tree: Tree) -> Any:
    # A key from a newer version may change how the policy acts, so it must not be ignored.
    unknown_keys = [key for key in tree if key not in stored_class.stored]
    if unknown_keys:
        raise ValueError(f"it has the unknown key {unknown_keys[0]!r}")
    attributes = stored_attributes(tree, stored_class.stored)
    return stored_class.cls(**{name: _tuple_if_list(value) for name, value in attributes.items()})


def _tuple_if_list(value: Any) -> Any:
    """A file returns every tuple as a list."""
    return tuple(value) if isinstance(value, list) else value
